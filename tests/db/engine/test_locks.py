"""Races on real connections, through two replicas, have one winner and lose no write."""

import asyncio

import pytest

from runroster.db.control import recovery
from support import databases, lineups, teams
from support.teams import QUIET, mail_of, message, request, task, turn_of

CHANGED = {"changed": True}
both_orders = pytest.mark.parametrize("order", [1, -1], ids=["in order", "reversed"])


@pytest.fixture
async def rival(team, replica):
    return team.through(await replica.client("admin"))


@pytest.fixture
def race(database_url, sql):
    async def run(*calls, order=1, **options):
        return (await lineups.race(database_url, sql, *calls[::order], **options))[::order]

    return run


@both_orders
async def test_message_against_completion(team, rival, race, order):
    outcomes = await race(
        team.do("sendGroupMessage", messageId="m", text="Wait"), rival.do("completeRun"), order=order
    )
    assert (outcomes, await team.get("status"), await team.unread()) == {
        1: ([CHANGED, "RUN_NOT_FINAL"], "RUNNING", [("coordinator", "m")]),
        -1: (["RUN_TERMINAL", CHANGED], "COMPLETED", []),
    }[order]


@both_orders
async def test_two_deciders(team, rival, race, order):
    await team.plan(task("a"))
    await team.ask("p", taskId="a")
    await team.read_all()
    outcomes = await race(
        team.do("decideApproval", approvalId="p", decision="APPROVE"),
        rival.do("decideApproval", approvalId="p", decision="REQUEST_CHANGES", feedback="No"),
        order=order,
    )
    assert outcomes[::order] == [CHANGED, "APPROVAL_NOT_PENDING"]
    assert (await team.statuses("approval"), await team.statuses("task")) == {
        1: ({"p": "APPROVED"}, {"a": "COMPLETED"}),
        -1: ({"p": "CHANGES_REQUESTED"}, {"a": "PENDING"}),
    }[order]
    assert await team.unread() == [("ann", "APPROVAL_DECIDED")]


@both_orders
async def test_new_mail_against_the_end_of_a_wake(team, rival, race, order):
    await team.send("old")
    (wake,) = await team.claim()
    assert await race(team.finish(turn_of(wake)), rival.send("new"), order=order) == [CHANGED, CHANGED]
    assert [mail_of(wake) for wake in await team.claim()] == [["new"]]


async def test_two_last_blockers_closing_at_once_message_the_owner_once(team, rival, race):
    await team.plan(task("a"), task("b"), task("c", "ann", ["a", "b"]))
    await race(team.move("a", "COMPLETED"), rival.move("b", "COMPLETED"))
    assert await team.unread() == [("ann", "TASK_READY")]


async def test_retry_that_overtakes_its_original_writes_once(team, rival, race):
    assert await race(team.send("m"), rival.send("m")) == [CHANGED, {"changed": False}]
    first, second = await race(team.claim(claimId="k"), rival.claim(claimId="k"), rows="agent_org_sessions")
    assert first == second
    assert [mail_of(wake) for wake in first] == [["m"]]


async def test_many_claimers_deliver_each_message_once(api, sql, team, rival):
    crews = [team, *[await teams.create(api, sql, f"run-{name}", name) for name in "def"]]
    mail = [
        (crew, f"{crew.run_id}-{to}-{n}", to) for n in range(4) for crew in crews for to in ("ann", "bob")
    ]
    delivered = []

    async def send():
        for crew, message_id, to in mail:
            await crew.send(message_id, to)

    async def serve(claimer):
        async def all_delivered():
            for wake in await claimer.claim(limit=2):
                delivered.extend(mail_of(wake))
                await claimer.finish(turn_of(wake))
            return len(delivered) >= len(mail)

        await databases.until(all_delivered, patience=60)

    await asyncio.gather(send(), *map(serve, [team, rival] * 4))
    assert sorted(delivered) == sorted(message_id for _, message_id, _ in mail)
    assert [await crew.view() for crew in crews] == [QUIET] * 4


async def test_claim_skips_a_locked_conversation(database_url, api, sql, team):
    other = await teams.create(api, sql, "other", "d")
    await team.send("locked")
    await other.send("free")
    async with lineups.holding(database_url):
        assert [mail_of(wake) for wake in await team.claim(limit=1)] == [["free"]]
    assert [mail_of(wake) for wake in await team.claim()] == [["locked"]]


async def test_claim_before_a_pause_keeps_its_turn(team, rival, race):
    await team.send("m")
    # The claim holds the Conversation while its new Turn waits for the Session's row.
    (wake,), paused = await race(team.claim(), rival.do("pauseRun"), rows="agent_org_sessions")
    assert (paused, await team.statuses("turn")) == (CHANGED, {turn_of(wake)["turnId"]: "RUNNING"})


async def test_pause_before_a_claim_leaves_it_nothing(database_url, sql, team, rival):
    await team.send("m")
    async with lineups.holding(database_url, "agent_org_runs"):
        pause = asyncio.create_task(rival.do("pauseRun"))
        await lineups.until_waiting(sql, 1)
        assert await team.claim() == []
    assert (await pause, await team.claim()) == (CHANGED, [])
    await team.do("resumeRun")
    assert await team.woken() == [("ann", 1)]


@both_orders
@pytest.mark.parametrize("name", ["finishTurn", "heartbeatTurn"])
async def test_lapsing_lease_against_its_holder(
    patient_watchdog, database_url, server, team, race, name, order
):
    await team.send("m")
    (wake,) = await team.claim()
    input = turn_of(wake) | ({"outcome": "COMPLETED"} if name == "finishTurn" else {})
    lapse = databases.execute(
        database_url, "UPDATE agent_org_turns SET lease_expires_at = now() - interval '1 minute'"
    )
    # The server's own watchdog is the rival: it queues for the lock once the lease is well overdue.
    outcome, _ = await race(team.api.do(name, **input), lapse, order=order)
    await recovery.fail_lapsed(server.database)
    (status,) = (await team.statuses("turn")).values()
    assert (outcome, status, await team.unread()) == {
        ("finishTurn", 1): (CHANGED, "COMPLETED", []),
        ("heartbeatTurn", 1): (CHANGED, "RUNNING", [("ann", "m")]),
    }.get((name, order), ("TURN_ENDED", "FAILED", [("ann", "m")]))


WRITES = {
    "sendGroupMessage": {"messageId": "new", "text": "Hi"},
    "sendMessage": message("new"),
    "acknowledgeMessages": {"messageIds": ["m"]},
    "createTasks": {"tasks": [task("b", "bob")]},
    "updateTask": {"taskId": "a", "status": "COMPLETED"},
    "requestApproval": request("new"),
    "decideApproval": {"approvalId": "p", "decision": "APPROVE"},
    "cancelApproval": {"approvalId": "p"},
    "pauseRun": {"requestId": "q"},
    "finishTurn": {"outcome": "FAILED"},
    "heartbeatTurn": {},
    "recoverConversation": {},
}


@both_orders
async def test_deleting_a_conversation_against_any_write(sql, team, rival, race, order):
    await team.do("cancelRun")
    untouched = await databases.snapshot(sql)
    for name, input in WRITES.items():
        doomed = await teams.create(team.api, sql, f"run-{name}", name)
        await doomed.send("m")
        await doomed.plan(task("a"))
        await doomed.ask("p")
        turn = await doomed.start("ann", leaseSeconds=300)
        targets = {"finishTurn": turn, "heartbeatTurn": turn, "recoverConversation": {"conversationId": name}}
        outcomes = await race(
            team.api.do(name, **targets.get(name, {"runId": doomed.run_id}), **input),
            rival.api.do("deleteConversation", conversationId=name, cancelLiveRun=True),
            order=order,
            rows=f"agent_org_conversations WHERE conversation_id = '{name}'",
        )
        assert outcomes == [CHANGED if order == 1 else "NOT_FOUND", CHANGED], name
        assert await team.claim() == []

    await databases.until(lambda: sql.fetchval("SELECT count(*) = 0 FROM agent_org_deletions"))
    assert await databases.snapshot(sql) | {"agent_org_retired_ids": []} == untouched


@both_orders
async def test_deleting_a_run_against_the_end_of_its_last_turn(team, rival, race, order):
    await team.send("m")
    (wake,) = await team.claim()
    await team.do("cancelRun")
    outcomes = await race(team.finish(turn_of(wake)), rival.do("deleteRun"), order=order)
    assert outcomes == [CHANGED, CHANGED if order == 1 else "TURN_IN_PROGRESS"]
