"""The resolvers of fields that lead from one object to another."""

from collections.abc import Awaitable, Sequence
from typing import Any

from ..db import values
from ..db.control import claims
from ..db.engine.lookups import Lookup
from ..db.engine.statements import Row
from ..db.ownership import conversations, members, resolver, runs, sessions
from ..db.work import turns, views
from . import relations
from .context import Context

Rows = Sequence[Row]


def _run_of(ownership: Row) -> Row:
    return ownership if ownership["run_id"] else None


root_session = relations.required(sessions.BY_ID, "conversation_id")
live_run = relations.optional(runs.LIVE, "conversation_id")
latest_run = relations.optional(runs.LATEST, "conversation_id")

conversation = relations.required(conversations.BY_ID, "conversation_id")
continued_from = relations.optional(runs.BY_ID, "continued_from_run_id")
roster = relations.optional(members.OF_RUN, "run_id")
view = relations.required(views.OF_RUN, "run_id")
phase = relations.computed(views.phase)
blockers = relations.computed(views.blockers)

member_status = relations.required(members.STATUS, "member_run_id", "session_id", column="value")
unread_messages = relations.required(members.UNREAD, "member_run_id", "member_id", column="value")

parent = relations.optional(sessions.BY_ID, "parent_session_id")
active_turn = relations.optional(turns.CURRENT, "session_id")
owning_run = relations.computed(_run_of)

run = relations.required(runs.BY_ID, "run_id")
session = relations.required(sessions.BY_ID, "session_id")
run_unless_deleted = relations.optional(runs.BY_ID, "run_id")
session_unless_deleted = relations.optional(sessions.BY_ID, "session_id")
wake_mail = relations.optional(claims.MAIL, "session_id", "turn_id")


def ownerships(rows: Rows, context: Context, selected_run_id: str | None) -> Rows | Awaitable[Rows]:
    if selected_run_id is not None:
        return _selected(rows, context, values.identifier(selected_run_id, "selectedRunId"))
    # A Session that was asked for by its id came from the resolver, and has its answer with it.
    if "source" in rows[0]:
        return rows
    return context.load(resolver.RESOLVE, [row["session_id"] for row in rows])


async def _selected(rows: Rows, context: Context, run_id: str) -> Rows:
    found = await context.load(resolver.RESOLVE_SELECTED, [(row["session_id"], run_id) for row in rows])
    foreign = runs.not_in_conversation(run_id, "selectedRunId")
    return [foreign if row and row["selection_is_foreign"] else row for row in found]


def owner_runs(rows: Rows, context: Context, selected_run_id: str | None) -> Rows | Awaitable[Rows]:
    found = ownerships(rows, context, selected_run_id)
    return owning_run(rows, context) if found is rows else _owning_runs(found)


async def _owning_runs(found: Any) -> Rows:
    return [row if isinstance(row, Exception) else row and _run_of(row) for row in await found]


def in_run(lookup: Lookup, rows: Rows, context: Context, identifier: str, field: str) -> Awaitable[Rows]:
    """The task, message or approval with this id in each Run."""
    values.identifier(identifier, field)
    return context.load(lookup, [(row["run_id"], identifier) for row in rows])


async def by_id(lookup: Lookup, context: Context, identifier: str, field: str) -> Row:
    return (await context.load(lookup, (values.identifier(identifier, field),)))[0]
