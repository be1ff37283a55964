"""The resolvers of fields that lead from one object to another."""

from collections.abc import Awaitable
from typing import Any

from ..db import values
from ..db.engine.lookups import Lookup
from ..db.enums import SessionRole
from ..db.errors import invalid
from ..db.ownership import conversations, members, resolver, runs, sessions
from ..db.work import stalls, turns, views
from ..executor import Parents, Resolver, union
from . import relations
from .context import Context


def _runs_of(ownerships: Parents, context: Context | None = None) -> Parents:
    return [row if isinstance(row, Exception) or (row and row["run_id"]) else None for row in ownerships]


root_session = relations.required(sessions.BY_ID, "conversation_id")
live_run = relations.optional(runs.LIVE, "conversation_id")
latest_run = relations.optional(runs.LATEST, "conversation_id")

conversation = relations.required(conversations.BY_ID, "conversation_id")
continued_from = relations.optional(runs.BY_ID, "continued_from_run_id")
last_activity_at = relations.required(runs.last_activity, "run_id", column="value")
roster = relations.usually_short(members.first_of_run, members.of_run, "run_id")
view = relations.required(views.OF_RUN, "run_id")
phase = relations.computed(views.phase, views.View)
blockers = relations.computed(views.blockers, views.View)

member_status = relations.required(members.status, "member_run_id", "session_id", column="value")
unread_messages = relations.required(members.unread_count, "member_run_id", "member_id", column="value")

_MEMBER = "member_run_id", "member_id", "session_id"
wake_state = relations.required(stalls.of_member, *_MEMBER, column="wake_state")
next_wake_at = relations.value(stalls.of_member, "next_wake_at", *_MEMBER)

_parent = relations.optional(sessions.BY_ID, "session_parent_session_id")
# This is the one edge that can leave its Conversation: imported orphans can be assigned to any Run.
parent = _parent._replace(
    function=lambda rows, context: _parent.function(rows, context.with_scope_checked(True))
)
replaced_by = relations.optional(members.successor, "session_run_id", "session_id")
_workers_member_id = relations.value(members.MAPPING, "member_id", "session_run_id", "session_id")


async def _member_ids(rows: Parents, context: Context) -> list[str | None]:
    found = await _workers_member_id.function(rows, context)
    roles = (row["session_role"] for row in rows)
    return [
        members.COORDINATOR if role == SessionRole.COORDINATOR else each
        for role, each in zip(roles, found, strict=True)
    ]


sessions_member_id = Resolver(
    _member_ids, reads=union([_workers_member_id.reads, frozenset({"session_role"})])
)
active_turn = relations.optional(turns.current_of_session, "session_id")
owning_run = Resolver(_runs_of, reads=frozenset({"run_id"}), shares_row=True)

run = relations.required(runs.BY_ID, "run_id")
session = relations.required(sessions.BY_ID, "session_id")
run_unless_deleted = relations.optional(runs.BY_ID, "run_id")
session_unless_deleted = relations.optional(sessions.BY_ID, "session_id")
turns_member_id = relations.value(members.MAPPING, "member_id", "run_id", "session_id")
stop_reason = relations.value(turns.stop_reason, "value", "run_id", unless="finished_at")
events_turn = relations.optional(turns.of_event, "as_session_id", "as_turn_id", "run_id")
viewers_turn = relations.optional(turns.BY_ID, "session_id", "turn_id")

# What `ownerships` and `owner_runs` read.
OWNERSHIP = frozenset({"session_id", "source", "run_id"})


def ownerships(rows: Parents, context: Context, selected_run_id: str | None) -> Parents | Awaitable[Parents]:
    # A Session that was asked for by its id came from the resolver, and has its answer with it.
    if selected_run_id is None and "source" in rows[0]:
        return rows
    return _resolved([row["session_id"] for row in rows], context, selected_run_id)


async def _resolved(session_ids: list[str], context: Context, run_id: str | None) -> Parents:
    if run_id is None:
        return await context.load(resolver.resolve, session_ids)
    values.identifier(run_id, "selectedRunId")
    found = await context.load(
        resolver.resolve_selected, [(session_id, run_id) for session_id in session_ids]
    )
    foreign = runs.not_in_conversation(run_id, "selectedRunId")
    return [foreign if row and row["selection_is_foreign"] else row for row in found]


def owner_runs(rows: Parents, context: Context, selected_run_id: str | None) -> Parents | Awaitable[Parents]:
    found = ownerships(rows, context, selected_run_id)
    return _runs_when_loaded(found) if isinstance(found, Awaitable) else _runs_of(found)


async def _runs_when_loaded(ownerships: Awaitable[Parents]) -> Parents:
    return _runs_of(await ownerships)


def in_run(
    lookup: Lookup[..., Any], rows: Parents, context: Context, identifier: str, field: str
) -> Awaitable[Parents]:
    """The task, message or approval with this id in each Run."""
    values.identifier(identifier, field)
    return context.load(lookup, [(row["run_id"], identifier) for row in rows])


async def by_id(lookup: Lookup[..., Any], context: Context, identifier: str, field: str) -> Any:
    return (await context.load(lookup, (values.identifier(identifier, field),)))[0]


def viewer(context: Context) -> dict[str, Any]:
    actor = context.actor
    scope = actor.scope._asdict() if actor.scope else {"tenant": None, "conversation_id": None}
    turn = actor.turn or {"session_id": None, "turn_id": None}
    return {"name": actor.name, "role": actor.role, "expires_at": actor.expires_at, **scope, **turn}


def run_of_conversation(
    rows: Parents, context: Context, number: int | None, message_id: str | None
) -> Awaitable[Parents]:
    if (number is None) == (message_id is None):
        raise invalid("number", "or originatingMessageId must be given, and not both")
    lookup = runs.WITH_NUMBER if message_id is None else runs.from_message
    key = number if message_id is None else values.identifier(message_id, "originatingMessageId")
    return context.load(lookup, [(row["conversation_id"], key) for row in rows])
