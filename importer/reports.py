"""What an import did with each row of the file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from .findings import Finding

MAX_LISTED = 100


class Reason(Enum):
    """Why a row was left behind."""

    UNRELATED = "has nothing to do with a Run"
    NO_RUN = "names no Run that is in the file"
    ALREADY_IMPORTED = "belongs to what was imported before"
    DELETED = "was deleted here"
    WRITTEN_TO = "is of a changed Conversation that was written to here"
    LATER_TEAM = "is of a team that a later ORG2 made or archived"
    HELD_BACK = "is held back by an anomaly"
    UNREADABLE = "is unreadable"
    UNSUPPORTED = "is a code session"
    SESSION_LEFT_BEHIND = "is a Turn or mapping of a Session that was not imported"
    ORPHANED = "is a Turn of a Session that has no root"
    OTHER_RUN = "is a Turn for a Run that cannot be its Session's"
    NO_RECIPIENT = "is mail whose agent is not exactly one member"


class Adjustment(Enum):
    """How a row was changed to fit."""

    RUN_ABANDONED = "live Run abandoned by --keep-live"
    COMPLETED_AT_FILLED = "ended Run given its updated_at as completed_at"
    COMPLETED_AT_CLEARED = "live Run's completed_at cleared"
    LINEAGE_DROPPED = "Run unlinked from a predecessor that is no earlier Run of its Conversation"
    ORIGIN_DROPPED = "Run unlinked from an originating message that is unreadable or started an earlier Run"
    POLICY_DEFAULTED = "unknown approval policy replaced by COORDINATOR"
    SESSION_AMBIGUOUS = "Session left without an owner, as its Turns contradict its parents"
    TURN_OF_ENDED_RUN = "active Turn of an ended Run made STALE"
    TURN_OVERTAKEN = "running Turn made STALE, as its Session has a later one"
    RECIPIENT_INFERRED = "mail addressed to the one member with its agent id"
    BLOCKER_DROPPED = "task freed of a blocker that is missing or unreadable"
    APPROVAL_UNLINKED = "pending approval unlinked from a missing or completed task"


@dataclass
class Tally:
    """What became of the rows. They are counted under the name of their legacy table."""

    conversations: int = 0
    # Those of the Conversations that took the place of an earlier import.
    refreshed: int = 0
    imported: Counter[str] = field(default_factory=Counter)
    left_behind: Counter[tuple[str, Reason]] = field(default_factory=Counter)
    adjusted: Counter[Adjustment] = field(default_factory=Counter)

    def add(self, other: Tally) -> None:
        self.conversations += other.conversations
        self.refreshed += other.refreshed
        self.imported.update(other.imported)
        self.left_behind.update(other.left_behind)
        self.adjusted.update(other.adjusted)


@dataclass
class Report(Tally):
    # The open anomalies about this file by kind, whether this import found them or an earlier one.
    open_anomalies: Counter[str] = field(default_factory=Counter)
    listed: list[Finding] = field(default_factory=list)
    # With a tenant given: the file's Conversations that were here before, and have another or none.
    of_other_tenants: int = 0

    def note(self, anomalies: Iterable[Finding]) -> None:
        """The first of each kind is listed in any case, so that a flood of one kind hides no other."""
        for anomaly in anomalies:
            if len(self.listed) < MAX_LISTED or anomaly.kind not in self.open_anomalies:
                self.listed.append(anomaly)
            self.open_anomalies[anomaly.kind] += 1
