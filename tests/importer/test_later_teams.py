"""Files that a later ORG2 has written to."""

import json

import pytest

from runroster.db.errors import Refusal
from support.legacy import TABLES, left_behind

LATER_TABLES = [
    "agent_org_execution_runs",
    "agent_org_runtime_runs",
    "org_history_raw_1_agent_org_runs",
    "org_history_raw_12_agent_org_runtime_runs",
]


def test_the_report_counts_the_later_teams(legacy, runroster):
    legacy.team("root", "r1")
    for count, table in enumerate(LATER_TABLES, 1):
        for n in range(count):
            legacy.later_team(table, f"{table}-{n}")
    report = json.loads(runroster.output("import", legacy.save(), "--json"))
    assert report["conversations"] == 1
    assert {entry["table"]: (entry["reason"], entry["rows"]) for entry in report["leftBehind"]} == {
        table: ("LATER_TEAM", count) for count, table in enumerate(LATER_TABLES, 1)
    }
    assert "agent_org_runtime_runs" in runroster.output("import", legacy.path)


async def test_later_teams_are_counted_whatever_their_columns(legacy, database_url):
    legacy.team("root", "r1")
    legacy.execute("CREATE TABLE agent_org_execution_runs AS SELECT 1 AS team")
    assert left_behind(await legacy.load(database_url)) == {("agent_org_execution_runs", "LATER_TEAM"): 1}


async def test_the_workers_of_a_later_team_are_no_orphans(legacy, api, database_url):
    legacy.team("root", "r1")
    legacy.later_team("agent_org_runtime_runs", "new")
    legacy.session("new")
    legacy.session("w", "new", "writer")
    legacy.session("sub", "w")
    report = await legacy.load(database_url)
    assert (report.open_anomalies, await api.owner("w")) == ({}, None)
    assert left_behind(report)["agent_sessions", "LATER_TEAM"] == 2


async def test_a_root_that_also_had_a_later_team_counts_as_having_had_several_runs(legacy, api, database_url):
    legacy.team("root", "r1", w="writer")
    legacy.later_team("agent_org_runtime_runs", "root")
    assert (await legacy.load(database_url)).open_anomalies == {"AMBIGUOUS_WORKER": 1}
    assert await api.owner("w") == (None, "AMBIGUOUS")


async def test_the_refusal_of_an_upgraded_file_leads_to_its_archived_runs(legacy, api, database_url):
    legacy.team("root", "r1", w="writer")
    legacy.task("t", "r1")
    prefix = "org_history_raw_1_"
    archived = [table for table in TABLES if table.startswith(("agent_org_", "agent_inbox"))]
    for table in archived:
        legacy.execute(f"CREATE TABLE {prefix}{table} AS SELECT rowid AS __source_rowid, * FROM {table}")
        legacy.execute(f"DROP TABLE {table}")
    legacy.later_team("agent_org_execution_runs", "new")
    with pytest.raises(
        Refusal, match=f"before ORG2 was upgraded. Or, in a copy, take {prefix} off the names"
    ):
        await legacy.load(database_url)
    for table in archived:
        legacy.execute(f"ALTER TABLE {prefix}{table} RENAME TO {table}")
    assert (await legacy.load(database_url)).imported["agent_org_tasks"] == 1
    assert await api.owner("w") == ("r1", "EXACT_MAPPING")
