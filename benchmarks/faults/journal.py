"""What the clients did and were told. The checker compares it with the database."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Fact = tuple[str, ...]
"""A row that must be there for as long as its Run is. `checker.FACTS` has the shapes."""


class Author(NamedTuple):
    run_id: str
    turn_id: str


@dataclass(slots=True)
class Operation:
    mutation: str
    input: dict[str, Any]
    conversation_id: str
    # The id by which its Event is known.
    subject: str
    facts: list[Fact] = field(default_factory=list)
    run_id: str | None = None
    # It brings a new id, so even `changed: false` says that it was applied.
    creates: bool = False
    # A late copy of an operation that was acknowledged before.
    repeat: bool = False

    # It is sent with the token of this role and tenant, unless it has a Turn token's secret.
    role: str = "admin"
    tenant: str | None = None
    secret: str | None = None
    # The Turn that makes it.
    author: Author | None = None
    # Its token is another tenant's.
    intrudes: bool = False

    # Of the first attempt and of the last, by the monotonic clock.
    sent_at: float = 0
    answered_at: float = 0
    # Attempts with no answer or UNAVAILABLE. Any of them may have been applied, even after the last answer.
    doubts: int = 0
    refusal: str | None = None
    # The Turn that TURN_ENDED named.
    ended_turn_id: str | None = None
    payload: dict[str, Any] | None = None

    @property
    def changed(self) -> bool:
        """A new token's payload does not say so, as it is always a change."""
        return self.payload is not None and self.payload.get("changed", True)

    @property
    def was_applied(self) -> bool:
        return self.changed or (self.creates and self.payload is not None)

    @property
    def wakes(self) -> list[dict[str, Any]]:
        return (self.payload or {}).get("wakes", [])


class Delivery(NamedTuple):
    sequence: int
    kind: str
    created_at: float


@dataclass
class Feed:
    conversation_id: str
    deliveries: list[Delivery] = field(default_factory=list)
    connections: int = 0
    # The codes of the errors that it was sent, but for UNAVAILABLE.
    refusals: list[str] = field(default_factory=list)

    @property
    def position(self) -> int:
        return self.deliveries[-1].sequence if self.deliveries else 0


@dataclass
class Journal:
    operations: list[Operation] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    # From when to when the standby was frozen, by the monotonic clock.
    freezes: list[tuple[float, float]] = field(default_factory=list)
    server_errors: list[str] = field(default_factory=list)
