import asyncio
from contextlib import suppress

import pytest

from runroster_client import Client, NewTask, RunrosterError, holding, turns
from support import databases

STOPPED = ("CANCELLED", "Its Run was paused or has ended.")


@pytest.fixture
async def turn(work, roster, run, hanging):
    """A running Turn of `ann`, for the test itself to use."""
    await roster.send_group_message("r1", "Go", to_member_id="ann")
    await work(ann=hanging)
    return await hanging.next_start()


async def test_every_write_is_made_as_the_turn(work, roster, run, ended, api):
    async def coordinator(turn):
        await turn.map_worker_sessions(["cy"])
        await turn.acknowledge_messages([turn.messages[0].message_id])
        (task,) = await turn.create_tasks([NewTask("Plan")])
        await turn.update_task(task.task_id, owner_member_id="cy")
        await turn.send("ann", "Hi")
        first, second = [await turn.request_approval("Plan", text) for text in "12"]
        await turn.cancel_approval(first.approval_id)
        await turn.decide_approval(second.approval_id, "APPROVE")
        await turn.update_run(metadata_patch={"cost": 1})
        assert [each.status async for each in turn.approvals()] == ["CANCELLED", "APPROVED"]
        assert [each.owner_member_id async for each in turn.tasks()] == ["cy"]
        assert (await turn.run()).metadata == {"cost": 1}
        await turn.fail_run("Enough")

    await roster.send_group_message("r1", "Go")
    worker = await work(role="coordinator", coordinator=coordinator)
    assert await ended() == [("COMPLETED", None)]
    events = (await api.run("r1", "events(first: 100) { nodes { kind actor asTurn { turnId } } }"))["events"][
        "nodes"
    ]
    own = [
        event
        for event in events
        if event["actor"] == worker.token_name and event["kind"] != "TURN_STATUS_CHANGED"
    ]
    assert len(own) > 10 and all(event["asTurn"] for event in own)


@pytest.mark.parametrize("method", ["complete_run", "pause_run", "fail_run", "cancel_run"])
async def test_a_coordinator_is_not_interrupted_by_its_own_stop(work, roster, run, ended, method):
    went_on = asyncio.Event()

    async def coordinator(turn):
        await getattr(turn, method)()
        await asyncio.sleep(2.5 * holding.CHECK_SECONDS)
        went_on.set()

    await roster.send_group_message("r1", "Go")
    await work(role="coordinator", coordinator=coordinator)
    await asyncio.wait_for(went_on.wait(), 20)
    assert await ended() == [("COMPLETED", None)]


async def test_completing_a_run_waits_for_a_workers_turn_to_end(work, wire, roster, run, ended):
    async def ann(turn):
        async def was_refused():
            return any(b"RUN_NOT_FINAL" in piece for piece in wire.answers)

        await turn.send("coordinator", "Done")
        await databases.until(was_refused)

    await roster.send_group_message("r1", "Go", to_member_id="ann")
    await work(role="coordinator", ann=ann, coordinator=lambda turn: turn.complete_run("All done"))
    assert await ended(2) == [("COMPLETED", None)] * 2
    assert (await roster.run("r1")).summary == "All done"


async def test_a_coordinator_whose_new_mail_blocks_completion_is_woken_again_with_no_penalty(
    work, roster, run, ended, monkeypatch
):
    monkeypatch.setitem(turns._SECONDS_TO_WAIT_FOR, "UNREAD_MESSAGES", 0)
    monkeypatch.setattr(holding, "NOT_FINAL_SECONDS", 0)
    wakes = []

    async def coordinator(turn):
        wakes.append((turn.attempt, len(turn.messages)))
        await roster.send_group_message("r1", "And another thing", message_id="late")
        await turn.complete_run()

    await roster.send_group_message("r1", "Go")
    await work(role="coordinator", coordinator=coordinator)
    assert [status for status, _ in await ended(2)] == ["CANCELLED", "COMPLETED"]
    assert wakes == [(1, 1), (1, 2)]


async def test_completing_a_run_with_open_tasks_is_the_handlers_failure(work, roster, run, ended):
    await roster.create_tasks("r1", [NewTask("Open")])
    await roster.send_group_message("r1", "Go")
    await work(role="coordinator", coordinator=lambda turn: turn.complete_run())
    ((status, error),) = await ended()
    assert status == "FAILED" and "OPEN_TASKS" in error


async def test_a_subagent_works_as_its_member_and_is_finished_by_how_its_block_ends(turn, roster, ended, api):
    async with turn.spawn("critic", title="Critic") as critic:
        await critic.send("bob", "From below")
        with suppress(ValueError):
            async with critic.spawn() as checker:
                raise ValueError("No")

    assert await ended(2) == [("COMPLETED", None), ("FAILED", "ValueError: No")]
    assert await api.session(checker.session_id, "parent { agentId title parent { memberId } }") == {
        "parent": {"agentId": "critic", "title": "Critic", "parent": {"memberId": "ann"}}
    }
    (wake,) = await roster.claim_wakes(agent_ids=["bob"])
    assert [(each.from_member_id, each.text) for each in wake.messages] == [("ann", "From below")]


async def test_a_subagents_lease_is_renewed(work, roster, run, hanging, sql):
    async def ann(turn):
        async with turn.spawn() as helper:
            await hanging(helper)

    async def is_renewed():
        query = "SELECT lease_expires_at - started_at > interval '3.5 s' FROM agent_org_turns WHERE session_id = $1"
        return await sql.fetchval(query, helper.session_id)

    await roster.send_group_message("r1", "Go", to_member_id="ann")
    await work(ann=ann, lease_seconds=3)
    helper = await hanging.next_start()
    await databases.until(is_renewed)


@pytest.mark.parametrize("way", ["inline", "in a group", "in the background", "after its parent"])
async def test_a_stop_cancels_subagents_and_none_has_failed(work, roster, run, hanging, ended, way):
    background = []

    async def help_out(turn):
        async with turn.spawn() as helper:
            await hanging(helper)

    async def ann(turn):
        if way == "inline":
            with suppress(Exception):
                await help_out(turn)
        elif way == "in a group":
            async with asyncio.TaskGroup() as group:
                group.create_task(help_out(turn))
        else:
            background.append(asyncio.create_task(help_out(turn)))
            await (has_started.wait() if way == "after its parent" else asyncio.Event().wait())

    has_started = asyncio.Event()
    await roster.send_group_message("r1", "Go", to_member_id="ann")
    await work(ann=ann)
    await hanging.next_start()
    has_started.set()
    parents = await ended() if way == "after its parent" else [STOPPED]
    await roster.pause_run("r1")

    assert [status for status, _ in await ended(2)] == [parents[0][0], "CANCELLED"]
    assert hanging.cancelled.qsize() == 1
    await asyncio.gather(*background, return_exceptions=True)


async def test_a_subagent_that_loses_its_turn_raises_in_its_parent(turn, roster, hanging):
    with pytest.raises(RunrosterError, match="TURN_ENDED"):
        async with asyncio.timeout(20), turn.spawn() as helper:
            await roster.finish_turn(helper.session_id, helper.turn_id, "FAILED")
            await asyncio.Event().wait()
    assert hanging.cancelled.empty()


async def test_a_spawn_that_is_cancelled_while_its_turn_opens_leaves_no_turn_running(turn, wire, ended):
    async def spawn():
        async with turn.spawn():
            pytest.fail("It was cancelled before this.")

    async def cancel_before_the_start(piece):
        if b"mapSubagentSession" in piece:
            wire.on_answer, wire.on_request = passes, cancel_and_delay

    async def cancel_and_delay(_):
        wire.on_request = passes
        spawning.cancel()
        await asyncio.sleep(0.2)

    passes, wire.on_answer = wire.on_answer, cancel_before_the_start
    spawning = asyncio.create_task(spawn())
    assert [status for status, _ in await ended()] == ["CANCELLED"]
    await asyncio.wait([spawning])


async def test_a_spawn_that_meets_a_stop_first_is_no_failure(work, roster, run, ended, monkeypatch):
    async def ann(turn):
        await roster.pause_run("r1")
        async with turn.spawn():
            pass

    monkeypatch.setattr(holding, "CHECK_SECONDS", 60)
    await roster.send_group_message("r1", "Go", to_member_id="ann")
    await work(ann=ann)
    ((status, error),) = await ended()
    assert status == "CANCELLED" and "RUN_NOT_RUNNING" in error


async def test_a_sandboxs_token_writes_only_as_the_turn_and_dies_with_it(turn, server, roster):
    await roster.create_conversation("other")
    async with (
        Client(server.url, await turn.token()) as sandbox,
        Client(server.url, await turn.token(read_only=True)) as reader,
    ):

        async def outcome(client, from_member_id):
            try:
                return (
                    await client.send_message("r1", "Hi", from_member_id=from_member_id, to_member_id="bob")
                    and "sent"
                )
            except RunrosterError as refusal:
                return refusal.code

        assert [
            await outcome(sandbox, "ann"),
            await outcome(sandbox, "bob"),
            await outcome(reader, "ann"),
        ] == ["sent", "FORBIDDEN", "FORBIDDEN"]
        assert ((await reader.run("r1")).number, await sandbox.conversation("other")) == (1, None)
        await roster.finish_turn(turn.session_id, turn.turn_id, "FAILED")
        assert await outcome(sandbox, "ann") == "TURN_ENDED"


async def test_the_coordinator_and_its_subagents_can_give_tokens_too(work, server, roster, run, hanging):
    await roster.send_group_message("r1", "Go")
    await work(role="coordinator", coordinator=hanging)
    turn = await hanging.next_start()
    async with turn.spawn() as helper:
        for each in (turn, helper):
            async with Client(server.url, await each.token()) as sandbox:
                assert await sandbox.execute("{ viewer { turn { turnId } } }") == {
                    "viewer": {"turn": {"turnId": each.turn_id}}
                }
