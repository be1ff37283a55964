"""Removing what `deletion` hid, in bounded transactions that any replica can carry on after a crash."""

from sqlalchemy import Table, any_, delete, exists, func, literal_column, null, select, true, update

from .. import tables
from ..engine import writes
from ..engine.database import Database
from ..engine.statements import CONVERSATION_ID, Expression, Statement, among, param
from ..engine.writes import SYSTEM, Write
from ..ownership import anomalies, retired_ids
from ..ownership.runs import BY_NUMBER
from ..ownership.sessions import descendants
from ..tables import conversations, deletions, mappings, runs, sessions, turns

RUNS_PER_STEP = 200
ROWS_PER_STEP = 1000

_c, _r, _s, _m = conversations.c, runs.c, sessions.c, mappings.c
# Lateral, or the planner may start from the Conversations and read them all to find nothing.
_locked = (
    select(_c.conversation_id)
    .where(_c.conversation_id == deletions.c.conversation_id)
    .with_for_update(key_share=True, skip_locked=True)
    .lateral("locked")
)
_LOCK_NEXT = Statement(select(deletions).join(_locked, true()).limit(1))
# The newest first, so that few lineage links need clearing.
_NEWEST_RUNS = Statement(
    select(_r.run_id)
    .where(_r.conversation_id == CONVERSATION_ID, BY_NUMBER)
    .order_by(_r.number.desc())
    .limit(RUNS_PER_STEP)
)


def _some(table: Table, *where: Expression) -> Expression:
    """True for one batch of the rows that match."""
    address = literal_column("ctid")
    some = select(address).select_from(table).where(*where).limit(ROWS_PER_STEP).correlate(None)
    return address == any_(func.array(some.scalar_subquery()))


def _delete_some(table: Table, *where: Expression) -> Statement:
    return Statement(delete(table).where(_some(table, *where)).returning(true()))


def _in_runs(table: Table) -> Expression:
    return among(table.c.run_id, "run_ids")


_RUN_CONTENTS = [
    *(
        _delete_some(table, _in_runs(table))
        for table in (tables.messages, tables.mailboxes, tables.tasks, tables.approvals, turns)
    ),
    _delete_some(
        tables.requests, tables.requests.c.conversation_id == CONVERSATION_ID, _in_runs(tables.requests)
    ),
    # The foreign key would clear these too, but all in one statement.
    Statement(
        update(runs)
        .where(_some(runs, among(_r.continued_from_run_id, "run_ids")))
        .values(continued_from_run_id=null())
        .returning(true())
    ),
]
# A legacy Session may have worked for other Runs before it was mapped. A Turn cannot outlive its Session.
_OTHER_TURNS = [_delete_some(turns, among(turns.c.session_id, "session_ids"))]
_CONVERSATION_CONTENTS = [
    _delete_some(table, table.c.conversation_id == CONVERSATION_ID)
    for table in (tables.events, tables.requests)
]
_MAPPED = Statement(
    select(_m.session_id).where(_in_runs(mappings), _m.role != "COORDINATOR").limit(ROWS_PER_STEP)
)
_UNMAPPED = Statement(
    select(_s.session_id).where(_s.conversation_id == CONVERSATION_ID, _s.role.is_(None)).limit(ROWS_PER_STEP)
)

# A Session that still has Turns worked for another Run, which must lose nothing.
_WORKED_FOR_NO_OTHER = ~exists().where(turns.c.session_id == _s.session_id)
_DESCENDANTS = Statement(descendants(_WORKED_FOR_NO_OTHER).limit(ROWS_PER_STEP))
_ADOPT = Statement(
    update(sessions)
    .where(
        _some(
            sessions,
            among(_s.parent_session_id, "session_ids"),
            ~among(_s.session_id, "session_ids"),
            _s.role.is_(None),
            _WORKED_FOR_NO_OTHER,
        )
    )
    .values(parent_session_id=param("parent_session_id"))
    .returning(true())
)

_gone = (
    delete(sessions)
    .where(among(_s.session_id, "session_ids"))
    .returning(_s.session_id, _s.run_id)
    .cte("gone")
)
_DELETE_SESSIONS = Statement(
    retired_ids.retire(retired_ids.session(_gone.c.session_id)).add_cte(
        delete(mappings)
        .where(_m.run_id == _gone.c.run_id, _m.session_id == _gone.c.session_id)
        .cte("unmapped")
    )
)
_ended = delete(runs).where(_in_runs(runs)).returning(_r.run_id).cte("ended")
_DELETE_RUNS = Statement(
    retired_ids.retire(retired_ids.run(_ended.c.run_id)).add_cte(
        delete(mappings).where(_in_runs(mappings)).cte("unmapped")
    )
)
_DELETE_CONVERSATION = Statement(delete(conversations).where(_c.conversation_id == CONVERSATION_ID))


async def step(database: Database) -> bool:
    """Purge one batch. Returns whether there was anything to do."""
    found, _ = await writes.run(database, SYSTEM, _step)
    return found


async def _step(write: Write) -> bool:
    target = await write.one(_LOCK_NEXT)
    if target is None:
        return False
    write.conversation_id = target["conversation_id"]
    if target["run_id"] is not None:
        await _purge_runs(write, [target["run_id"]])
    elif run_ids := await _ids(write, _NEWEST_RUNS):
        await _purge_runs(write, run_ids)
    else:
        await _purge_conversation(write)
    return True


async def _purge_runs(write: Write, run_ids: list[str]) -> None:
    if not await _empty(write, _RUN_CONTENTS, run_ids=run_ids):
        return
    if mapped := await _ids(write, _MAPPED, run_ids=run_ids):
        if below := await _ids(write, _DESCENDANTS, session_ids=mapped):
            # Hang what is left of the tree on a Session that is still to go, so that the next step finds it.
            if await _empty(write, [_ADOPT], session_ids=below, parent_session_id=mapped[0]):
                await remove_sessions(write, below)
            return
        if not await _empty(write, _OTHER_TURNS, session_ids=mapped):
            return
        await remove_sessions(write, mapped)
    if len(mapped) < ROWS_PER_STEP:
        await write.all(_DELETE_RUNS, run_ids=run_ids)


async def _purge_conversation(write: Write) -> None:
    if not await _empty(write, _CONVERSATION_CONTENTS):
        return
    if unmapped := await _ids(write, _UNMAPPED):
        await remove_sessions(write, unmapped)
    else:
        await write.all(_DELETE_CONVERSATION)
        await remove_sessions(write, [write.conversation_id])


async def remove_sessions(write: Write, session_ids: list[str]) -> None:
    """Delete Sessions that have no Turns, retire their ids, and settle the anomalies about them."""
    await write.all(_DELETE_SESSIONS, session_ids=session_ids)
    await write.all(anomalies.RESOLVE_SETTLED, session_ids=session_ids)


async def _empty(write: Write, statements: list[Statement], **values: object) -> bool:
    """Run one batch of each statement. Returns whether that left none of them more to do."""
    counts = [len(await write.all(statement, **values)) for statement in statements]
    return max(counts) < ROWS_PER_STEP


async def _ids(write: Write, statement: Statement, **values: list[str]) -> list[str]:
    return [row[0] for row in await write.all(statement, **values)]
