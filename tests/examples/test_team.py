"""The example team, as the separate processes that its guide starts."""

import asyncio
import signal
import sys
from collections import Counter

import pytest

from support import databases

FIRST, SECOND = "Why are there two tides a day?", "Why are some tides higher?"
PROMPT = b"ask for changes: "


@pytest.fixture
async def start(server, launch, examples):
    async def start(name, think_seconds=0):
        role = {"user": "admin", "coordinator": "coordinator"}.get(name, "worker")
        settings = {"RUNROSTER_URL": server.url, "THINK_SECONDS": str(think_seconds)}
        token = (await server.client(role)).token
        return await launch(token, sys.executable, examples / "team/team.py", name, **settings)

    return start


async def hear(process, text):
    async with asyncio.timeout(90):
        return (await process.stdout.readuntil(text)).decode()


async def turns_of(api, run_id):
    run = await api.run(run_id, "turns { nodes { memberId status } }")
    return [(turn["memberId"], turn["status"]) for turn in run["turns"]["nodes"]]


async def test_the_team_completes_two_runs_through_kills_an_overlap_and_a_stop(start, api, sql):
    user, coordinator, researcher, writer = await asyncio.gather(
        start("user"), *(start(name, think_seconds=600) for name in ("coordinator", "researcher", "writer"))
    )

    async def kill_in_mid_call(process, member_id):
        await hear(process, b"is thinking.")
        process.kill()
        await process.wait()
        await databases.pass_time(sql, 11)
        await databases.until(lambda: has_turn(member_id, "FAILED"))
        await sql.execute("UPDATE agent_org_mailboxes SET due_at = now() WHERE member_id = $1", member_id)

    async def has_turn(*wanted):
        return wanted in await turns_of(api, "tides")

    await kill_in_mid_call(coordinator, "coordinator")
    coordinators = [await start("coordinator"), await start("coordinator")]
    await kill_in_mid_call(researcher, "researcher")
    await start("researcher")

    await hear(writer, b"is thinking.")
    await api.do("pauseRun", runId="tides")
    await databases.until(lambda: has_turn("writer", "CANCELLED"))
    assert writer.returncode is None
    await api.do("resumeRun", runId="tides")

    # A deploy takes the slow writer away in its second call, and the next one carries on with no back-off.
    await hear(writer, b"is thinking.")
    writer.send_signal(signal.SIGTERM)
    assert (await writer.wait(), await writer.stderr.read()) == (0, b"")
    await start("writer")

    drafts = []
    for reply in (b"Shorter.\n", b"\n", b"\n"):
        drafts.append((await hear(user, PROMPT)).splitlines()[-2])
        user.stdin.write(reply)
    assert await hear(user, b"springs COMPLETED\n") == "springs COMPLETED\n"
    assert (await user.wait(), await user.stderr.read()) == (0, b"")

    assert drafts == [
        f"writer(researcher(coordinator({FIRST})))",
        f"writer(researcher(coordinator({FIRST})); Shorter.)",
        f"writer(researcher(coordinator({SECOND})))",
    ]
    fields = "status summary continuedFrom { runId }"
    assert [await api.run(run_id, fields) for run_id in ("tides", "springs")] == [
        {"status": "COMPLETED", "summary": drafts[1], "continuedFrom": None},
        {"status": "COMPLETED", "summary": drafts[2], "continuedFrom": {"runId": "tides"}},
    ]
    turns = Counter(await turns_of(api, "tides") + await turns_of(api, "springs"))
    assert {member: count for (member, status), count in turns.items() if status == "FAILED"} == {
        "coordinator": 1,
        "researcher": 1,
    }
    assert turns["writer", "CANCELLED"] == 2
    # Both coordinators were there for both Runs, and each Run was planned once.
    assert [each.returncode for each in coordinators] == [None, None]
    for each in coordinators:
        each.terminate()
    assert b"".join([await each.stdout.read() for each in coordinators]).count(b"is thinking.") == 2


def test_the_team_is_under_80_lines(examples):
    assert len((examples / "team/team.py").read_text().splitlines()) < 80
