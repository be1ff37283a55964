"""What the clients did and were told. The checker compares it with the database."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Fact = tuple[str, ...]
"""A row that must be there for as long as its Run is. `checker.FACTS` has the shapes."""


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

    # Attempts with no answer or UNAVAILABLE. Any of them may have been applied, even after the last answer.
    doubts: int = 0
    refusal: str | None = None
    payload: dict[str, Any] | None = None

    @property
    def changed(self) -> bool:
        return self.payload is not None and self.payload["changed"]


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
    server_errors: list[str] = field(default_factory=list)
