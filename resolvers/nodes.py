"""The types that implement Node: how each is identified and found."""

import re
from operator import itemgetter
from typing import Any, NamedTuple

from ..db.control import messages
from ..db.engine.lookups import Lookup
from ..db.errors import invalid
from ..db.ownership import anomalies, conversations, events, members, runs, sessions
from ..db.work import approvals, tasks, turns, views
from ..executor import Parents, Resolver, Typed
from . import global_ids
from .context import Context


class Kind(NamedTuple):
    lookup: Lookup[..., Any]
    # The columns of its row that are the lookup's key.
    key: tuple[str, ...]


KINDS = {
    "Conversation": Kind(conversations.BY_ID, ("conversation_id",)),
    "Run": Kind(runs.BY_ID, ("run_id",)),
    "RunView": Kind(views.OF_RUN, ("run_id",)),
    "Member": Kind(members.BY_ID, ("member_run_id", "member_id")),
    "Session": Kind(sessions.BY_ID, ("session_id",)),
    "Turn": Kind(turns.BY_ID, ("session_id", "turn_id")),
    "Message": Kind(messages.BY_ID, ("run_id", "message_id")),
    "Task": Kind(tasks.BY_ID, ("run_id", "task_id")),
    "Approval": Kind(approvals.BY_ID, ("run_id", "approval_id")),
    "Event": Kind(events.BY_ID, ("conversation_id", "sequence")),
    "Anomaly": Kind(anomalies.BY_ID, ("anomaly_id",)),
}


def ids(type_name: str) -> Resolver:
    names = KINDS[type_name].key

    def resolve(rows: Parents, context: Context) -> list[str]:
        parts = (
            map(str, map(itemgetter(name), rows)) if name == "sequence" else map(itemgetter(name), rows)
            for name in names
        )
        return list(map(global_ids.encode, [type_name] * len(rows), *parts, strict=True))

    return Resolver(resolve, reads=frozenset(names))


def _key(type_name: str, parts: list[str]) -> Any:
    """None if no object of that type can have it."""
    if type_name not in KINDS or len(parts) != len(KINDS[type_name].key):
        return None
    if type_name == "Event":
        return (parts[0], int(parts[1])) if re.fullmatch("[1-9][0-9]{0,8}", parts[1]) else None
    return parts[0] if len(parts) == 1 else tuple(parts)


async def find(context: Context, global_id: str) -> Typed | None:
    type_name, *parts = global_ids.decode(global_id) or [""]
    key = _key(type_name, parts)
    if key is None:
        raise invalid(
            "id", "is not the `id` of any object. To look one up by your own id, use `run` or `session`"
        )
    lookup = KINDS[type_name].lookup
    if context.scope is not None and lookup.home is None:
        return None
    (row,) = await context.load(lookup, [key])
    return row and Typed(type_name, row)
