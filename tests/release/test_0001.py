"""What release 0.1.0 stored opens whole, and its calls are still known as retries. See record_0001.py."""

import asyncio
import json
from pathlib import Path

import pytest

from runroster.db.cleanup import purge
from runroster.db.engine import connections
from support import databases, local, servers
from support.clients import Client, Refused
from support.commands import Commands

FOLDER = Path(__file__).with_name("0001")
RECORD = json.loads((FOLDER / "record.json").read_text("utf-8"))
FINGERPRINTED = {
    "conversations": "conversation_id",
    "runs": "run_id",
    "sessions": "session_id",
    "turns": "session_id",
    "messages": "message_id",
    "tasks": "task_id",
    "approvals": "approval_id",
    "requests": "request_id",
}


@pytest.fixture
async def upgraded(empty_database_url):
    runroster = Commands(database_url=empty_database_url)
    await asyncio.to_thread(runroster.output, "restore", FOLDER / "backup.dump")
    return empty_database_url


@pytest.fixture
async def upgraded_sql(upgraded):
    connection = await connections.connect(upgraded)
    yield connection
    await connection.close()


async def test_every_field_reads_as_it_did(upgraded):
    async with local.client(upgraded) as api:
        for reading in RECORD["readings"]:
            data = await api.query(RECORD["documents"][reading["document"]], **reading["variables"])
            assert json.loads(json.dumps(data, default=float)) == reading["data"]
    assert {reading["document"] for reading in RECORD["readings"]} == set(RECORD["documents"])


async def test_every_call_is_known_as_a_retry(upgraded, upgraded_sql):
    before, retired = await databases.snapshot(upgraded_sql), []
    async with local.client(upgraded) as api:
        for call in RECORD["calls"]:
            try:
                (payload,) = (await api.query(call["document"], **call["variables"] or {})).values()
                assert payload == {"changed": False}, call
            except Refused as refused:
                given = call["variables"]["input"]
                retired.append((given.get("runId") or given["conversationId"], refused.code))
    assert retired == [
        ("gone", "ID_RETIRED"),
        ("purged", "ID_RETIRED"),
        ("purged", "NOT_FOUND"),
        ("hidden", "ID_RETIRED"),
        ("hidden", "NOT_FOUND"),
    ]
    assert await databases.snapshot(upgraded_sql) == before


async def test_its_tokens_wake_and_pending_deletion_carry_on(upgraded, upgraded_sql):
    # The leases ran out a day after the recording. This is a restore within that day.
    await upgraded_sql.execute(
        "UPDATE agent_org_turns SET lease_expires_at = now() + interval '1 day' WHERE lease_expires_at IS NOT NULL"
    )
    async with servers.running(upgraded) as server:
        valid, revoked = (Client(server.http, server.url, RECORD["tokens"][n]) for n in ("valid", "revoked"))
        with pytest.raises(Refused, match="UNAUTHENTICATED"):
            await revoked.run("live", "status")
        claim = {"claimId": "claim", "runId": "live", "limit": 5, "leaseSeconds": 86400}
        (wake,) = (await valid.do("claimWakes", "wakes { turn { sessionId turnId } }", **claim))["wakes"]
        await valid.do("finishTurn", **wake["turn"], outcome="COMPLETED")
        mail = await valid.run("live", 'messages(toMemberId: "bob", unreadOnly: true) { nodes { text } }')
        assert mail["messages"]["nodes"] == []
        await databases.until(
            lambda: upgraded_sql.fetchval("SELECT count(*) = 0 FROM agent_org_runs WHERE run_id = 'hidden'")
        )


async def digests(sql):
    selects = (
        f"SELECT '{table}', {key}, input_hash FROM agent_org_{table} WHERE input_hash IS NOT NULL"
        for table, key in FINGERPRINTED.items()
    )
    rows = await sql.fetch(" UNION ".join(selects))
    return {(table, key, digest.hex()) for table, key, digest in rows}


async def test_the_same_calls_store_the_same_digests_today(database_url, sql, upgraded_sql):
    """A server of the release that is still running must know today's writes as retries too."""
    await sql.execute("INSERT INTO agent_org_sessions (session_id) VALUES ('old-unwanted')")
    async with local.client(database_url) as api:
        for call in RECORD["calls"]:
            if not any(name in call["document"] for name in ("assignLegacySession", "dismissAnomaly")):
                await api.query(call["document"], **call["variables"] or {})
            if "deleteSession" in call["document"]:
                while await purge.step(api.database):
                    pass
    today = await digests(sql)
    assert today <= await digests(upgraded_sql)
    assert {table for table, _, _ in today} == set(FINGERPRINTED)
    retired = await sql.fetch("SELECT encode(digest, 'hex') FROM agent_org_retired_ids ORDER BY 1")
    assert [row[0] for row in retired] == RECORD["retired"]
