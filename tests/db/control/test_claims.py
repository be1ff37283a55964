from datetime import datetime, timedelta

from support import databases, teams
from support.teams import mail_of, task, turn_of


async def test_claim_opens_a_leased_turn_with_the_members_mail(team):
    for message_id in ("z", "a, b", "m"):
        await team.send(message_id)
    (wake,) = await team.claim(leaseSeconds=120)
    assert (wake["memberId"], wake["attempt"], mail_of(wake)) == ("ann", 1, ["z", "a, b", "m"])
    (turn,) = await team.nodes("turns", "status createdAt leaseExpiresAt session { sessionId }")
    assert (turn["status"], turn["session"]) == ("RUNNING", {"sessionId": "r1-ann"})
    lease = datetime.fromisoformat(turn["leaseExpiresAt"]) - datetime.fromisoformat(turn["createdAt"])
    assert lease == timedelta(seconds=120)
    assert (await team.view())["unreadMessages"] == 3
    assert await team.claim() == []


async def test_mail_that_arrives_during_a_turn_is_delivered_next(team):
    await team.send("before")
    (first,) = await team.claim()
    await team.send("during")
    assert await team.claim() == []
    await team.finish(turn_of(first))
    assert await team.unread() == [("ann", "during")]
    (second,) = await team.claim()
    assert (second["attempt"], mail_of(second)) == (1, ["during"])
    await team.finish(turn_of(second))
    assert await team.unread() == []
    assert await team.claim() == []


async def test_any_active_turn_defers_a_wake_and_reads_no_mail(team):
    await team.send("m")
    turn = await team.start("ann", queued=True)
    assert await team.claim() == []
    await team.start("ann")
    assert await team.claim() == []
    await team.finish(turn)
    assert [mail_of(wake) for wake in await team.claim()] == [["m"]]


async def test_only_members_of_running_runs_are_woken(api, sql):
    team = await teams.create(api, sql, starting=True)
    await team.send("m1")
    assert await team.claim() == []
    await team.do("startRun")
    (wake,) = await team.claim()
    await team.send("m2", "bob")
    await team.do("pauseRun")
    await team.send("m3", "coordinator")
    await team.finish(turn_of(wake), "FAILED")
    await databases.pass_time(sql, 3600)
    assert await team.claim() == []
    await team.do("resumeRun")
    wakes = await team.claim()
    assert sorted(map(mail_of, wakes)) == [["m1"], ["m2"], ["m3"]]
    await team.do("cancelRun")
    for wake, outcome in zip(wakes, ("COMPLETED", "FAILED", "CANCELLED"), strict=True):
        await team.finish(turn_of(wake), outcome)
    await databases.pass_time(sql, 3600)
    assert await team.claim() == []


async def test_wake_carries_at_most_128_messages(team):
    await team.plan(*(task(f"t{number}", "ann") for number in range(130)))
    seen = []
    for count in (128, 2):
        (wake,) = await team.claim()
        assert len(wake["messages"]) == count
        seen += mail_of(wake)
        await team.finish(turn_of(wake))
    assert seen == [
        row[0] for row in await team.sql.fetch("SELECT message_id FROM agent_org_messages ORDER BY position")
    ]


async def test_wake_carries_at_most_a_mebibyte_in_order_but_always_one_message(team):
    await team.send("huge", text="😀" * 200_000, metadata={"k": "x" * 260_000})
    for message_id in ("a", "b", "c"):
        await team.send(message_id, text="é" * 200_000)
    await team.send("small")
    for expected in (["huge"], ["a", "b"], ["c", "small"]):
        (wake,) = await team.claim()
        assert mail_of(wake) == expected
        await team.finish(turn_of(wake))


async def test_claim_too_large_for_one_answer_leaves_members_for_the_next(team):
    members = [f"w{number}" for number in range(6)]
    await team.do("mapWorkerSessions", workers=[{"sessionId": name, "memberId": name} for name in members])
    for member in members:
        await team.send(member, member, text="😀" * 200_000)
    first = await team.api.do("claimWakes", "wakes { memberId messages { text } }", claimId="k")
    assert first["wakes"] == [
        {"memberId": name, "messages": [{"text": "😀" * 200_000}]} for name in members[:5]
    ]
    assert await team.woken() == [("w5", 1)]


async def test_claim_spans_conversations_longest_waiting_first(api, sql, team):
    other = await teams.create(api, sql, "other", "d")
    await other.send("1", "bob")
    await team.send("2")
    await other.send("3")
    await team.send("4", "bob")
    await team.send("5", "coordinator")
    assert [mail_of(wake) for wake in await team.claim(limit=2)] == [["1"], ["2"]]
    assert [mail_of(wake) for wake in await team.claim(runId="r1")] == [["4"], ["5"]]
    assert [mail_of(wake) for wake in await team.claim()] == [["3"]]
    for each, count in [(team, 3), (other, 2)]:
        events = await each.events()
        assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
        turn_events = await each.events("TURN_STATUS_CHANGED")
        assert [event["details"]["runId"] for event in turn_events] == [each.run_id] * count


async def test_member_with_endless_mail_does_not_starve_the_others(team):
    await team.send("m1")
    (wake,) = await team.claim()
    await team.send("for-bob", "bob")
    await team.send("m2")
    await team.finish(turn_of(wake))
    assert await team.woken(limit=1) == [("bob", 1)]


async def test_claim_id_replays_the_turns_that_still_run(team):
    await team.repeats("claimWakes", claimId="k")
    await team.send("m1")
    await team.send("m2", "bob")
    ann, bob = await team.claim(claimId="k")
    await team.send("m3", "bob")
    await team.send("m4", "coordinator")
    replay = await team.api.do("claimWakes", f"changed wakes {{ {teams.WAKE} }}", claimId="k")
    assert replay == {"changed": False, "wakes": [ann, bob]}
    await team.finish(turn_of(ann))
    assert await team.claim(claimId="k") == [bob]
    await team.finish(turn_of(bob))
    assert await team.claim(claimId="k") == []
    assert await team.code("claimWakes", claimId="k", limit=1) == "IDEMPOTENCY_CONFLICT"


async def test_bad_claim_is_refused(team):
    await team.send("m")
    for field, value in [("limit", 0), ("limit", 10_000), ("leaseSeconds", 0), ("leaseSeconds", 86_401)]:
        refusal = await team.refusal("claimWakes", claimId="k", **{field: value})
        assert refusal == {"code": "INVALID_INPUT", "field": field}
    assert (await team.api.refusal("claimWakes", claimId="k", runId="unknown"))["code"] == "NOT_FOUND"


async def test_respawned_worker_takes_over_mail_and_tasks_with_a_fresh_budget(team):
    await team.plan(task("a", "ann"))
    await team.fail_wakes(2)
    await databases.pass_time(team.sql, 300)
    (old,) = await team.claim()
    await team.move("a", "IN_PROGRESS", asTurn=turn_of(old))
    successor = {"sessionId": "new", "memberId": "ann", "replacesSessionId": "r1-ann"}
    await team.do("mapWorkerSessions", workers=[successor])
    assert (await team.statuses("member"))["ann"] == "IDLE"
    assert await team.code("updateTask", taskId="a", status="COMPLETED", asTurn=turn_of(old)) == "TURN_ENDED"
    assert (await team.api.refusal("finishTurn", **turn_of(old), outcome="COMPLETED"))["code"] == "TURN_ENDED"
    (new,) = await team.claim()
    assert (turn_of(new)["sessionId"], new["attempt"], mail_of(new)) == ("new", 1, mail_of(old))
    await team.move("a", "COMPLETED", asTurn=turn_of(new))
    assert await team.events("WAKES_EXHAUSTED") == []


async def test_a_claim_on_a_deleted_run_is_not_replayed(team):
    await team.send("m")
    (wake,) = await team.claim(claimId="k", runId="r1")
    await team.finish(turn_of(wake))
    await team.do("cancelRun")
    await team.do("deleteRun")
    assert (await team.api.refusal("claimWakes", claimId="k", runId="r1"))["code"] == "NOT_FOUND"
