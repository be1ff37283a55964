"""What the database already holds of a batch's ids."""

from collections.abc import Container, Iterator
from enum import Enum
from typing import NamedTuple

from .units import Unit


class Use(Enum):
    """What has become of an id here."""

    DELETED = "DELETED"
    IMPORTED = "IMPORTED"
    OTHER = "OTHER"


class Holder(NamedTuple):
    use: Use
    # None for an orphan, and for an id whose row is gone.
    conversation_id: str | None


class Imported(NamedTuple):
    """A Conversation that an earlier import brought."""

    fingerprint: bytes
    # How often it has arrived. Each time gave it one Event.
    times: int
    is_written_to: bool


class Taken(NamedTuple):
    """Those of a unit's ids that it cannot have."""

    runs: dict[str, Holder]
    sessions: dict[str, Holder]

    def holders(self) -> Iterator[Holder]:
        yield from self.runs.values()
        yield from self.sessions.values()

    def without(self, given_up: Container[str | None]) -> Taken:
        """What is still taken once these Conversations are emptied. None stands for the orphans."""

        def rest(holders: dict[str, Holder]) -> dict[str, Holder]:
            return {
                key: holder
                for key, holder in holders.items()
                if holder.use is not Use.IMPORTED or holder.conversation_id not in given_up
            }

        return Taken(rest(self.runs), rest(self.sessions))


class Known(NamedTuple):
    conversations: dict[str, Imported]
    runs: dict[str, Holder]
    sessions: dict[str, Holder]

    def taken(self, unit: Unit) -> Taken:
        return Taken(
            {run.id: self.runs[run.id] for run in unit.runs if run.id in self.runs},
            {key: self.sessions[key] for key in unit.session_ids() if key in self.sessions},
        )
