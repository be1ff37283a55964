"""What an Event changed, read from its details, so that a client's cache can update itself."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..db import json_text, tables
from ..db.engine import lookups
from ..db.enums import ENDED_STATUSES, ApprovalStatus, EventKind
from ..db.json_text import JsonObject
from ..db.work import turns
from ..executor import Parents, Resolver, Typed
from . import global_ids, nodes
from .context import Context

_Subject = tuple[str, Any]


def _of(kind: EventKind, conversation_id: str, details: JsonObject) -> Iterator[_Subject]:
    """The type and key of each."""
    run_id, session_id = details.get("runId"), details.get("sessionId")
    conversation, run = ("Conversation", conversation_id), ("Run", run_id)
    match kind:
        case EventKind.CONVERSATION_CREATED | EventKind.CONVERSATION_IMPORTED | EventKind.RUN_DELETED:
            yield conversation
        case EventKind.CONVERSATION_UPDATED:
            yield conversation
            if "title" in details.get("fields", ()):
                yield "Session", conversation_id
        case EventKind.RUN_CREATED | EventKind.RUN_STATUS_CHANGED | EventKind.RUN_UPDATED:
            yield run
            # Its `liveRun` has changed.
            if kind == EventKind.RUN_CREATED or details.get("status") in ENDED_STATUSES:
                yield conversation
        case EventKind.SESSION_MAPPED:
            yield from (("Session", key) for key in (session_id, details.get("replacesSessionId")) if key)
            yield run
        case EventKind.WAKES_EXHAUSTED:
            yield "Session", session_id
        case EventKind.TURN_STATUS_CHANGED:
            yield "Turn", (session_id, details["turnId"], run_id)
        case EventKind.MESSAGE_SENT | EventKind.MESSAGES_READ:
            yield from (
                ("Message", (run_id, key)) for key in details.get("messageIds") or [details["messageId"]]
            )
        case EventKind.TASK_CHANGED:
            yield "Task", (run_id, details["taskId"])
        case EventKind.APPROVAL_CHANGED:
            yield "Approval", (run_id, details["approvalId"])
            # From now on the task requires approval.
            if details["status"] == ApprovalStatus.PENDING and "taskId" in details:
                yield "Task", (run_id, details["taskId"])
        case EventKind.SESSION_DELETED:
            return


async def _details(events: Parents, context: Context) -> list[str | None]:
    """None for long details that were deleted before they could be read."""
    keys = [event["details_bytes"] and (event["conversation_id"], event["sequence"]) for event in events]
    whole: list[Any] = (
        await context.services.load(lookups.undeferred(tables.events), keys) if any(keys) else keys
    )
    return [(row or event)["details"] for event, row in zip(events, whole, strict=True)]


async def _subjects(events: Parents, context: Context) -> list[list[Typed]]:
    wanted = [
        list(_of(event["kind"], event["conversation_id"], json_text.decode(details))) if details else []
        for event, details in zip(events, await _details(events, context), strict=True)
    ]
    keys: dict[str, list[Any]] = defaultdict(list)
    for type_name, key in dict.fromkeys(subject for subjects in wanted for subject in subjects):
        keys[type_name].append(key)
    loads = [
        context.load(turns.of_event if name == "Turn" else nodes.KINDS[name].lookup, keys[name])
        for name in keys
    ]
    found = {
        (name, key): Typed(name, row)
        for name, rows in zip(keys, await asyncio.gather(*loads), strict=True)
        for key, row in zip(keys[name], rows, strict=True)
        if row is not None
    }
    return [[found[subject] for subject in subjects if subject in found] for subjects in wanted]


def _deleted_ids(events: Parents, context: Context) -> list[str | None]:
    def of(event: Any) -> str | None:
        if event["kind"] == EventKind.RUN_DELETED:
            return global_ids.encode("Run", event["run_id"])
        return (
            global_ids.encode("Session", event["session_id"])
            if event["kind"] == EventKind.SESSION_DELETED
            else None
        )

    return list(map(of, events))


subjects = Resolver(
    _subjects, reads=frozenset({"conversation_id", "sequence", "kind", "details", "details_bytes"})
)
deleted_id = Resolver(_deleted_ids, reads=frozenset({"kind", "run_id", "session_id"}))
