"""A write as a Turn has that Turn's authority, and no more."""

import pytest

from runroster.db.control import mapping, messages
from runroster.schema.root import schema
from support import clients, databases, lineups, teams
from support.teams import message, request, task, turn_of

# One valid input for each mutation that takes asTurn, in the Run of `busy`.
WRITES = {
    "mapWorkerSessions": {"workers": clients.workers(new="cat")},
    "mapSubagentSession": {"sessionId": "new", "parentSessionId": "r1-ann"},
    "queueTurn": {"sessionId": "helper", "turnId": "new"},
    "startTurn": {"sessionId": "helper", "turnId": "new"},
    "sendMessage": message("new", "bob", fromMemberId="ann"),
    "acknowledgeMessages": {"messageIds": ["for-ann"]},
    "createTasks": {"tasks": [task("new")]},
    "updateTask": {"taskId": "anns", "status": "COMPLETED"},
    "requestApproval": request("new"),
    "cancelApproval": {"approvalId": "anns"},
    "decideApproval": {"approvalId": "anns", "decision": "APPROVE"},
    "updateRun": {"metadataPatch": {"cost": 1}},
    **{name: {} for name in ("pauseRun", "resumeRun", "completeRun", "failRun", "cancelRun", "abandonRun")},
}
ROOT_ONLY = [name for name in WRITES if name.endswith("Run")] + ["mapWorkerSessions", "decideApproval"]


@pytest.fixture
async def busy(team):
    """`ann` has mail, a task, a request and the subagent `helper`. `bob` has mail, a task and a request."""
    await team.do("mapSubagentSession", sessionId="helper", parentSessionId="r1-ann")
    for member in ("ann", "bob"):
        await team.send(f"for-{member}", member)
        await team.plan(task(f"{member}s", member))
        await team.ask(f"{member}s", member)
    return team


@pytest.fixture
async def pool(server, team):
    return team.through(await server.client("worker"))


async def start_subagent(team, session_id, parent, **options):
    await team.do("mapSubagentSession", sessionId=session_id, parentSessionId=parent, **options)
    turn = {"sessionId": session_id, "turnId": "t"}
    await team.do("startTurn", **turn, **options)
    return turn


def forbidden(field, **facts):
    return {"code": "FORBIDDEN", "field": field, **facts}


def test_every_mutation_that_takes_a_turn_has_a_case():
    fields = schema._schema.mutation_type.fields.items()
    taking = {name for name, field in fields if "asTurn" in field.args["input"].type.of_type.fields}
    assert taking == {*WRITES, "startRun", "deleteRun"}


async def test_start_and_delete_refuse_a_turn(team):
    turn = await team.start("coordinator")
    for name in ("startRun", "deleteRun"):
        assert await team.refusal(name, asTurn=turn) == {"code": "INVALID_INPUT", "field": "asTurn"}


async def test_coordinator_from_before_a_recovery_can_write_nothing(busy):
    old = await busy.start("coordinator")
    await busy.api.do("recoverConversation", conversationId="c")
    await busy.do("resumeRun")
    for name, input in WRITES.items():
        assert await busy.code(name, **input, asTurn=old) == "TURN_ENDED", name


async def test_turn_of_an_earlier_run_can_write_nothing(api, sql):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r0", workers=clients.workers(old="ann"))
    old = {"sessionId": "old", "turnId": "t"}
    await api.do("startTurn", runId="r0", **old)
    sandbox = await api.with_token("COORDINATOR", turn=old)
    await api.do("cancelRun", runId="r0")
    team = await teams.create(api, sql)
    await team.send("for-ann")
    await team.plan(task("anns", "ann"))
    await team.ask("anns")
    for name, input in WRITES.items():
        expected = {"code": "SESSION_NOT_IN_RUN", "ownerRunId": "r0", "turnId": "t"}
        assert await team.refusal(name, **input, asTurn=old) == expected, name
        assert await team.through(sandbox).refusal(name, **input) == expected, name


async def test_worker_token_must_name_its_turn(busy, pool):
    for name in WRITES.keys() - ROOT_ONLY:
        assert await pool.refusal(name, **WRITES[name]) == forbidden("asTurn"), name


async def test_workers_turn_does_its_own_work_and_is_named_in_the_events(busy, pool):
    ann = await busy.start("ann")
    for name in (each for each in WRITES if each not in ROOT_ONLY):
        assert await pool.do(name, **WRITES[name], asTurn=ann) == {"changed": True}, name
        (event,) = await busy.nodes("events(last: 1)", "actor asTurn { sessionId turnId }")
        assert event == {"actor": pool.api.name, "asTurn": ann}


async def test_workers_turn_cannot_do_the_roots_work_with_any_token(busy):
    ann = await busy.start("ann")
    for name in ROOT_ONLY:
        assert await busy.refusal(name, **WRITES[name], asTurn=ann) == forbidden("asTurn"), name


@pytest.mark.parametrize("author", ["worker", "subagent"])
async def test_turn_cannot_act_for_another_member(busy, author):
    turn = await (busy.start("ann") if author == "worker" else start_subagent(busy, "deep", "helper"))
    for name, input, field in [
        ("sendMessage", message("m", "bob"), "fromMemberId"),
        ("acknowledgeMessages", {"messageIds": ["for-ann", "for-bob"]}, "messageIds"),
        ("requestApproval", request("new", "bob"), "memberId"),
        ("requestApproval", request("new", taskId="bobs"), "taskId"),
        ("cancelApproval", {"approvalId": "bobs"}, "approvalId"),
        ("updateTask", {"taskId": "bobs", "status": "CANCELLED"}, "taskId"),
        ("updateTask", {"taskId": "bobs", "ownerMemberId": "ann"}, "taskId"),
        ("mapSubagentSession", {"sessionId": "new", "parentSessionId": "r1-bob"}, "parentSessionId"),
        ("startTurn", {"sessionId": "r1-bob", "turnId": "new"}, "sessionId"),
        ("queueTurn", {"sessionId": "r1-ann", "turnId": "new"}, "sessionId"),
    ]:
        assert await busy.refusal(name, **input, asTurn=turn) == forbidden(field), input
    await busy.do("updateTask", taskId="anns", status="COMPLETED", asTurn=turn)


async def test_retry_of_what_already_happened_succeeds_after_the_turn_has_ended(busy, pool):
    ann = await busy.start("ann")
    writes = {name: WRITES[name] | {"asTurn": ann} for name in WRITES if name not in ROOT_ONLY}
    writes["updateTask"]["requestId"] = "once"
    for name, input in writes.items():
        await pool.do(name, **input)
    await busy.finish(ann)
    for name, input in writes.items():
        await pool.repeats(name, **input)


async def test_of_two_members_who_take_one_task_one_wins(team, database_url, sql):
    await team.plan(task("free"))
    takes = [
        team.do("updateTask", taskId="free", ownerMemberId=member, asTurn=await team.start(member))
        for member in ("ann", "bob")
    ]
    assert await lineups.race(database_url, sql, *takes) == [{"changed": True}, "FORBIDDEN"]


async def test_former_owner_cannot_hand_in_and_its_request_is_cancelled(team):
    await team.plan(task("k", "ann"))
    ann = await team.start("ann")
    await team.ask("a", taskId="k", asTurn=ann)
    await team.do("updateTask", taskId="k", ownerMemberId="bob", output="Bob's")
    assert await team.refusal("updateTask", taskId="k", status="COMPLETED", asTurn=ann) == forbidden("taskId")
    assert await team.code("decideApproval", approvalId="a", decision="APPROVE") == "APPROVAL_NOT_PENDING"
    assert await team.get('task(taskId: "k") { status output }') == {"status": "PENDING", "output": "Bob's"}


async def test_respawn_ends_everything_below_the_old_worker(busy, pool):
    (wake,) = await busy.claim(agentIds=None, limit=1, runId="r1")
    assert wake["memberId"] == "ann"
    ann, deep = turn_of(wake), await start_subagent(busy, "deep", "helper")
    spared = await start_subagent(busy, "bobs-helper", "r1-bob")
    await busy.do(
        "mapWorkerSessions", workers=[{"sessionId": "ann2", "memberId": "ann", "replacesSessionId": "r1-ann"}]
    )
    assert await busy.nodes("turns", "sessionId status") == [
        {"sessionId": "r1-ann", "status": "CANCELLED"},
        {"sessionId": "deep", "status": "CANCELLED"},
        {"sessionId": spared["sessionId"], "status": "RUNNING"},
    ]
    for turn in (ann, deep):
        assert await pool.code("updateTask", taskId="anns", status="COMPLETED", asTurn=turn) == "TURN_ENDED"
        assert await pool.code("acknowledgeMessages", messageIds=["for-ann"], asTurn=turn) == "TURN_ENDED"
    assert await busy.code("startTurn", sessionId="deep", turnId="again") == "SESSION_NOT_IN_RUN"
    assert (
        await busy.code("mapSubagentSession", sessionId="new", parentSessionId="deep") == "SESSION_NOT_IN_RUN"
    )
    assert ("ann", "for-ann") in await busy.unread()


@pytest.mark.parametrize("since", ["its creation", "a request"])
async def test_task_that_requires_approval_is_completed_only_by_who_may_decide(server, api, sql, since):
    team = await teams.create(api, sql, approvalPolicy="USER")
    await team.plan(task("k", "ann") | {"requiresApproval": since == "its creation"})
    ann = await team.start("ann")
    if since == "a request":
        await team.ask("a", taskId="k")
        await team.do("cancelApproval", approvalId="a", asTurn=ann)
    assert await team.get('task(taskId: "k") { requiresApproval }') == {"requiresApproval": True}
    coordinator = team.through(await server.client("coordinator"))
    assert await coordinator.refusal("updateTask", taskId="k", status="COMPLETED") == forbidden("status")
    for status in ("COMPLETED", "CANCELLED"):
        assert await team.refusal("updateTask", taskId="k", status=status, asTurn=ann) == forbidden("status")
    await team.move("k", "COMPLETED")


async def test_only_a_person_lifts_a_persons_stop(server, team):
    user, coordinator = [team.through(await server.client(role)) for role in ("user", "coordinator")]
    await user.do("pauseRun")
    assert await coordinator.refusal("resumeRun") == forbidden("runId", pausedBy="USER")
    await coordinator.do("sendGroupMessage", messageId="m", text="Go on")
    assert (await team.get("status"), await team.unread()) == ("PAUSED", [("coordinator", "m")])
    await user.do("sendGroupMessage", messageId="n", text="Go on")
    assert await team.get("status") == "RUNNING"


async def test_stop_binds_its_run_and_not_the_next(server, team):
    coordinator = team.through(await server.client("coordinator"))
    await team.do("pauseRun")
    await coordinator.do("cancelRun")
    assert await coordinator.api.do("createRun", "run { status }", conversationId="c", runId="r2") == {
        "run": {"status": "RUNNING"}
    }


async def test_worker_token_never_acts_for_the_root_or_its_subagents(team, pool):
    await team.send("m", "coordinator")
    assert await pool.claim() == []
    for turn in (await team.start("coordinator"), await start_subagent(team, "aide", "c")):
        assert await pool.refusal("createTasks", tasks=[task("k")], asTurn=turn) == forbidden("asTurn")
        assert await pool.api.refusal("heartbeatTurn", **turn) == forbidden("sessionId")
        assert await pool.api.refusal("finishTurn", **turn, outcome="FAILED") == forbidden("sessionId")
        for maker in (pool.api, team.api):
            assert await maker.refusal("createToken", role="WORKER", turn=turn) == forbidden("turn")


async def test_turns_that_a_worker_token_opens_are_leased(team, pool, sql):
    await start_subagent(pool, "helper", "r1-ann", asTurn=await team.start("ann"))
    assert await sql.fetchval("SELECT lease_seconds FROM agent_org_turns WHERE session_id = 'helper'") == 300


async def test_only_a_coordinator_renews_a_lease_once_the_run_has_ended(team, pool):
    ann = await team.start("ann", leaseSeconds=60)
    sandbox = await team.api.with_token("COORDINATOR", turn=ann)
    await team.do("cancelRun")
    for api, changed in [(pool.api, False), (sandbox, False), (team.api, True)]:
        answer = await api.do("heartbeatTurn", "changed turn { stopReason }", **ann)
        assert answer == {"changed": changed, "turn": {"stopReason": "RUN_ENDED"}}


async def test_turn_token_writes_only_as_its_turn_and_its_subagents(busy):
    ann, bob = await busy.start("ann"), await busy.start("bob")
    sandbox = busy.through(await busy.api.with_token("WORKER", turn=ann))
    helper = await start_subagent(sandbox, "new", "r1-ann")
    await sandbox.send("m", "bob", fromMemberId="ann", asTurn=helper)
    assert await sandbox.refusal("createTasks", tasks=[task("k")], asTurn=bob) == forbidden("asTurn")
    assert await sandbox.api.refusal("finishTurn", **bob, outcome="FAILED") == forbidden("sessionId")
    for name, input in [("claimWakes", {"claimId": "x"}), ("createToken", {"role": "READER", "turn": ann})]:
        assert await sandbox.api.refusal(name, **input) == {"code": "FORBIDDEN"}
    await sandbox.finish(ann)
    # The subagent still runs, but the token's own Turn does not.
    assert await sandbox.code("createTasks", tasks=[task("k")], asTurn=helper) == "TURN_ENDED"
    assert (await sandbox.api.refusal("heartbeatTurn", **helper))["code"] == "TURN_ENDED"


async def test_subagents_are_limited_in_depth_and_number(team, monkeypatch):
    parent = "r1-ann"
    for depth in range(mapping.MAX_SUBAGENT_DEPTH):
        await team.do("mapSubagentSession", sessionId=f"s{depth}", parentSessionId=parent)
        parent = f"s{depth}"
    too_deep = await team.refusal("mapSubagentSession", sessionId="x", parentSessionId=parent)
    assert too_deep == {"code": "LIMIT_EXCEEDED", "field": "parentSessionId"}
    monkeypatch.setattr(mapping, "MAX_SUBAGENTS", mapping.MAX_SUBAGENT_DEPTH + 1)
    await team.do("mapSubagentSession", sessionId="last", parentSessionId="c")
    too_many = await team.refusal("mapSubagentSession", sessionId="x", parentSessionId="c")
    assert too_many == {"code": "LIMIT_EXCEEDED", "field": "runId"}


async def test_rule_that_forgets_to_ask_for_authority_commits_nothing(team, sql, monkeypatch):
    async def forgotten(write, run_id):
        return None

    ann = await team.start("ann")
    monkeypatch.setattr(messages.authority, "of_worker", forgotten)
    before = await databases.snapshot(sql)
    assert await team.code("sendMessage", **message("m"), asTurn=ann) == "INTERNAL"
    assert await databases.snapshot(sql) == before
