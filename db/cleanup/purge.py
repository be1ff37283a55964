"""Removing what `deletion` hid, in bounded transactions that any replica can carry on after a crash."""

from collections.abc import Iterable

from sqlalchemy import Table, delete, func, literal_column, null, select, true, update

from .. import indexes, tables
from ..actors import SYSTEM
from ..engine import locks, transactions
from ..engine.database import Database
from ..engine.statements import Call, Query, Statement, among, statement
from ..engine.writes import Write
from ..enums import SessionRole
from ..ownership import anomalies, retired_ids
from ..ownership.sessions import descendants
from ..plans import any_row, is_only, probe, rows_of, unindexed
from ..tables import Expression, conversations, deletions, mappings, runs, sessions, turns

RUNS_PER_STEP = 200
ROWS_PER_STEP = 1000

_run, _session, _mapping = runs.c, sessions.c, mappings.c
# A Session that still has Turns worked for another Run, which must lose nothing.
_WORKED_FOR_NO_OTHER = ~any_row(
    select(turns).where(turns.c.session_id == _session.session_id).correlate_except(turns)
)


class _Deletion(locks.Locked):
    run_id: str | None


@statement(_Deletion)
def _lock_next() -> Query:
    locked = locks.lock_of(deletions.c.conversation_id)
    return select(deletions.c.run_id, locked, locks.NOW).join_from(deletions, locked, true()).limit(1)


@statement(tuple[str])
def _deleted_runs(conversation_id: str) -> Query:
    own = indexes.DELETIONS.select(deletions.c.run_id, key=[conversation_id])
    return own.where(indexes.DELETED_RUN_ID > "").limit(RUNS_PER_STEP)


@statement(tuple[str])
def _newest_runs(conversation_id: str) -> Query:
    """The newest go first, so that few lineage links need clearing."""
    return indexes.RUNS_BY_NUMBER.select(_run.run_id, key=[conversation_id], backward=True).limit(
        RUNS_PER_STEP
    )


def _some(table: Table, *where: Expression) -> Expression:
    """True for one batch of the rows that match."""
    return rows_of(select(table).where(*where).limit(ROWS_PER_STEP).correlate(None))


def _delete_some(table: Table, column: str) -> Statement[[list[str]], None]:
    def having(ids: list[str]) -> Query:
        return delete(table).where(_some(table, among(table.c[column], ids))).returning(true())

    return statement()(having)


_RUN_CONTENTS = [
    _delete_some(table, "run_id")
    for table in (tables.messages, tables.mailboxes, tables.tasks, tables.approvals, turns)
]
_CONVERSATION_CONTENTS = [
    _delete_some(table, "conversation_id") for table in (tables.events, tables.requests)
]
# A legacy Session may have worked for other Runs before it was mapped. A Turn cannot outlive its Session.
_delete_turns_of_sessions = _delete_some(turns, "session_id")


@statement()
def _delete_requests(conversation_id: str, run_ids: list[str]) -> Query:
    request, run = tables.requests.c, func.unnest(run_ids).table_valued("run_id").render_derived("run")
    of_run = request.conversation_id == conversation_id, request.run_id == run.c.run_id
    own = select(literal_column("ctid")).where(*of_run)
    each = probe(own.correlate(run))
    some = rows_of(select(true()).select_from(run.join(each, true())).limit(ROWS_PER_STEP))
    return delete(tables.requests).where(some).returning(true())


@statement()
def _unlink_successors(run_ids: list[str]) -> Query:
    """The foreign key would clear these too, but all in one statement."""
    successors = update(runs).where(_some(runs, among(_run.continued_from_run_id, run_ids)))
    return successors.values(continued_from_run_id=null()).returning(true())


@statement(tuple[str])
def _mapped(run_ids: list[str]) -> Query:
    workers = among(_mapping.run_id, run_ids), unindexed(_mapping.role != SessionRole.COORDINATOR)
    return select(_mapping.session_id).where(*workers).limit(ROWS_PER_STEP)


@statement(tuple[str])
def _unmapped(conversation_id: str) -> Query:
    own = select(_session.session_id).where(
        _session.conversation_id == conversation_id, _session.role.is_(None)
    )
    return own.limit(ROWS_PER_STEP)


@statement(tuple[str])
def _descendants(session_ids: list[str]) -> Query:
    return descendants(session_ids, _WORKED_FOR_NO_OTHER).limit(ROWS_PER_STEP)


@statement()
def _adopt_children(session_ids: list[str], new_parent_id: str) -> Query:
    children = indexes.UNMAPPED_SESSIONS_BY_PARENT.among(session_ids)
    children = children.where(unindexed(~among(_session.session_id, session_ids), _WORKED_FOR_NO_OTHER))
    some = rows_of(children.limit(ROWS_PER_STEP))
    return update(sessions).where(some).values(parent_session_id=new_parent_id).returning(true())


@statement()
def _delete_sessions(session_ids: list[str]) -> Query:
    named = delete(sessions).where(rows_of(indexes.SESSIONS_BY_ID.among(session_ids)))
    gone = named.returning(_session.session_id, _session.run_id).cte("gone")
    unmap = delete(mappings).where(
        is_only(_mapping.run_id, gone.c.run_id), _mapping.session_id == gone.c.session_id
    )
    return retired_ids.retire(retired_ids.session(gone.c.session_id)).add_cte(unmap.cte("unmapped"))


@statement()
def _delete_runs(run_ids: list[str]) -> Query:
    gone = delete(runs).where(among(_run.run_id, run_ids)).returning(_run.run_id).cte("gone")
    unmap = delete(mappings).where(among(_mapping.run_id, run_ids))
    return retired_ids.retire(retired_ids.run(gone.c.run_id)).add_cte(unmap.cte("unmapped"))


@statement()
def _delete_conversation(conversation_id: str) -> Query:
    return delete(conversations).where(conversations.c.conversation_id == conversation_id)


async def step(database: Database) -> bool:
    """Purge one batch. Returns whether there was anything to do."""
    found, _ = await transactions.run(database, SYSTEM, _step)
    return found


async def _step(write: Write) -> bool:
    target = await write.maybe(_lock_next())
    if target is None:
        return False
    write.hold(target)
    if target["run_id"] is not None:
        await _purge_runs(write, await _ids(write, _deleted_runs(write.conversation_id)))
    elif run_ids := await _ids(write, _newest_runs(write.conversation_id)):
        await _purge_runs(write, run_ids)
    else:
        await _purge_conversation(write, write.conversation_id)
    return True


async def _purge_runs(write: Write, run_ids: list[str]) -> None:
    contents = [delete_some(run_ids) for delete_some in _RUN_CONTENTS]
    if not await _empty(
        write, [*contents, _delete_requests(write.conversation_id, run_ids), _unlink_successors(run_ids)]
    ):
        return
    if mapped := await _ids(write, _mapped(run_ids)):
        if below := await _ids(write, _descendants(mapped)):
            # Hang what is left of the tree on a Session that is still to go, so that the next step finds it.
            if await _empty(write, [_adopt_children(below, mapped[0])]):
                await remove_sessions(write, below)
            return
        if not await _empty(write, [_delete_turns_of_sessions(mapped)]):
            return
        await remove_sessions(write, mapped)
    if len(mapped) < ROWS_PER_STEP:
        await write.all(_delete_runs(run_ids))


async def _purge_conversation(write: Write, conversation_id: str) -> None:
    if not await _empty(write, [delete_some([conversation_id]) for delete_some in _CONVERSATION_CONTENTS]):
        return
    if unmapped := await _ids(write, _unmapped(conversation_id)):
        await remove_sessions(write, unmapped)
    else:
        await write.all(_delete_conversation(conversation_id))
        await remove_sessions(write, [conversation_id])


async def remove_sessions(write: Write, session_ids: list[str]) -> None:
    """Delete Sessions that have no Turns, retire their ids, and settle the anomalies about them."""
    await write.all(_delete_sessions(session_ids))
    await write.all(anomalies.resolve_settled(session_ids))


async def _empty(write: Write, batches: Iterable[Call[None]]) -> bool:
    """Run each. Returns whether that left none of them more to do."""
    return max([len(await write.all(batch)) for batch in batches]) < ROWS_PER_STEP


async def _ids(write: Write, call: Call[tuple[str]]) -> list[str]:
    return [found for (found,) in await write.all(call)]
