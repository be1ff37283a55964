"""The fingerprints that release 0.1.0 stored keep their meaning."""

import pytest

from support.legacy import LATER, snapshot

# What `runroster import` of that release stored for `write_file`, with or without any of the additions below.
RELEASED = "6defa4b8108f931ba6c7226b600895f469b2de9e12d10d33cc8ce8eb7363c24e"


def write_file(legacy):
    """Every kind of row that the release read."""
    legacy.session("root", name="Café 😀")
    legacy.run("r1", "root", org_snapshot_json=snapshot(writer="agent"), summary=b"broken \xff")
    legacy.run("r2", "root", "running", created_at=LATER)
    legacy.session("w", "root", "writer", "agent")
    legacy.session("sub", "w")
    legacy.code_session("code", "w")
    legacy.turn("w", "r1")
    legacy.turn("root", "gone", "stale")
    legacy.resolution(legacy.mail("r1", "writer"), "r1")
    legacy.mail("r2", "coordinator")
    legacy.task("draft", "r1")
    legacy.approval("plan", "r1", "draft", "writer")


def agreeing_mappings(legacy):
    for mapping in [("r1", "coordinator", "root"), ("r2", "coordinator", "root"), ("r1", "writer", "w")]:
        legacy.mapping(*mapping)


def setting(column, value):
    def add(legacy):
        legacy.add_exact_ownership()
        legacy.execute(f"UPDATE agent_org_runs SET {column} = ? WHERE id = 'r2'", value)

    return add


IMPORTED_RIGHTLY = {
    "nothing": lambda legacy: None,
    "empty columns": lambda legacy: legacy.add_exact_ownership(),
    "mappings that agree": agreeing_mappings,
    "another root's later team": lambda legacy: legacy.later_team("agent_org_runtime_runs", "new"),
}
IMPORTED_WRONGLY = {
    "another Run": lambda legacy: legacy.mapping("r2", "writer", "w"),
    "another member": lambda legacy: legacy.mapping("r1", "editor", "w"),
    "lineage": setting("continued_from_run_id", "r1"),
    "an originating message": setting("originating_message_id", "m"),
}


@pytest.fixture
async def released(legacy, sql, database_url):
    write_file(legacy)
    await legacy.load(database_url)
    assert (await sql.fetchval("SELECT source_hash FROM agent_org_conversations")).hex() == RELEASED
    return legacy


@pytest.mark.parametrize("add", IMPORTED_RIGHTLY.values(), ids=IMPORTED_RIGHTLY)
async def test_what_the_release_imported_rightly_is_unchanged(released, database_url, add):
    add(released)
    for refresh in (False, True):
        report = await released.load(database_url, refresh=refresh)
        assert (report.conversations, report.open_anomalies) == (0, {})


@pytest.mark.parametrize("add", IMPORTED_WRONGLY.values(), ids=IMPORTED_WRONGLY)
async def test_what_the_release_overlooked_is_a_change_that_a_refresh_mends(released, database_url, add):
    add(released)
    assert (await released.load(database_url)).open_anomalies == {"SOURCE_CHANGED": 1}
    assert (await released.load(database_url, refresh=True)).refreshed == 1
    assert "SOURCE_CHANGED" not in (await released.load(database_url)).open_anomalies
