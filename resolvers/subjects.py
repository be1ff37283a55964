"""What an Event changed, read from its details, so that a client's cache can update itself."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from operator import itemgetter
from typing import Any, assert_never

from ..db import json_text, tables
from ..db.control import messages
from ..db.engine import lookups
from ..db.engine.lookups import Lookup, Wanted
from ..db.enums import ENDED_STATUSES, ApprovalStatus, EventKind
from ..db.json_text import JsonObject
from ..db.ownership import members, runs
from ..db.work import turn_endings, turns
from ..executor import LimitExceeded, Limits, Parents, Resolver, Typed
from . import global_ids, nodes
from .context import Context
from .loaders import Keys

_Subject = tuple[str, Any]
_Load = Callable[[Lookup[..., Any], Keys, Wanted], Awaitable[list[Any]]]

# More could not be answered, and are refused before they are all in memory.
MOST_SUBJECTS = Limits().objects
_SUBJECT_BYTES = 200
_OF_TURN = frozenset({"session_id", "turn_id", "created_at", "position"})


class _Change:
    """The type and key of each object that one Event changed. A Member and a Run View change with what they count."""

    def __init__(self, event: Any, details: JsonObject, load: _Load) -> None:
        self._kind: EventKind = event["kind"]
        self._time, self._details, self._load = event["created_at"], details, load
        self._conversation_id, self._run_id = event["conversation_id"], details.get("runId")

    async def subjects(self) -> list[_Subject]:
        details, run_id, session_id = self._details, self._run_id, self._details.get("sessionId")
        conversation, root = ("Conversation", self._conversation_id), ("Session", self._conversation_id)
        run, view = ("Run", run_id), ("RunView", run_id)
        match self._kind:
            case EventKind.CONVERSATION_CREATED | EventKind.CONVERSATION_IMPORTED | EventKind.RUN_DELETED:
                return [conversation, root]
            case EventKind.CONVERSATION_UPDATED:
                return [conversation, root] if "title" in details.get("fields", ()) else [conversation]
            case EventKind.RUN_CREATED:
                return [run, conversation, root, view, *self._members([members.COORDINATOR])]
            case EventKind.RUN_UPDATED:
                return [run]
            case EventKind.RUN_STATUS_CHANGED:
                # At the end, `liveRun` and the root's `ownerRun` change.
                above = [conversation, root] if details.get("status") in ENDED_STATUSES else []
                return [run, *above, view, *await self._held_or_stopped()]
            case EventKind.SESSION_MAPPED:
                mapped = [("Session", key) for key in (session_id, details.get("replacesSessionId")) if key]
                return [*mapped, run, view, *self._members([details.get("memberId")])]
            case EventKind.WAKES_EXHAUSTED:
                return [("Session", session_id), view, *self._members([details["memberId"]])]
            case EventKind.TURN_STATUS_CHANGED:
                turn = "Turn", (session_id, details["turnId"], run_id)
                return [turn, ("Session", session_id), view, *await self._busy_or_freed(session_id)]
            case EventKind.MESSAGE_SENT:
                return [
                    ("Message", (run_id, details["messageId"])),
                    view,
                    *self._members([details["toMemberId"]]),
                ]
            case EventKind.MESSAGES_READ:
                keys = [(run_id, message_id) for message_id in details["messageIds"]]
                read = await self._load(messages.BY_ID, keys, frozenset({"to_member_id"}))
                readers = self._members(row["to_member_id"] for row in read if row)
                return [*(("Message", key) for key in keys), view, *readers]
            case EventKind.TASK_CHANGED:
                return [("Task", (run_id, details["taskId"])), view]
            case EventKind.APPROVAL_CHANGED:
                # From its first request on, the task requires approval.
                is_request = details["status"] == ApprovalStatus.PENDING and "taskId" in details
                task = [("Task", (run_id, details["taskId"]))] if is_request else []
                return [("Approval", (run_id, details["approvalId"])), *task, view]
            case EventKind.SESSION_DELETED:
                return []
            case unknown:
                assert_never(unknown)

    def _members(self, member_ids: Iterable[str | None]) -> list[_Subject]:
        return [("Member", (self._run_id, member_id)) for member_id in dict.fromkeys(member_ids) if member_id]

    async def _held_or_stopped(self) -> list[_Subject]:
        """A Run's status shows in its members' `wakeState`, and in its active Turns' `stopReason`."""
        (roster,), (active,) = await asyncio.gather(
            self._load(members.of_run, [self._run_id], frozenset({"member_id"})),
            self._load(turn_endings.active_of_run, [(self._conversation_id, self._run_id)], _OF_TURN),
        )
        earlier = sorted(
            (turn for turn in active if turn["created_at"] <= self._time), key=itemgetter("position")
        )
        stopped = [("Turn", (turn["session_id"], turn["turn_id"], self._run_id)) for turn in earlier]
        return [*self._members(member["member_id"] for member in roster), *stopped]

    async def _busy_or_freed(self, session_id: str | None) -> list[_Subject]:
        if session_id != self._conversation_id:
            (mapping,) = await self._load(members.MAPPING, [(self._run_id, session_id)], None)
            return self._members([mapping and mapping["member_id"]])
        own = self._members([members.COORDINATOR])
        # The root's Turn for an earlier Run also keeps the live Run's coordinator from being woken.
        (live,) = await self._load(runs.LIVE, [self._conversation_id], frozenset({"run_id", "created_at"}))
        if live is None or live["run_id"] == self._run_id or live["created_at"] > self._time:
            return own
        return [*own, ("RunView", live["run_id"]), ("Member", (live["run_id"], members.COORDINATOR))]


async def _details(events: Parents, context: Context) -> list[str | None]:
    """None for long details that were deleted before they could be read."""
    keys = [event["details_bytes"] and (event["conversation_id"], event["sequence"]) for event in events]
    lengths = [event["details_bytes"] or 0 for event in events]
    load = context.for_field(frozenset({"details"}), False).load_long
    whole: list[Any] = await load(lookups.undeferred(tables.events), keys, lengths) if any(keys) else keys
    return [(row or event)["details"] for event, row in zip(events, whole, strict=True)]


async def _subjects(events: Parents, context: Context) -> list[list[Typed]]:
    load = partial(context.services.load, party=context.account.party)
    count = 0

    async def of(event: Any, details: str | None) -> list[_Subject]:
        nonlocal count
        changed = await _Change(event, json_text.decode(details), load).subjects() if details else []
        # One Event can name a whole roster, and many Events the same one.
        count += len(changed)
        if count > MOST_SUBJECTS:
            raise LimitExceeded(
                f"These Events have more than {MOST_SUBJECTS:,} subjects. Ask for fewer Events."
            )
        context.account.note(_SUBJECT_BYTES * len(changed))
        return changed

    wanted = await asyncio.gather(*map(of, events, await _details(events, context), strict=True))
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
    _subjects,
    reads=frozenset({"conversation_id", "sequence", "kind", "created_at", "details", "details_bytes"}),
)
deleted_id = Resolver(_deleted_ids, reads=frozenset({"kind", "run_id", "session_id"}))
