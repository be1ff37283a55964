"""The figures of the whole database on which to scale a pool of workers."""

from typing import NamedTuple

from sqlalchemy import Float, cast, false, func, select, true
from sqlalchemy.dialects.postgresql import array

from .. import indexes
from ..engine.database import Database
from ..engine.statements import Query, statement
from ..tables import mailboxes, runs
from ..work import stalls
from .due import DUE

RUNS_PER_STATEMENT = 500


class Backlog(NamedTuple):
    wakes_due: int
    oldest_wake_seconds: float
    stalled_runs: int


@statement(tuple[int, float])
def _due() -> Query:
    due = indexes.DUE_MAILBOXES.among(array([false(), true()]), mailboxes.c.due_at).where(DUE).subquery()
    age = func.extract("epoch", func.now() - func.min(due.c.due_at))
    return select(func.count(), cast(func.greatest(age, 0), Float))


@statement(tuple[str, bool])
def _stalled_after(conversation_id: str) -> Query:
    live = indexes.LIVE_RUNS.select(runs.c.conversation_id, func.cardinality(stalls.OF_RUN) > 0)
    return live.where(runs.c.conversation_id > conversation_id).limit(RUNS_PER_STATEMENT)


async def measure(database: Database) -> Backlog:
    """It reads every live Run."""
    ((count, seconds),) = await database.fetch(_due())
    stalled, last_id = 0, ""
    while page := await database.fetch(_stalled_after(last_id)):
        stalled += sum(is_stalled for _, is_stalled in page)
        last_id = page[-1][0]
    return Backlog(count, seconds, stalled)
