"""The statements with which `--refresh` empties an imported Conversation, so that it can arrive again.

This is no deletion, which would hide the Conversation and retire its ids. Its own row stays, because writers may be
waiting for the lock on it, and its Events stay, because subscribers have seen their numbers.
"""

from types import NoneType
from typing import Any

from sqlalchemy import any_, delete, func, select, update

from ..db import indexes, tables
from ..db.engine.statements import Query, Statement, among, statement

# The root Session goes with the rest, and is back before the commit.
DEFER_ROOT_CHECK = "SET CONSTRAINTS conversation_has_a_root DEFERRED"

_conversation, _run, _session = tables.conversations.c, tables.runs.c, tables.sessions.c
_OF_RUNS = (tables.approvals, tables.tasks, tables.mailboxes, tables.messages, tables.turns, tables.mappings)


@statement(tuple[str])
def lock(conversation_ids: list[str]) -> Query:
    key = _conversation.conversation_id
    return select(key).where(among(key, conversation_ids)).order_by(key).with_for_update(key_share=True)


@statement()
def empty(conversation_ids: list[str]) -> Query:
    """It has to be one statement: a trigger lets a mapping go only if its Run is gone when the statement ends."""
    its_runs = indexes.RUNS_BY_NUMBER.among(conversation_ids, _run.run_id)
    run_ids = any_(func.array(its_runs.correlate(None).scalar_subquery()))
    others = (
        delete(table).where(table.c.run_id == run_ids).cte(f"no_{table.name}")
        for table in (*_OF_RUNS, tables.runs)
    )
    return delete(tables.sessions).where(among(_session.conversation_id, conversation_ids)).add_cte(*others)


@statement()
def remove_orphans(session_ids: list[str]) -> Query:
    """One that has been assigned since the survey stays. Its id is then refused, and the batch is surveyed again."""
    # Not IS NULL, which would offer the planner an index that holds every orphan.
    is_orphan = func.num_nulls(_session.conversation_id) == 1
    return delete(tables.sessions).where(among(_session.session_id, session_ids), is_orphan)


@statement()
def remove_anomalies(anomaly_ids: list[str]) -> Query:
    return delete(tables.anomalies).where(among(tables.anomalies.c.anomaly_id, anomaly_ids))


def conversation_update(columns: list[str]) -> Statement[..., None]:
    """The statement that takes a value for each of these columns, and writes them over the Conversation's row."""

    def build(*values: Any) -> Query:
        record = dict(zip(columns, values, strict=True))
        this = _conversation.conversation_id == record.pop("conversation_id")
        return update(tables.conversations).where(this).values(record)

    return Statement(build, NoneType, {name: _conversation[name].type for name in columns})
