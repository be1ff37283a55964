"""The resolvers of fields that lead from one object to another."""

from collections.abc import Awaitable
from typing import Any

from ..db import values
from ..db.control import claims
from ..db.engine.lookups import Lookup
from ..db.ownership import conversations, members, resolver, runs, sessions
from ..db.work import turns, views
from ..executor import Parents, Resolver
from . import relations
from .context import Context


def _runs_of(ownerships: Parents, context: Context | None = None) -> Parents:
    return [row if isinstance(row, Exception) or (row and row["run_id"]) else None for row in ownerships]


root_session = relations.required(sessions.BY_ID, "conversation_id")
live_run = relations.optional(runs.LIVE, "conversation_id")
latest_run = relations.optional(runs.LATEST, "conversation_id")

conversation = relations.required(conversations.BY_ID, "conversation_id")
continued_from = relations.optional(runs.BY_ID, "continued_from_run_id")
roster = relations.optional(members.of_run, "run_id")
view = relations.required(views.OF_RUN, "run_id")
phase = relations.computed(views.phase)
blockers = relations.computed(views.blockers)

member_status = relations.required(members.status, "member_run_id", "session_id", column="value")
unread_messages = relations.required(members.unread_count, "member_run_id", "member_id", column="value")

parent = relations.optional(sessions.BY_ID, "session_parent_session_id")
active_turn = relations.optional(turns.current_of_session, "session_id")
owning_run = Resolver(_runs_of, reads=frozenset({"run_id"}), shares_row=True)

run = relations.required(runs.BY_ID, "run_id")
session = relations.required(sessions.BY_ID, "session_id")
run_unless_deleted = relations.optional(runs.BY_ID, "run_id")
session_unless_deleted = relations.optional(sessions.BY_ID, "session_id")
wake_mail = relations.optional(claims.mail, "session_id", "turn_id")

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
