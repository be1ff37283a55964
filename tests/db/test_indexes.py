"""A statement that asks for an index gets it under any statistics, because no other index can serve."""

import json

import pytest

from runroster.benchmarks.costs import steps
from runroster.db import indexes
from runroster.db.engine import connections
from runroster.db.engine.database import PLANNING
from runroster.db.engine.statements import Statement
from runroster.db.plans import Index

DECLARED = [index for index in vars(indexes).values() if isinstance(index, Index)]


@pytest.fixture
async def planner(database_url):
    connection = await connections.connect(database_url, server_settings=PLANNING, statement_cache_size=0)
    yield connection
    await connection.close()


async def plan_of(planner, index, width):
    """The steps of the plan for the rows that have given values in so many of the index's columns."""
    types = {f"key_{number}": column.type for number, column in enumerate(index.columns[:width])}
    text = Statement(lambda *key: index.select(key=key), tuple, types).compiled.text
    await planner.execute(f"DEALLOCATE ALL; PREPARE rows AS {text}")
    explain = f"EXPLAIN (FORMAT JSON) EXECUTE rows({', '.join(['NULL'] * width)})"
    return list(steps(json.loads(await planner.fetchval(explain))[0]))


async def test_each_index_is_as_declared_and_so_gives_its_rows_with_no_filter_and_no_sort(planner):
    found = {}
    for index in DECLARED:
        plan = await plan_of(planner, index, max(1, len(index.columns) - 1))
        found[index.name] = [(step.get("Index Name"), step.get("Filter")) for step in plan]
    assert found == {index.name: [(index.name, None)] for index in DECLARED}


async def test_without_that_index_the_rows_would_have_to_be_sorted(planner):
    rivals = set()
    for index in DECLARED:
        hide = f"UPDATE pg_index SET indisvalid = false WHERE indexrelid = '{index.name}'::regclass"
        await planner.execute(f"BEGIN; {hide}")
        for width in range(1, len(index.columns) + 1):
            first, *_ = await plan_of(planner, index, width)
            if first["Node Type"] not in ("Sort", "Incremental Sort"):
                rivals.add((index.name, width, first["Index Name"]))
        await planner.execute("ROLLBACK")
    assert rivals == set()
