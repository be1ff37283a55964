import asyncio
import itertools
import pickle
from datetime import UTC, datetime, timedelta

import pytest

from runroster_client import Client, NewTask, NewWorker, RunrosterError, client, documents


async def every(rows):
    return [row async for row in rows]


async def test_every_write_is_applied_once_when_its_first_answer_is_lost(wired, wire, sql):
    names = {value.name for value in vars(documents).values() if isinstance(value, documents.Mutation)}
    not_yet_lost = wire.lose_first_answers_to(*names)

    chat = (await wired.create_conversation(title="Old", labels=["a"])).conversation_id
    assert (await wired.update_conversation(chat, metadata_patch={"n": 1})).title == "Old"
    run_id = (await wired.create_run(chat, starting=True, workers=["ann"])).run_id
    (bob,) = await wired.map_worker_sessions(run_id, [NewWorker("bob", agent_id="builder")])
    assert (await wired.start_run(run_id)).status == "RUNNING"
    assert (await wired.pause_run(run_id)).paused_by == "USER"
    assert (await wired.resume_run(run_id, if_paused_by="USER")).status == "RUNNING"
    assert (await wired.recover_conversation(chat)).live_run_id == run_id
    hello = await wired.send_group_message(run_id, "Hello")
    await wired.acknowledge_messages(run_id, [hello])
    await wired.send_message(run_id, "Build", from_member_id="ann", to_member_id="bob")
    (wake,) = await wired.claim_wakes(agent_ids=["builder"])
    assert (wake.session_id, [(each.from_member_id, each.text) for each in wake.messages]) == (
        bob,
        [("ann", "Build")],
    )
    assert (await wired.heartbeat_turn(bob, wake.turn_id)).lease_expires_at > datetime.now(UTC)
    as_bob = wired.as_turn(bob, wake.turn_id)
    helper = await as_bob.map_subagent_session(run_id, parent_session_id=bob)
    assert (await as_bob.queue_turn(run_id, helper)).status == "QUEUED"
    assert (await wired.start_turn(run_id, chat)).status == "RUNNING"
    (task,) = await as_bob.create_tasks(run_id, [NewTask("Build")])
    assert (await as_bob.update_task(run_id, task.task_id, owner_member_id="bob")).owner_member_id == "bob"
    first, second = [await as_bob.request_approval(run_id, "Plan", text, member_id="bob") for text in "12"]
    assert (await as_bob.cancel_approval(run_id, first.approval_id)).status == "CANCELLED"
    assert (await wired.decide_approval(run_id, second.approval_id, "APPROVE")).status == "APPROVED"
    await wired.revoke_token((await wired.create_token("READER", conversation_id=chat)).token_id)
    await wired.finish_turn(bob, wake.turn_id, "COMPLETED")
    assert (await wired.update_run(run_id, metadata_patch={"cost": 2})).metadata == {"cost": 2}
    assert (await wired.fail_run(run_id, "No")).end_reason == "No"
    for end, status in [
        (wired.cancel_run, "CANCELLED"),
        (wired.abandon_run, "ABANDONED"),
        (wired.complete_run, "COMPLETED"),
    ]:
        last = await end((await wired.create_run(chat)).run_id)
        assert last.status == status

    counts = {"conversations": 1, "runs": 4, "sessions": 4, "turns": 3, "tasks": 1, "approvals": 2}
    assert {
        table: await sql.fetchval(f"SELECT count(*) FROM agent_org_{table}") for table in counts
    } == counts
    assert await sql.fetchval("SELECT count(*) FROM agent_org_messages WHERE sender <> 'SYSTEM'") == 2
    await wired.delete_run(last.run_id)
    await wired.delete_conversation(chat)
    assert (await wired.conversation(chat), not_yet_lost) == (None, set())


async def test_a_retried_resume_does_not_undo_a_stop_that_came_in_between(wired, wire, roster, run):
    async def stop_and_lose(_):
        wire.lose_first_answers_to()
        return await roster.pause_run("r1")

    await roster.pause_run("r1")
    wire.on_answer = stop_and_lose
    assert (await wired.resume_run("r1")).status == "PAUSED"


@pytest.mark.parametrize("key", ["run_id", "originating_message_id"])
async def test_creating_a_run_again_after_a_restart_is_a_replay(roster, key):
    await roster.create_conversation("c")
    first, again = [await roster.create_run("c", workers=["ann"], **{key: "one"}) for _ in range(2)]
    assert first == again


async def test_a_respawn_and_the_next_run_get_sessions_of_their_own(roster, run):
    (old,) = await roster.map_worker_sessions("r1", ["cy"])
    (new,) = await roster.map_worker_sessions("r1", [NewWorker("cy", replaces_session_id=old)])
    await roster.cancel_run("r1")
    second = await roster.create_run("c", continued_from_run_id="r1")
    (later,) = await roster.map_worker_sessions(second.run_id, ["cy"])

    assert [(await roster.owner(session)).number for session in (old, new, later, "c")] == [1, 1, 2, 2]
    assert (second.conversation_id, second.continued_from_run_id) == ("c", "r1")
    assert (await roster.owner("c", selected_run_id="r1")).status == "CANCELLED"
    await roster.cancel_run(second.run_id)
    assert (await roster.owner("c"), await roster.owner("nobody"), await roster.run("none")) == (
        None,
        None,
        None,
    )


async def test_a_refusal_is_one_exception_with_its_code_and_facts_and_is_not_retried(wired, wire, run):
    with pytest.raises(RunrosterError, match=r"^LIVE_RUN_EXISTS: Run 'r1' is still live") as caught:
        await wired.create_run("c")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.code, error.facts) == ("LIVE_RUN_EXISTS", {"liveRunId": "r1"})
    assert wire.posts() == 1


async def test_none_clears_a_field_and_leaving_it_out_keeps_it(roster, run):
    await roster.create_tasks("r1", [NewTask("Write", "t", owner_member_id="ann")])
    kept = await roster.update_task("r1", "t", output="Draft")
    cleared = await roster.update_task("r1", "t", owner_member_id=None)
    assert [(task.owner_member_id, task.output) for task in (kept, cleared)] == [
        ("ann", "Draft"),
        (None, "Draft"),
    ]
    titles = [await roster.update_conversation("c", title=title) for title in ("New", None)]
    assert [each.title for each in titles] == ["New", None]


async def test_text_and_metadata_come_back_as_sent(roster, run):
    text, metadata = '"} 日本語 🎉\n\\', {"snake_case": None, "big": 2**70, "notice": "TASK_READY"}
    await roster.send_group_message("r1", text, metadata=metadata)
    ((message,),) = [wake.messages for wake in await roster.claim_wakes()]
    assert (message.text, message.metadata, message.notice) == (text, metadata, None)


async def test_lists_page_by_themselves(roster, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    for name in ("c", "d"):
        await roster.create_conversation(name, tenant=f"tenant-{name}")
    for _ in range(4):
        await roster.cancel_run((await roster.create_run("c")).run_id)
    await roster.create_run("c", run_id="live", workers=["ann"])
    await roster.create_run("d", run_id="other")
    await roster.create_tasks(
        "live", [NewTask(str(number), owner_member_id="ann" if number else None) for number in range(5)]
    )
    for title in "abc":
        await roster.request_approval("live", title, "", member_id="ann")

    assert [run.number for run in await every(roster.runs("c"))] == [5, 4, 3, 2, 1]
    assert [run.number for run in await every(roster.runs("c", status=["CANCELLED"]))] == [4, 3, 2, 1]
    assert [run.run_id for run in await every(roster.runs(status=["RUNNING"]))] == ["other", "live"]
    recent = roster.runs(tenant="tenant-c", order_by="ENDED", since=datetime.now(UTC) - timedelta(hours=1))
    assert [run.number for run in await every(recent)] == [4, 3, 2, 1]
    assert [task.subject for task in await every(roster.tasks("live", owner_member_id="ann"))] == list("1234")
    assert [each.title for each in await every(roster.approvals("live", status="PENDING"))] == list("abc")
    with pytest.raises(RunrosterError, match=r"NOT_FOUND.*'nobody'"):
        await every(roster.runs("nobody"))


async def test_a_page_that_is_too_large_for_one_answer_is_read_in_parts(roster, run):
    for _ in range(6):
        await roster.create_tasks("r1", [NewTask("Long", description="x" * 200_000)] * 15)
    assert len({task.task_id for task in await every(roster.tasks("r1"))}) == 90


async def test_execute_repeats_a_mutation_only_when_told_that_it_may(wired, wire, run):
    document = 'mutation { pauseRun(input: {runId: "r1"}) { changed } }'
    wire.lose_first_answers_to("pauseRun", "run")
    with pytest.raises(RunrosterError, match="UNAVAILABLE"):
        await wired.execute(document)
    query = "query($id: String!) { run(runId: $id) { status } }"
    assert await wired.execute(query, {"id": "r1"}) == {"run": {"status": "PAUSED"}}
    wire.lose_first_answers_to("pauseRun")
    assert await wired.execute(document, retry=True) == {"pauseRun": {"changed": False}}


async def test_execute_keeps_what_was_answered_beside_a_refusal(roster, run):
    with pytest.raises(RunrosterError, match="NOT_FOUND") as caught:
        await roster.execute(
            'mutation { a: pauseRun(input: {runId: "r1"}) { changed } b: pauseRun(input: {runId: "x"}) { changed } }'
        )
    assert caught.value.data == {"a": {"changed": True}, "b": None}


async def test_a_token_does_not_show_its_secret(server, roster, run):
    token = await roster.create_token("USER", conversation_id="c", name="Ada")
    async with Client(server.url, token.secret) as person:
        assert await person.execute("{ viewer { name } }") == {"viewer": {"name": "Ada"}}
        assert token.secret not in f"{token} {person!r}"


async def test_events_come_once_and_in_order_through_lost_connections(wired, wire, roster, run):
    async def lose_some(piece):
        return b'"next"' in piece and next(is_lost)

    async def write():
        for number in range(20):
            await roster.send_group_message("r1", str(number))

    wire.on_answer, is_lost = lose_some, itertools.cycle([True, False, False])
    writing, seen = asyncio.create_task(write()), []
    async with asyncio.timeout(30):
        async for event in wired.events("c", after_sequence=0):
            seen.append(event)
            if len(seen) % 7 == 0:
                wire.cut()
            if sum(each.kind == "MESSAGE_SENT" for each in seen) == 20:
                await writing
                await roster.delete_conversation("c", cancel_live_run=True)
                wire.cut()

    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    assert (seen[0].kind, seen[0].run_id, seen[-1].run_id) == ("CONVERSATION_CREATED", None, "r1")
    assert sum(piece.startswith(b"GET") for piece in wire.requests) > 2


async def test_events_from_now_miss_nothing_if_the_first_connection_fails(wired, wire, roster, run):
    async def write_and_cut(piece):
        if piece.startswith(b"GET") and (await roster.run("r1")).status == "RUNNING":
            return await roster.pause_run("r1")
        return False

    wire.on_request = write_and_cut
    events = wired.events("c")
    assert (await asyncio.wait_for(anext(events), 20)).details["status"] == "PAUSED"
    await events.aclose()


async def test_events_end_with_the_cause_when_no_retry_can_help(server, roster, run):
    with pytest.raises(RunrosterError, match="NOT_FOUND"):
        await every(roster.events("nobody"))
    with pytest.raises(RunrosterError, match="INVALID_INPUT"):
        await every(roster.events("c", after_sequence=1000))
    token = await roster.create_token("READER", conversation_id="c")
    async with Client(server.url, token.secret) as reader, asyncio.timeout(20):
        with pytest.raises(RunrosterError, match="UNAUTHENTICATED"):
            async for _ in reader.events("c", after_sequence=0):
                await roster.revoke_token(token.token_id)
