"""The types that implement Node: how each is identified and found."""

from operator import itemgetter

from ..db.control import messages
from ..db.errors import invalid
from ..db.ownership import anomalies, conversations, runs, sessions
from ..db.work import approvals, tasks, turns
from ..executor import Parents, Resolver, Typed
from . import global_ids
from .context import Context

_NODES = {
    "Conversation": (conversations.BY_ID, ("conversation_id",)),
    "Run": (runs.BY_ID, ("run_id",)),
    "Session": (sessions.BY_ID, ("session_id",)),
    "Turn": (turns.BY_ID, ("session_id", "turn_id")),
    "Message": (messages.BY_ID, ("run_id", "message_id")),
    "Task": (tasks.BY_ID, ("run_id", "task_id")),
    "Approval": (approvals.BY_ID, ("run_id", "approval_id")),
    "Anomaly": (anomalies.BY_ID, ("anomaly_id",)),
}


def ids(type_name: str) -> Resolver:
    parts = [itemgetter(name) for name in _NODES[type_name][1]]

    def resolve(rows: Parents, context: Context) -> list[str]:
        return list(map(global_ids.encode, [type_name] * len(rows), *(map(part, rows) for part in parts)))

    return Resolver(resolve, reads=frozenset(_NODES[type_name][1]))


async def find(context: Context, global_id: str) -> Typed | None:
    type_name, *key = global_ids.decode(global_id) or [""]
    lookup, names = _NODES.get(type_name, (None, ()))
    if lookup is None or len(key) != len(names):
        raise invalid(
            "id", "is not the `id` of any object. To look one up by your own id, use `run` or `session`"
        )
    (row,) = await context.load(lookup, [key[0] if len(key) == 1 else tuple(key)])
    return row and Typed(type_name, row)
