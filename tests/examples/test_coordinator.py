"""The example coordinator as a real process, behind a proxy that lets each test choose when things go wrong."""

import asyncio
import json
import re
import signal
import sys
from collections import Counter
from contextlib import closing, suppress
from typing import NamedTuple

import pytest

from runroster.db.engine import urls
from support import databases

LOST = "lose the answer"
BOTH_COMPLETED = "c-run-1 COMPLETED\nc-run-2 COMPLETED\n"
GOALS = ("Add a CSV export", "Add a date filter to the export")


class Exchange(NamedTuple):
    name: str
    body: bytes
    status: int
    answer: dict

    @property
    def changed(self):
        payload = (self.answer.get("data") or {}).get(self.name) or {}
        return bool(payload.get("changed") or payload.get("wakes"))

    @property
    def code(self):
        return self.answer["errors"][0]["extensions"]["code"] if "errors" in self.answer else None


class Coordinator:
    """`meddle(exchange)` runs once the server has answered, before the process hears of it."""

    def __init__(self, client, start):
        self.exchanges = []
        self._client = client
        self._start = start

    async def run(self, meddle=None):
        """The exit status and the output."""
        self._meddle = meddle
        async with await asyncio.start_server(self._forward, "127.0.0.1", 0) as proxy, asyncio.timeout(50):
            self.process = await self._start(f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/graphql")
            output, errors = await self.process.communicate()
        assert b"Traceback" not in errors, errors.decode()
        return self.process.returncode, output.decode()

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        return LOST

    def codes(self):
        return [(exchange.name, exchange.code) for exchange in self.exchanges if exchange.code]

    async def _forward(self, reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            headers = dict(line.split(": ", 1) for line in head.strip().splitlines()[1:])
            body = await reader.readexactly(int(headers["Content-Length"]))
            response = await self._client.http.post(self._client.url, content=body, headers=headers)
            name = re.match(r"\w+ (\w+)", json.loads(body)["query"])[1]
            self.exchanges.append(exchange := Exchange(name, body, response.status_code, response.json()))
            if not (self._meddle and await self._meddle(exchange) == LOST):
                writer.write(b"HTTP/1.1 %d -\r\nConnection: close\r\n\r\n" % response.status_code)
                writer.write(response.content)


@pytest.fixture
async def coordinator(server, launch, examples):
    client = await server.client("coordinator", "lead")
    script = examples / "coordinator/coordinator.py"
    return Coordinator(client, lambda url: launch(client.token, sys.executable, script, "c", "--url", url))


@pytest.fixture
async def user(server):
    return await server.client("user")


async def assert_everything_was_done_once(api):
    assert await api.conversation("c", "runCount") == {"runCount": 2}
    for number, goal in enumerate(GOALS, start=1):
        run_id = f"c-run-{number}"
        run = await api.run(
            run_id,
            """status continuedFrom { runId } view { blockers } tasks { nodes { status output } }
            approvals { nodes { status decidedBy } }""",
        )
        assert run == {
            "status": "COMPLETED",
            "continuedFrom": {"runId": "c-run-1"} if number == 2 else None,
            "view": {"blockers": []},
            "tasks": {
                "nodes": [
                    {"status": "COMPLETED", "output": f"Write a plan: {goal}"},
                    {"status": "COMPLETED", "output": f"Build it: {goal}"},
                ]
            },
            "approvals": {"nodes": [{"status": "APPROVED", "decidedBy": "lead"}]},
        }
        assert await api.owner(f"{run_id}-planner") == (run_id, "EXACT_MAPPING")


async def interrupted_turns(api):
    conversation = await api.conversation("c", "runs { nodes { turns { nodes { status } } } }")
    statuses = [turn["status"] for run in conversation["runs"]["nodes"] for turn in run["turns"]["nodes"]]
    return [status for status in statuses if status != "COMPLETED"]


async def test_two_runs_complete_and_a_second_start_writes_nothing(coordinator, api):
    assert await coordinator.run() == (0, BOTH_COMPLETED)
    await assert_everything_was_done_once(api)
    before = await api.conversation("c", "lastEventSequence")

    assert await coordinator.run() == (0, BOTH_COMPLETED)
    assert await api.conversation("c", "lastEventSequence") == before
    assert coordinator.codes() == []


async def test_it_carries_on_after_a_sigkill_behind_every_kind_of_write(coordinator, api):
    killed_after = []

    async def kill_at_each_new_write(exchange):
        if exchange.changed and exchange.name not in killed_after:
            killed_after.append(exchange.name)
            return coordinator.kill()
        return None

    while (result := await coordinator.run(kill_at_each_new_write))[0] == -signal.SIGKILL:
        pass

    assert result == (0, BOTH_COMPLETED)
    assert set(killed_after) == {
        *("createConversation", "createRun", "mapWorkerSessions", "createTasks", "startRun"),
        *("recoverConversation", "resumeRun", "claimWakes", "updateTask", "requestApproval"),
        *("decideApproval", "finishTurn", "completeRun"),
    }
    await assert_everything_was_done_once(api)
    # Those that were running at claimWakes, updateTask, requestApproval and decideApproval.
    assert await interrupted_turns(api) == ["FAILED"] * 4


async def test_losing_the_answer_to_every_write_applies_none_twice(coordinator, api):
    async def lose(exchange):
        first_try = [each.body for each in coordinator.exchanges].count(exchange.body) == 1
        return LOST if exchange.changed and first_try else None

    assert await coordinator.run(lose) == (0, BOTH_COMPLETED)
    await assert_everything_was_done_once(api)
    assert await interrupted_turns(api) == []
    tries = Counter(exchange.body for exchange in coordinator.exchanges)
    assert {tries[exchange.body] for exchange in coordinator.exchanges if exchange.changed} == {2}


async def test_it_waits_out_a_database_outage(coordinator, api, postgres_url, database_url):
    name = urls.parse(database_url)["dbname"]

    async def outage(exchange):
        if exchange.name == "requestApproval" and not coordinator.codes():
            await databases.execute(
                postgres_url,
                f"ALTER DATABASE {name} ALLOW_CONNECTIONS false",
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'",
            )
        # It lasts until not even the token can be checked.
        elif exchange.status == 503:
            await databases.execute(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    assert await coordinator.run(outage) == (0, BOTH_COMPLETED)
    assert set(coordinator.codes()) == {("finishTurn", "UNAVAILABLE")}
    await assert_everything_was_done_once(api)


async def test_a_restart_leaves_a_users_stop_until_the_user_lifts_it(coordinator, api, user):
    async def kill_in_a_turn(exchange):
        return coordinator.kill() if exchange.name == "updateTask" else None

    await coordinator.run(kill_in_a_turn)
    await user.do("pauseRun", runId="c-run-1")
    seen = []

    async def resume_after_three_looks(exchange):
        if exchange.name == "state" and len(seen) < 3:
            seen.append(exchange.answer["data"]["run"]["pausedBy"])
            if len(seen) == 3:
                await user.do("sendGroupMessage", runId="c-run-1", messageId="go", text="Go on.")

    assert await coordinator.run(resume_after_three_looks) == (0, BOTH_COMPLETED)
    assert seen == ["USER"] * 3
    await assert_everything_was_done_once(api)


async def test_a_retried_resume_does_not_undo_a_stop_that_came_in_between(coordinator, api, user):
    async def kill_in_a_turn(exchange):
        return coordinator.kill() if exchange.name == "updateTask" else None

    async def stop_then_lose_the_answer(exchange):
        if exchange.name != "resumeRun":
            return None
        if not exchange.changed:
            return coordinator.kill()
        await user.do("pauseRun", runId="c-run-1")
        return LOST if len(resumes()) == 1 else coordinator.kill()

    def resumes():
        return [exchange.changed for exchange in coordinator.exchanges if exchange.name == "resumeRun"]

    await coordinator.run(kill_in_a_turn)
    await coordinator.run(stop_then_lose_the_answer)

    assert resumes() == [True, False]
    assert await api.run("c-run-1", "status pausedBy") == {"status": "PAUSED", "pausedBy": "USER"}


async def test_a_stop_during_the_coordinators_turn_does_not_lose_its_decision(coordinator, api, user):
    stops = []

    async def stop_before_the_decision(exchange):
        if exchange.name == "claimWakes" and not stops:
            wakes = exchange.answer["data"]["claimWakes"]["wakes"]
            if [wake["memberId"] for wake in wakes] == ["coordinator"]:
                stops.append(await user.do("pauseRun", runId="c-run-1"))
        elif exchange.name == "state" and exchange.answer["data"]["run"]["status"] == "PAUSED":
            await user.do("resumeRun", runId="c-run-1")

    assert await coordinator.run(stop_before_the_decision) == (0, BOTH_COMPLETED)
    assert (stops, coordinator.codes(), await interrupted_turns(api)) == ([{"changed": True}], [], [])
    await assert_everything_was_done_once(api)


@pytest.mark.parametrize("after", ["createRun", "updateTask"])
async def test_a_cancelled_run_gets_no_successor(coordinator, api, user, after):
    async def cancel(exchange):
        if exchange.name == after:
            await user.do("cancelRun", runId="c-run-1")

    assert await coordinator.run(cancel) == (1, "c-run-1 CANCELLED\n")
    assert await api.conversation("c", "runs { nodes { view { activeTurns } } }") == {
        "runs": {"nodes": [{"view": {"activeTurns": 0}}]}
    }


async def test_a_refusal_is_reported_and_not_retried(server, user, launch, examples):
    script = examples / "coordinator/coordinator.py"
    process = await launch(user.token, sys.executable, script, "c", "--url", server.url)
    _, errors = await asyncio.wait_for(process.communicate(), 50)
    assert (process.returncode, errors.decode().splitlines()) == (
        1,
        ["FORBIDDEN: A user token cannot do this. It needs the role coordinator or admin."],
    )
