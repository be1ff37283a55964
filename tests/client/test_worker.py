import asyncio
import signal
import sys
from urllib.parse import urlsplit

import pytest

from runroster.db.access import tokens
from runroster_client import Client, NewWorker, RetryLater, RunrosterError, Worker, holding
from runroster_client import worker as worker_module
from runroster_client.holding import Holder
from support import databases

STOPPED = ("CANCELLED", "Its Run was paused or has ended.")
SHUT_DOWN = ("CANCELLED", "Its worker shut down.")


@pytest.fixture
async def mail(roster, run):
    await roster.send_group_message("r1", "Go", to_member_id="ann")


async def crowd(roster, count):
    """So many members of the agent `many`, each with mail."""
    members = [NewWorker(f"m{number}", agent_id="many") for number in range(count)]
    await roster.map_worker_sessions("r1", members)
    await asyncio.gather(
        *(roster.send_group_message("r1", "Go", to_member_id=each.member_id) for each in members)
    )


async def test_each_wake_goes_to_its_agents_handler_and_other_agents_are_left(work, roster, mail, ended, api):
    seen = []

    async def ann(turn):
        seen.append((turn.member_id, turn.attempt, [(each.sender, each.text) for each in turn.messages]))
        await turn.send("bob", "Over to you")

    async def bob(turn):
        seen.append(
            (turn.member_id, turn.attempt, [(each.from_member_id, each.text) for each in turn.messages])
        )

    await roster.map_worker_sessions("r1", ["cy"])
    await roster.send_group_message("r1", "Not yours", to_member_id="cy")
    await work(ann=ann, bob=bob)

    assert await ended(2) == [("COMPLETED", None)] * 2
    assert seen == [("ann", 1, [("USER", "Go")]), ("bob", 1, [("ann", "Over to you")])]
    assert await api.run("r1", "view { unreadMessages activeTurns }") == {
        "view": {"unreadMessages": 1, "activeTurns": 0}
    }


async def test_it_runs_no_more_handlers_than_its_concurrency(work, roster, run, ended):
    running, counts = set(), []

    async def many(turn):
        running.add(turn)
        counts.append(len(running))
        await turn.run()
        running.remove(turn)

    await crowd(roster, 12)
    await work(many=many, concurrency=3)
    assert await ended(12) == [("COMPLETED", None)] * 12
    assert max(counts) == 3


async def test_it_claims_while_it_finishes_but_holds_at_most_twice_its_concurrency(
    monkeypatch, work, roster, run, ended
):
    finish, may_finish, finishing = Holder.finish, asyncio.Event(), asyncio.Queue()

    async def held_up(holder, hold):
        finishing.put_nowait(hold)
        await may_finish.wait()
        await finish(holder, hold)

    monkeypatch.setattr(Holder, "finish", held_up)
    await crowd(roster, 12)
    await work(many=lambda _: asyncio.sleep(0), concurrency=3)
    for _ in range(6):
        await asyncio.wait_for(finishing.get(), 20)
    await asyncio.sleep(0.3)
    assert finishing.empty()
    may_finish.set()
    assert await ended(12) == [("COMPLETED", None)] * 12


async def awaits_something_cancelled(_):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


async def raises(error):
    raise error


async def raises_in_a_group(_):
    async with asyncio.TaskGroup() as group:
        group.create_task(raises(KeyError("inner")))


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda _: raises(ValueError("No")), "ValueError: No"),
        (lambda _: raises(TimeoutError("Slow")), "TimeoutError: Slow"),
        (lambda _: raises(ValueError("x" * 300_000)), "ValueError: " + "x" * 1988),
        (raises_in_a_group, "KeyError: 'inner'"),
        (awaits_something_cancelled, "CancelledError: "),
    ],
    ids=["plain", "its own time-out", "long", "group", "cancelled future"],
)
async def test_a_handler_that_raises_fails_its_turn(work, mail, ended, mailbox, caplog, handler, error):
    worker = await work(ann=handler)
    assert await ended() == [("FAILED", error)]
    failures, wait = await mailbox()
    assert (failures, wait > 30, worker.task.done()) == (1, True, False)
    assert [
        record.exc_info is not None for record in caplog.records if "failed on attempt 1" in record.message
    ] == [True]


async def test_retry_later_sets_the_next_wake_and_counts_no_failure(work, mail, ended, mailbox):
    await work(ann=lambda _: raises(RetryLater(999.5)))
    assert [status for status, _ in await ended()] == ["CANCELLED"]
    failures, wait = await mailbox()
    assert failures == 0 and 900 < wait <= 1000


@pytest.mark.parametrize(
    ("value", "stored"),
    [(3, '{"cost":3}'), (object(), "{}"), ("x" * 300_000, "{}")],
    ids=["good", "no JSON", "large"],
)
async def test_a_turns_metadata_is_stored_and_cannot_keep_it_from_finishing(
    work, mail, ended, sql, value, stored
):
    async def ann(turn):
        turn.metadata["cost"] = value

    await work(ann=ann)
    assert await ended() == [("COMPLETED", None)]
    assert await sql.fetchval("SELECT metadata FROM agent_org_turns") == stored


async def test_lost_answers_run_the_handler_once(work, wire, mail, ended, sql):
    runs = []

    async def ann(turn):
        runs.append(await turn.send("bob", "Once"))

    not_yet_lost = wire.lose_first_answers_to("claimWakes", "sendMessage", "finishTurn")
    worker = await work(ann=ann)
    assert await ended() == [("COMPLETED", None)]
    await worker.stop(grace_seconds=20)
    assert [
        row[0] for row in await sql.fetch("SELECT message_id FROM agent_org_messages WHERE text = 'Once'")
    ] == runs
    assert (len(runs), not_yet_lost) == (1, set())


async def test_a_stop_cancels_the_handler_and_a_resume_brings_the_same_mail(
    work, roster, mail, hanging, ended
):
    await work(ann=hanging)
    first = await hanging.next_start()
    await roster.pause_run("r1")
    assert (await hanging.next_cancel(), await ended()) == (first, [STOPPED])

    await roster.resume_run("r1")
    second = await hanging.next_start()
    assert (second.attempt, second.messages) == (1, first.messages)
    await roster.cancel_run("r1")
    assert await ended(2) == [STOPPED] * 2


async def test_a_stop_is_seen_by_the_next_check_which_is_one_request_for_many_turns(
    work, wire, roster, run, hanging, ended, monkeypatch
):
    assert holding.CHECK_SECONDS <= 0.5
    monkeypatch.setattr(holding, "SESSIONS_PER_CHECK", 20)
    monkeypatch.setattr(holding, "CHECK_TIMEOUT_SECONDS", 20)
    await crowd(roster, 40)
    await work(many=hanging, concurrency=40)
    for _ in range(40):
        await hanging.next_start()
    await roster.pause_run("r1")
    checks_before = wire.posts("activeTurns")

    assert await ended(40) == [STOPPED] * 40
    # One of a check's two requests may have been under way.
    assert wire.posts("activeTurns") - checks_before <= 4
    assert wire.posts("heartbeatTurn") == 0


async def test_a_stop_leaves_other_runs_alone_and_lets_the_handler_clean_up(
    work, roster, mail, hanging, ended
):
    async def ann(turn):
        try:
            await hanging(turn)
        finally:
            await asyncio.sleep(2.5 * holding.CHECK_SECONDS)
            await turn.send("bob", "Saved my place")

    await roster.create_conversation("d")
    await roster.create_run("d", run_id="other", workers=["ann", "bob"])
    await roster.send_group_message("other", "Go", to_member_id="ann")
    await work(ann=ann)
    await hanging.next_start(), await hanging.next_start()
    await roster.pause_run("r1")

    assert await ended() == [STOPPED]
    assert ((await hanging.next_cancel()).run_id, hanging.cancelled.empty()) == ("r1", True)
    answer = await roster.execute('{ run(runId: "r1") { messages(toMemberId: "bob") { nodes { text } } } }')
    assert answer["run"]["messages"]["nodes"] == [{"text": "Saved my place"}]


async def test_a_coordinators_recovery_stops_no_worker(work, roster, mail, hanging):
    await work(ann=hanging)
    await hanging.next_start()
    await roster.recover_conversation("c")
    await asyncio.sleep(3 * holding.CHECK_SECONDS)
    assert hanging.cancelled.empty()


async def test_heartbeats_renew_the_lease(work, mail, hanging, sql):
    async def renewed_for():
        return await sql.fetchval(
            "SELECT lease_expires_at - started_at > interval '4.5 s' FROM agent_org_turns"
        )

    await work(ann=hanging, lease_seconds=3)
    await hanging.next_start()
    await databases.until(renewed_for)
    assert hanging.cancelled.empty()


@pytest.mark.parametrize("loss", ["lease", "respawn", "deletion"])
async def test_a_turn_that_is_lost_has_its_handler_cancelled_and_can_write_no_more(
    work, roster, mail, hanging, sql, loss
):
    worker = await work(ann=hanging)
    turn = await hanging.next_start()
    if loss == "lease":
        await databases.pass_time(sql, 61)
    elif loss == "respawn":
        await roster.map_worker_sessions(
            "r1", [NewWorker("ann", "other", replaces_session_id=turn.session_id)]
        )
    else:
        await roster.delete_conversation("c", cancel_live_run=True)

    assert await hanging.next_cancel() is turn
    with pytest.raises(RunrosterError, match="NOT_FOUND" if loss == "deletion" else "TURN_ENDED"):
        await turn.send("bob", "Late")
    assert not worker.task.done()


@pytest.mark.parametrize("way", ["stop", "cancel", "close the client"])
async def test_shutting_down_hands_the_wakes_back_with_no_penalty(work, mail, hanging, ended, mailbox, way):
    worker = await work(ann=hanging, concurrency=1)
    await hanging.next_start()
    if way == "cancel":
        worker.task.cancel()
    else:
        await (worker.stop() if way == "stop" else worker.client.close())
    await asyncio.wait([worker.task], timeout=20)

    assert worker.task.cancelled() if way == "cancel" else worker.task.result() is None
    assert (hanging.cancelled.qsize(), await ended(), await mailbox()) == (1, [SHUT_DOWN], (0, 0))


async def test_a_wake_whose_answer_was_on_its_way_at_shutdown_is_handed_back(
    work, wire, mail, hanging, ended, mailbox
):
    on_its_way = asyncio.Event()

    async def hold_the_first(_):
        if not on_its_way.is_set():
            on_its_way.set()
            await asyncio.Event().wait()

    wire.on_answer = hold_the_first
    worker = await work(ann=hanging)
    await on_its_way.wait()
    await worker.stop()
    assert (hanging.started.empty(), await ended(), await mailbox()) == (True, [SHUT_DOWN], (0, 0))


async def test_shutting_down_claims_nothing_new(work, wire, roster, mail, hanging, ended, sql):
    worker = await work(ann=hanging, bob=hanging)
    await hanging.next_start()

    async def is_waiting():
        return wire.posts("claimWakes") == 2

    async def delay_claims(piece):
        await asyncio.sleep(0.3 if b"claimWakes" in piece else 0)

    await databases.until(is_waiting)
    wire.on_request = delay_claims
    await worker.stop()
    assert await ended() == [SHUT_DOWN]
    assert await sql.fetchval("SELECT count(*) FROM agent_org_turns") == 1


async def test_grace_lets_a_handler_finish_and_claims_no_more(work, roster, mail, ended, sql):
    started, may_end = asyncio.Event(), asyncio.Event()

    async def ann(_):
        started.set()
        await may_end.wait()

    worker = await work(ann=ann, bob=ann, concurrency=1)
    await started.wait()
    stopping = asyncio.create_task(worker.stop(grace_seconds=20))
    await roster.send_group_message("r1", "Too late", to_member_id="bob")
    may_end.set()
    await stopping
    assert await ended() == [("COMPLETED", None)]


async def test_a_handler_that_ignores_its_cancellation_does_not_keep_its_wake(
    work, mail, hanging, ended, monkeypatch
):
    async def stubborn(turn):
        try:
            await hanging(turn)
        except asyncio.CancelledError:
            await asyncio.Event().wait()

    monkeypatch.setattr(worker_module, "CLEAN_UP_SECONDS", 0.1)
    worker = await work(ann=stubborn, concurrency=1)
    await hanging.next_start()
    await worker.stop()
    assert await ended() == [SHUT_DOWN]


async def test_a_shutdown_during_an_outage_ends(work, wire, mail, hanging, monkeypatch, caplog):
    monkeypatch.setattr(worker_module, "CLEAN_UP_SECONDS", 0.1)
    monkeypatch.setattr(worker_module, "HAND_BACK_SECONDS", 0.1)
    worker = await work(ann=hanging)
    await hanging.next_start()
    wire.page_for = lambda _: (502, b"")
    wire.cut()
    await asyncio.wait_for(worker.stop(), 20)
    assert "1 Turns could not be handed back" in caplog.text


PROGRAM = """
import asyncio, sys
from runroster_client import Client, Worker

async def main():
    async with Client(*sys.argv[1:]) as roster:
        workers = [Worker(roster), Worker(roster)]
        for worker, agent_id in zip(workers, ["ann", "bob"]):
            @worker.agent(agent_id)
            async def hang(turn):
                async with turn.spawn():
                    print("started", flush=True)
                    await asyncio.Event().wait()
        await asyncio.gather(*(worker.run() for worker in workers))

try:
    asyncio.run(main())
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_hands_back_the_wakes_of_every_worker_in_the_process(
    server, roster, mail, ended, mailbox, number
):
    await roster.send_group_message("r1", "Go", to_member_id="bob")
    token, pipe = (await server.client("worker")).token, asyncio.subprocess.PIPE
    command = sys.executable, "-W", "error", "-c", PROGRAM, server.url, token
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
    try:
        async with asyncio.timeout(60):
            await process.stdout.readexactly(2 * len("started\n"))
            process.send_signal(number)
            assert (await process.communicate(), process.returncode) == ((b"", b""), 0)
    finally:
        if process.returncode is None:
            process.kill()
    assert {status for status, _ in await ended(4)} == {"CANCELLED"}
    assert [await mailbox(member) for member in ("ann", "bob")] == [(0, 0)] * 2


async def test_a_programs_own_sigterm_handler_is_left_alone(work, hanging):
    def own(*_):
        pass

    before = signal.signal(signal.SIGTERM, own)
    try:
        worker = await work(ann=hanging)
        assert signal.getsignal(signal.SIGTERM) is own
        await worker.stop()
        assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)


async def test_a_turn_outlives_a_server_that_is_killed_for_longer_than_the_lease(runroster, sql):
    started, may_write = asyncio.Event(), asyncio.Event()
    with runroster.serving() as first:
        async with Client(first.url, first.token) as roster:
            await roster.create_conversation("c")
            await roster.create_run("c", run_id="r1", workers=["ann"])
            worker = Worker(roster.retrying_for(0), lease_seconds=5)

            @worker.agent("ann")
            async def ann(turn):
                started.set()
                await may_write.wait()
                await turn.send("coordinator", turn.messages[0].text)

            async def completed():
                return await sql.fetchval(
                    "SELECT count(*) = 2 FROM agent_org_turns WHERE status = 'COMPLETED'"
                )

            running = asyncio.create_task(worker.run())
            await roster.send_group_message("r1", "Before", to_member_id="ann")
            await started.wait()
            first.process.kill()
            await databases.pass_time(sql, 60)
            may_write.set()
            restarting = runroster.serving("--port", str(urlsplit(first.url).port))
            await asyncio.to_thread(restarting.__enter__)
            try:
                await roster.send_group_message("r1", "After", to_member_id="ann")
                await databases.until(completed)
                await worker.stop()
                await running
            finally:
                restarting.__exit__(None, None, None)
    replies = await sql.fetch(
        "SELECT text FROM agent_org_messages WHERE from_member_id = 'ann' ORDER BY position"
    )
    assert [row[0] for row in replies] == ["Before", "After"]


async def test_a_token_that_is_refused_ends_the_worker_with_the_cause(work, server, mail, hanging):
    with pytest.raises(RunrosterError, match="FORBIDDEN"):
        await (await work(role="reader", ann=hanging)).task

    worker = await work(ann=hanging, concurrency=1)
    await hanging.next_start()
    await tokens.revoke(server.database, worker.token_name)
    with pytest.raises(RunrosterError, match="UNAUTHENTICATED"):
        await asyncio.wait_for(worker.task, 20)
    assert hanging.cancelled.qsize() == 1


async def test_a_worker_that_is_set_up_wrongly_says_so_at_once(roster, hanging):
    worker = Worker(roster)
    with pytest.raises(RuntimeError, match="Register a handler"):
        await worker.run()
    with pytest.raises(TypeError, match="Name the agent"):
        worker.agent(hanging)
    worker.agent("ann")(hanging)
    with pytest.raises(ValueError, match="has a handler already"):
        worker.agent("ann")(hanging)
    with pytest.raises(ValueError, match="at least 1"):
        Worker(roster, concurrency=0)
