"""No operation costs more with a long history, whatever the planner's statistics say.

Each test does everything that a server does, beside and within a large Run of a large Conversation, and counts the
rows and pages that each scan really went through.
"""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from runroster.benchmarks import costs, lopsided, pages
from runroster.db import tables
from runroster.db.cleanup import pruning, purge
from runroster.db.control import backlog
from runroster.db.engine.listings import Listing
from runroster.db.ownership import sessions
from runroster.schema.root import schema
from support import histories, local, poolers, statements
from support.operations import Operations

RUNS = 8000
# Each layer of a list has more.
MOST_ROWS = 100
# The metrics count what is live. They may read that, but none of the many more Conversations that are over.
OF_ALL_LIVE_RUNS = {backlog._due: RUNS // 4, backlog._stalled_after: 3 * backlog.RUNS_PER_STATEMENT}
# Long ids make long indexes, in which a search on the wrong column shows.
NAME = "large".ljust(80, "-")


def _pretend_distinct(values):
    columns = ((table.name, column.name) for table in tables.schema.tables.values() for column in table.c)
    return "".join(
        f"ALTER TABLE {table} ALTER {name} SET (n_distinct = {values});" for table, name in columns
    )


async def _nothing(api):
    pass


async def _bare_run(api):
    await histories.conversation(api)
    await histories.ended_run(api, "r")


async def _busy_run(api):
    await histories.conversation(api)
    await histories.busy_run(api, "r")
    await api.do("cancelRun", runId="r")


async def _deleted_run(api):
    await _busy_run(api)
    await api.do("deleteConversation", conversationId="c")
    while await purge.step(api.database):
        pass


class Statistics(NamedTuple):
    # It makes the few rows that there are at first.
    begin: Callable = _nothing
    # What is done then. Unless there is also something to do `later`, all plans are made now, and kept.
    early: str | None = None
    # What is done once the history is there.
    later: str | None = None


STATISTICS = {
    "never analysed": Statistics(),
    "planned while empty": Statistics(early="VACUUM ANALYZE"),
    "planned when emptied": Statistics(_deleted_run, "ANALYZE"),
    "planned with a Run that has no worker": Statistics(_bare_run, "ANALYZE"),
    "planned with one of everything": Statistics(_busy_run, "ANALYZE"),
    "analysed with one of everything and planned later": Statistics(_busy_run, "ANALYZE", "SELECT"),
    "fresh": Statistics(later="ANALYZE"),
    # What ANALYZE finds when the large Conversation and its Run are each one among millions.
    "every value seems rare": Statistics(later=f"{_pretend_distinct(-1)} ANALYZE"),
    # And when there was only one tenant, Conversation or Run, and no Turn was active, no mail unread, and so on.
    "every value seems the same, and every partial index empty": Statistics(
        later=f"""{_pretend_distinct(1)} ANALYZE; UPDATE pg_class SET reltuples = 0
        WHERE oid IN (SELECT indexrelid FROM pg_index WHERE indpred IS NOT NULL)"""
    ),
}


async def do_everything(url, sql, statistics, runs=RUNS):
    """The plans as they ran, and the names of the mutations that were made."""
    for table in tables.schema.tables:
        await sql.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    async with local.client(url, costs.ExplainedDatabase, pool_size=1) as api:
        await statistics.begin(api)
        if statistics.early:
            await sql.execute(statistics.early)
        if statistics.early and not statistics.later:
            await lopsided.fill(sql, "early", 0)
            await Operations(api, sql, "early").all()
        await lopsided.fill(sql, NAME, runs)
        if statistics.later:
            await sql.execute(statistics.later)
            await api.database.transaction(lambda connection: connection.execute("DISCARD PLANS"))
        api.database.take_plans()
        operations = Operations(api, sql, NAME)
        await operations.all()
        return api.database.take_plans(), operations.mutations


def assert_bounded(plans):
    allowed = {statement.compiled.text: rows for statement, rows in OF_ALL_LIVE_RUNS.items()}
    excesses = {
        f"{excess} in {statements.name_of(plan['Query Text'])}"
        for plan in plans
        for excess in costs.excesses(plan, allowed.get(plan["Query Text"], MOST_ROWS))
    }
    assert not excesses, "\n".join(sorted(excesses))


@pytest.mark.parametrize("state", STATISTICS)
async def test_no_operation_reads_history(database_url, sql, state):
    plans, _ = await do_everything(database_url, sql, STATISTICS[state])
    assert_bounded(plans)


async def test_no_operation_reads_history_behind_a_transaction_pooler(database_url, sql):
    # With one backend, auto_explain stays loaded, and the plans of triggers and foreign keys are kept.
    with poolers.running(database_url, default_pool_size=1) as url:
        plans, _ = await do_everything(url, sql, STATISTICS["every value seems rare"])
    assert_bounded(plans)


async def test_those_operations_leave_out_no_mutation_statement_list_trigger_or_index(database_url, sql):
    """So a new one fails here until support/operations.py uses it, and an index that nothing needs is found."""
    plans, mutations = await do_everything(database_url, sql, STATISTICS["fresh"], runs=400)
    texts = {plan["Query Text"] for plan in plans}
    assert mutations == set(schema._schema.mutation_type.fields)
    assert statements.not_among(texts) == []

    listed = {each.listing.name for each in pages.every_list(NAME)}
    of_commands = {pruning._LISTING.name, sessions.UNMAPPED_IDS.name}
    assert listed | of_commands == {
        value.name for _, value in statements.declared() if isinstance(value, Listing)
    }

    triggers = await sql.fetch("""
        SELECT proname, prosrc FROM pg_proc
        WHERE oid IN (SELECT tgfoid FROM pg_trigger WHERE NOT tgisinternal) AND prosrc ~ '(FROM|UPDATE) agent_org'""")
    # PostgreSQL reports a trigger's statement with some of its words changed, but with its end as it is.
    assert [name for name, source in triggers if not any(text[-40:] in source for text in texts)] == []
    assert any("FOR KEY SHARE" in text for text in texts), "no foreign key's check was seen"

    optional = await sql.fetch("""
        SELECT indexrelid::regclass::text FROM pg_index
        WHERE NOT indisunique AND starts_with(indrelid::regclass::text, 'agent_org')""")
    used = {step.get("Index Name") for plan in plans for step in costs.steps(plan)}
    assert {name for (name,) in optional} - used == set()
