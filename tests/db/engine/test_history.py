"""No operation costs more with a long history, whatever the planner's statistics say.

Each test does everything that a server does, beside and within a large Run of a large Conversation, and counts the
rows and pages that each scan really went through.
"""

import re
from contextlib import nullcontext

import pytest

from runroster.benchmarks import costs, lopsided
from runroster.db import tables
from runroster.db.control import backlog
from runroster.schema.root import schema
from support import histories, local, poolers, statements
from support.operations import Operations

RUNS = 8000
# Each layer of a list has more.
MOST_ROWS = 100
# The metrics count what is live. They may read that, but none of the many more Conversations that are over.
OF_ALL_LIVE_RUNS = {backlog._due: RUNS // 4, backlog._stalled_after: 2 * backlog.RUNS_PER_STATEMENT}
# Long ids make long indexes, in which a search on the wrong column shows.
NAME = "large".ljust(80, "-")


def _pretend_distinct(values):
    columns = ((table.name, column.name) for table in tables.schema.tables.values() for column in table.c)
    return "".join(f"ALTER TABLE {table} ALTER {name} SET (n_distinct = {values});" for table, name in columns)


# Plans are made, and kept, after the first command. The second follows the history.
STATISTICS = {
    "never analysed": (None, None),
    "never analysed, planned while empty": ("SELECT", None),
    "analysed and planned while empty": ("VACUUM ANALYZE", None),
    "analysed and planned with one Run": ("ANALYZE", None),
    "analysed with one Run, planned later": ("ANALYZE", "SELECT"),
    "fresh": (None, "ANALYZE"),
    # What ANALYZE finds when the large Conversation and its Run are each one among millions.
    "every value seems rare": (None, f"{_pretend_distinct(-1)} ANALYZE"),
    # And when there was only one tenant, Conversation or Run.
    "every value seems the same": (None, f"{_pretend_distinct(1)} ANALYZE"),
    "every partial index seems empty": (
        None,
        """ANALYZE; UPDATE pg_class SET reltuples = 0
        WHERE oid IN (SELECT indexrelid FROM pg_index WHERE indpred IS NOT NULL)""",
    ),
}


async def do_everything(url, sql, state):
    """The plans as they ran, and the names of the mutations that were made."""
    before, after = STATISTICS[state]
    for table in tables.schema.tables:
        await sql.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    async with local.client(url, costs.ExplainedDatabase, pool_size=1) as api:
        if "one Run" in state:
            await histories.conversation(api)
            await histories.busy_run(api, "r")
            await api.do("cancelRun", runId="r")
        if before:
            await sql.execute(before)
        if before and not after:
            await lopsided.fill(sql, "early", 0)
            await Operations(api, sql, "early").all()
        await lopsided.fill(sql, NAME, RUNS)
        if after:
            await sql.execute(after)
            await api.database.transaction(lambda connection: connection.execute("DISCARD PLANS"))
        api.database.take_plans()
        operations = Operations(api, sql, NAME)
        await operations.all()
        return api.database.take_plans(), operations.mutations


def assert_bounded(plans):
    allowed = {statement.compiled.text: rows for statement, rows in OF_ALL_LIVE_RUNS.items()}
    excesses = {
        f"{statements.name_of(text)}: {excess.rpartition(' ')[2]}": excess
        for plan in plans
        for text in [plan["Query Text"]]
        for excess in costs.excesses(plan, allowed.get(text, MOST_ROWS))
    }
    assert not excesses, "\n".join(f"{name} ({excess})" for name, excess in sorted(excesses.items()))


@pytest.mark.parametrize("state", STATISTICS)
async def test_no_operation_reads_history(database_url, sql, state):
    plans, _ = await do_everything(database_url, sql, state)
    assert_bounded(plans)
