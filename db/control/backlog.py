"""The figures of the whole database on which to scale a pool of workers."""

from typing import NamedTuple

from sqlalchemy import Float, cast, func, select, true

from ..engine.database import Database
from ..engine.statements import Query, statement
from ..tables import conversations, mailboxes, runs
from ..work import stalls
from .due import DUE

RUNS_PER_STATEMENT = 500

_conversation = conversations.c


class Backlog(NamedTuple):
    wakes_due: int
    oldest_wake_seconds: float
    stalled_runs: int


@statement(tuple[int, float])
def _due() -> Query:
    age = func.extract("epoch", func.now() - func.min(mailboxes.c.due_at))
    return select(func.count(), cast(func.greatest(age, 0), Float)).where(DUE)


@statement(tuple[str, bool])
def _stalled_after(conversation_id: str) -> Query:
    live = select(_conversation.conversation_id, _conversation.live_run_id)
    live = live.where(_conversation.conversation_id > conversation_id, _conversation.live_run_id.is_not(None))
    live = live.order_by(_conversation.conversation_id).limit(RUNS_PER_STATEMENT).subquery("live")
    run = select((func.cardinality(stalls.OF_RUN) > 0).label("is_stalled")).select_from(runs)
    run = run.where(runs.c.run_id == live.c.live_run_id).limit(1).correlate(live).lateral("run")
    return select(live.c.conversation_id, run).join_from(live, run, true())


async def measure(database: Database) -> Backlog:
    """It reads every live Run."""
    ((count, seconds),) = await database.fetch(_due())
    stalled, last_id = 0, ""
    while page := await database.fetch(_stalled_after(last_id)):
        stalled += sum(is_stalled for _, is_stalled in page)
        last_id = page[-1][0]
    return Backlog(count, seconds, stalled)
