"""A load leaves out what no field reads. tests/schema/test_schema.py checks that against graphql-core."""

import asyncio

from support import histories


async def test_a_statement_returns_what_any_of_its_requests_reads_and_no_more(local, monkeypatch):
    await histories.conversation(local)
    await local.do("createRun", conversationId="c", runId="r1", goal="Ship", metadata={"a": 1})
    returned, fetch = [], local.database.fetch_sql

    async def recording(text, *arguments):
        rows = await fetch(text, *arguments)
        if "agent_org_runs" in text:
            returned.append({"goal", "metadata", "summary"}.intersection(rows[0].keys()))
        return rows

    def both():
        return asyncio.gather(local.run("r1", "goal"), local.run("r1", "... on Run { own: metadata }"))

    # New documents are validated one after another, and so would not run together.
    await both()
    monkeypatch.setattr(local.database, "fetch_sql", recording)
    answers = await both()
    assert answers == [{"goal": "Ship"}, {"own": {"a": 1}}]
    assert returned == [{"goal", "metadata"}]


async def test_cursors_keep_their_columns(local):
    await histories.conversation(local)
    await local.do("createRun", conversationId="c", runId="r1")
    query = "{ runs { edges { cursor node { %s } } } }"
    bare, timed = [(await local.query(query % field))["runs"]["edges"] for field in ("runId", "createdAt")]
    assert bare[0]["cursor"] == timed[0]["cursor"]
