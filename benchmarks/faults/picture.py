"""What the writers believe of a Conversation. They share it, and it is always a little stale."""

from dataclasses import dataclass, field

TENANTS = (None, "acme", "zenith")
MEMBERS = ("coordinator", "writer", "tester")


@dataclass
class Run:
    id: str
    message_id: str
    members: dict[str, str]
    status: str
    # Each id with the member that it belongs to.
    subagents: list[tuple[str, str]] = field(default_factory=list)
    tasks: list[tuple[str, str]] = field(default_factory=list)
    messages: list[tuple[str, str]] = field(default_factory=list)
    approvals: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Holder:
    """Whoever got a Turn. Nobody tells it that a lease, a respawn or a recovery has ended that."""

    run_id: str
    session_id: str
    turn_id: str
    member_id: str
    # The secrets of its Turn tokens, by the mutation that each is named after.
    secrets: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> dict[str, str]:
        return {"sessionId": self.session_id, "turnId": self.turn_id}


@dataclass
class Conversation:
    id: str
    tenant: str | None
    doomed: bool
    operations: int = 0
    runs: list[Run] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    # Those that have set out to finish their Turns. They go on writing all the same.
    former_holders: list[Holder] = field(default_factory=list)
