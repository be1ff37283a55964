"""The team that a Run's `org_snapshot_json` describes."""

from typing import Any, NamedTuple

from .cells import quote


class Roster(NamedTuple):
    # The workers, as pairs of member id and agent id. None if the snapshot does not parse.
    members: set[tuple[str, str]] | None

    def objection(self, member_id: str, agent_id: str | None) -> str | None:
        if self.members is None:
            return "that Run's snapshot does not parse"
        if (member_id, agent_id) not in self.members:
            return f"that Run's roster has no member {quote(member_id)} with the agent {quote(agent_id)}"
        return None


def read(snapshot: Any) -> Roster | None:
    """None if the Run has no snapshot."""
    if snapshot is None:
        return None
    members: set[tuple[str, str]] = set()
    pending = [snapshot]
    while pending:
        node = pending.pop()
        children = (node.get("children") or []) if isinstance(node, dict) else None
        if not isinstance(children, list):
            return Roster(None)
        pending += children
        if node is not snapshot:
            member_id, agent_id = node.get("id"), node.get("agentId")
            if not (isinstance(member_id, str) and isinstance(agent_id, str)):
                return Roster(None)
            members.add((member_id, agent_id))
    return Roster(members)
