"""What arrives, and that it then works like anything else."""

import json

import pytest

from support.legacy import LATER, TIME, adjusted, left_behind, snapshot

VIEW = "view { phase blockers activeTurns openTasks completedTasks unreadMessages pendingApprovals }"
WAKES = "wakes { memberId turn { turnId session { sessionId } } messages { text } }"


async def nodes(api, run_id, connection, selection):
    return (await api.run(run_id, f"{connection} {{ nodes {{ {selection} }} }}"))[connection]["nodes"]


async def work_off_mail(api, claim_id):
    """Wakes whoever is due, and returns what each was told."""
    wakes = (await api.do("claimWakes", WAKES, claimId=claim_id))["wakes"]
    for wake in wakes:
        turn = {"sessionId": wake["turn"]["session"]["sessionId"], "turnId": wake["turn"]["turnId"]}
        await api.do("finishTurn", **turn, outcome="COMPLETED")
    return {wake["memberId"]: [message["text"] for message in wake["messages"]] for wake in wakes}


async def test_a_single_run_conversation_works_with_no_user_action(legacy, api, database_url):
    legacy.session("root", name="Launch")
    legacy.run("r1", "root", "running", org_snapshot_json=snapshot("user", writer="a", editor="a"))
    legacy.session("w1", "root", "writer", "a")
    legacy.session("w2", "root", "editor", "a")
    legacy.session("sub", "w1")
    legacy.session("helper", "root")
    legacy.session("ordinary")
    legacy.turn("w1", "r1", "running", turn_intent_id="busy")
    legacy.turn("w2", "r1", "failed")
    legacy.turn("root", None)
    legacy.mail("r1", "editor", "Check it")
    legacy.task("draft", "r1", "in_progress", owner="writer")
    legacy.task("outline", "r1", "completed")
    legacy.approval("plan", "r1", "draft", "writer")

    report = await legacy.load(database_url)

    assert (report.conversations, report.open_anomalies, adjusted(report)) == (1, {}, {})
    assert left_behind(report) == {("agent_sessions", "UNRELATED"): 1, ("session_turn_intents", "NO_RUN"): 1}
    assert [await api.owner(key) for key in ("root", "w1", "w2", "sub", "helper", "ordinary")] == [
        ("r1", "LIVE_RUN"),
        ("r1", "ACTIVE_TURN"),
        ("r1", "EXACT_MAPPING"),
        ("r1", "PARENT_WALK"),
        ("r1", "PARENT_WALK"),
        None,
    ]
    assert await api.run("r1", f"approvalPolicy members {{ memberId status }} {VIEW}") == {
        "approvalPolicy": "USER",
        "members": [
            {"memberId": "coordinator", "status": "IDLE"},
            {"memberId": "writer", "status": "WORKING"},
            {"memberId": "editor", "status": "FAILED"},
        ],
        "view": {
            "phase": "MEMBERS_WORKING",
            "blockers": ["ACTIVE_TURNS", "OPEN_TASKS", "UNREAD_MESSAGES", "PENDING_APPROVALS"],
            "activeTurns": 1,
            "openTasks": 1,
            "completedTasks": 1,
            "unreadMessages": 1,
            "pendingApprovals": 1,
        },
    }
    assert await api.conversation("root", "title runCount events { nodes { sequence kind actor } }") == {
        "title": "Launch",
        "runCount": 1,
        "events": {"nodes": [{"sequence": 1, "kind": "CONVERSATION_IMPORTED", "actor": "system"}]},
    }

    assert await work_off_mail(api, "first") == {"editor": ["Check it"]}
    await api.do("pauseRun", runId="r1")
    await api.do("resumeRun", runId="r1")
    await api.do("sendGroupMessage", runId="r1", messageId="m", text="Wrap up")
    await api.do("finishTurn", sessionId="w1", turnId="busy", outcome="COMPLETED")
    await api.do("decideApproval", runId="r1", approvalId="plan", decision="APPROVE")
    assert (await work_off_mail(api, "second")).keys() == {"coordinator", "writer"}
    assert await api.do("completeRun", "run { status }", runId="r1") == {"run": {"status": "COMPLETED"}}

    created = await api.do("createRun", "run { number }", conversationId="root", runId="r2")
    assert created == {"run": {"number": 2}}
    owners = [(await api.owner(key))[0] for key in ("root", "w1", "w2", "sub", "helper")]
    assert owners == ["r2", "r1", "r1", "r1", "r1"]


async def test_runs_are_numbered_by_instant_and_then_by_id(legacy, api, database_url):
    legacy.session("root")
    times = {
        "e": "2025-03-01T11:30:00+02:00",
        "d": "2025-03-01 10:00:00",
        "f": "2025-03-01T10:00:00Z",
        "b": "2025-03-01T10:00:00.000000001+00:00",
        "a": "2025-03-01T10:00:00.00000002+00:00",
        "c": "2025-03-01T05:00:00.5-05:00",
    }
    for run_id in sorted(times):
        legacy.run(run_id, "root", created_at=times[run_id])
    await legacy.load(database_url)
    runs = (await api.conversation("root", "runs { nodes { runId createdAt } }"))["runs"]["nodes"]
    assert [run["runId"] for run in reversed(runs)] == list(times)
    assert runs[0]["createdAt"].startswith("2025-03-01T10:00:00.5")


async def test_a_worker_is_mapped_to_the_run_that_its_turns_name(legacy, api, database_url):
    legacy.team("root", "r1", old="writer", new="writer")
    legacy.run("r2", "root", "running", created_at=LATER)
    legacy.turn("old", "r1")
    legacy.turn("old", "r2", "coalesced")
    legacy.turn("old", "gone", "rejected")
    legacy.turn("new", "r2")
    report = await legacy.load(database_url)
    assert (report.open_anomalies, left_behind(report)) == ({}, {("session_turn_intents", "OTHER_RUN"): 2})
    assert (await api.owner("old"), await api.owner("new")) == (
        ("r1", "EXACT_MAPPING"),
        ("r2", "EXACT_MAPPING"),
    )


async def test_a_turn_for_a_missing_run_means_that_the_root_had_several(legacy, api, database_url):
    legacy.team("root", "r1", w="writer")
    legacy.session("sub", "root")
    legacy.code_session("code", "root")
    legacy.turn("code", "gone")
    report = await legacy.load(database_url)
    assert report.open_anomalies == {"AMBIGUOUS_WORKER": 1}
    reasons = [(await api.owner(key))[1] for key in ("root", "w", "sub")]
    assert reasons == ["SELECTION_REQUIRED", "AMBIGUOUS", "AMBIGUOUS"]


async def test_the_parent_walk_never_answers_against_a_subagents_own_turns(legacy, api, database_url):
    legacy.team("root", "r1", w="writer")
    legacy.run("r2", "root")
    legacy.turn("w", "r1")
    for session_id, parent, run_id in [
        ("agrees", "w", "r1"),
        ("differs", "w", "r2"),
        ("below", "differs", None),
    ]:
        legacy.session(session_id, parent)
        legacy.turn(session_id, run_id)
    report = await legacy.load(database_url)
    assert adjusted(report) == {"SESSION_AMBIGUOUS": 1}
    owners = [await api.owner(key) for key in ("agrees", "differs", "below")]
    assert owners == [("r1", "PARENT_WALK"), (None, "AMBIGUOUS"), (None, "AMBIGUOUS")]


async def test_a_parent_that_was_missing_stays_missing(legacy, api, database_url):
    legacy.session("ordinary")
    legacy.session("w1", "gone", "writer")
    legacy.session("w2", "ordinary", "writer")
    await legacy.load(database_url)
    for worker, parent in [("w1", "gone"), ("w2", "ordinary")]:
        await api.do("createConversation", conversationId=parent)
        await api.do("createRun", conversationId=parent, runId=f"new-{parent}")
        assert await api.owner(worker) == (None, "PARENT_MISSING")
        session = await api.session(worker, "parent { sessionId } metadata")
        assert (session["parent"], session["metadata"]["legacy"]["parentSessionId"]) == (None, parent)


async def test_adjusted_rows_are_counted_and_keep_their_old_values(legacy, api, database_url):
    legacy.team("root", "live", "paused", w="writer")
    legacy.execute("UPDATE agent_org_runs SET completed_at = ?", TIME)
    legacy.run("ended", "root", "failed", completed_at=None, last_error="Boom", work_item_id="W-1")
    legacy.turn("root", "ended", "optimistic")
    legacy.turn("w", "live", "running", created_at=LATER)
    legacy.turn("w", "live", "running")
    legacy.turn("w", "live", "queued")
    report = await legacy.load(database_url)
    assert adjusted(report) == dict.fromkeys(
        ["COMPLETED_AT_FILLED", "COMPLETED_AT_CLEARED", "TURN_OF_ENDED_RUN", "TURN_OVERTAKEN"], 1
    )
    ended = await api.run("ended", "completedAt updatedAt endReason metadata")
    assert (ended["completedAt"], ended["endReason"]) == (ended["updatedAt"], "Boom")
    assert ended["metadata"]["legacy"] == {
        "orgId": "org",
        "coordinatorAgentId": "lead",
        "entryMode": "standalone_session",
        "workItemId": "W-1",
        "completedAt": None,
    }
    live = await api.run("live", "completedAt metadata")
    assert (live["completedAt"], live["metadata"]["legacy"]["completedAt"]) == (None, TIME)
    assert [turn["status"] for turn in await nodes(api, "live", "turns", "status")] == [
        "STALE",
        "QUEUED",
        "RUNNING",
    ]
    assert await nodes(api, "ended", "turns", "status metadata") == [
        {"status": "STALE", "metadata": {"legacy": {"source": "agent_org", "status": "optimistic"}}}
    ]


async def test_mail_keeps_its_text_sender_and_state(legacy, api, database_url):
    legacy.session("root")
    legacy.run("r1", "root", org_snapshot_json=snapshot(writer="solo", left="twin", right="twin"))
    other = '{"kind": "shutdown_request", "reason": "Done"}'
    legacy.mail("r1", "writer", "Wrapped", id=9, display_text="Typed", read_at=LATER)
    legacy.mail("r1", "writer", id=10, sender_agent_id="_system", payload_json=other)
    legacy.resolution(legacy.mail("r1", "writer", sender_agent_id="lead"), "r1")
    legacy.mail("r1", None, recipient_agent_id="solo", sender_agent_id="twin", payload_json="{broken")
    legacy.mail("r1", None, recipient_agent_id="twin")
    legacy.mail("gone", "writer")
    legacy.resolution(99, "r1")
    report = await legacy.load(database_url)
    messages = await nodes(api, "r1", "messages", "messageId sender fromMemberId toMemberId text readAt")
    assert [(*list(message.values())[:-1], bool(message["readAt"])) for message in messages] == [
        ("9", "USER", None, "writer", "Typed", True),
        ("10", "SYSTEM", None, "writer", other, False),
        ("11", "MEMBER", "coordinator", "writer", "Hello", True),
        ("12", "MEMBER", None, "writer", "{broken", False),
    ]
    assert adjusted(report) == {"RECIPIENT_INFERRED": 1}
    assert left_behind(report) == {
        ("agent_inbox", "NO_RECIPIENT"): 1,
        ("agent_inbox", "NO_RUN"): 1,
        ("agent_inbox_delivery_resolutions", "NO_RUN"): 1,
    }


async def test_mail_is_not_given_to_one_member_if_an_unreadable_one_has_the_same_agent(legacy, database_url):
    legacy.team("root", "r1")
    legacy.session("w", "root", "writer", "twin")
    legacy.session("e", "root", "editor", "twin", created_at="today")
    legacy.mail("r1", None, recipient_agent_id="twin")
    assert left_behind(await legacy.load(database_url)) == {
        ("agent_sessions", "UNREADABLE"): 1,
        ("agent_inbox", "NO_RECIPIENT"): 1,
    }


async def test_a_turn_that_names_a_run_is_left_behind_for_its_sessions_sake(legacy, api, database_url):
    legacy.team("root", "r1")
    legacy.session("ordinary")
    legacy.session("kept", "gone", "writer")
    legacy.session("deleted", "gone", "editor")
    for session_id in ("ordinary", "gone", "kept", "deleted"):
        legacy.turn(session_id, "r1")

    async def reasons():
        found = left_behind(await legacy.load(database_url))
        return {reason: count for (table, reason), count in found.items() if table == "session_turn_intents"}

    assert await reasons() == {"SESSION_LEFT_BEHIND": 2, "ORPHANED": 2}
    await api.do("deleteSession", sessionId="deleted")
    assert await reasons() == {"SESSION_LEFT_BEHIND": 2, "ALREADY_IMPORTED": 1, "DELETED": 1}


@pytest.mark.parametrize(
    ("status", "woken"), [("running", {"writer": ["Hello"]}), ("paused", {}), ("failed", {})]
)
async def test_unread_mail_wakes_only_in_a_running_run(legacy, api, database_url, status, woken):
    legacy.team("root", "r1", status, w="writer")
    legacy.mail("r1", "writer")
    await legacy.load(database_url)
    assert await work_off_mail(api, "first") == woken
    if status == "paused":
        await api.do("resumeRun", runId="r1")
        assert await work_off_mail(api, "second") == {"writer": ["Hello"]}


async def test_mail_for_an_unmapped_member_wakes_it_once_it_is_assigned(legacy, api, database_url):
    legacy.team("root", "r1", "running", one="writer", other="writer")
    legacy.mail("r1", "writer")
    await legacy.load(database_url)
    assert await work_off_mail(api, "first") == {}
    await api.do("assignLegacySession", sessionId="one", runId="r1", memberId="writer")
    assert await work_off_mail(api, "second") == {"writer": ["Hello"]}
    assert await api.do("completeRun", runId="r1") == {"changed": True}


async def test_a_run_can_be_completed_although_its_members_have_no_sessions(legacy, api, database_url):
    legacy.team("root", "r1", "running")
    legacy.session("sub", "root")
    legacy.turn("sub", "r1", "running")
    legacy.mail("r1", "ghost")
    legacy.task("t", "r1", "in_progress", owner="ghost")
    legacy.approval("a", "r1", "no-such-task", "ghost")
    assert adjusted(await legacy.load(database_url)) == {"APPROVAL_UNLINKED": 1}
    await api.do("recoverConversation", conversationId="root")
    await api.do("resumeRun", runId="r1")
    await api.do("decideApproval", runId="r1", approvalId="a", decision="APPROVE")
    await api.do("updateTask", runId="r1", taskId="t", status="CANCELLED")
    unread = [message["messageId"] for message in await nodes(api, "r1", "messages", "messageId")]
    await api.do("acknowledgeMessages", runId="r1", messageIds=unread)
    assert await api.do("completeRun", runId="r1") == {"changed": True}


async def test_dependencies_come_from_both_sides_and_only_a_cycle_stays_behind(legacy, api, database_url):
    legacy.team("root", "r1")
    output = json.dumps({"output": {"summary": "Short", "content": "Long"}})
    legacy.task("a", "r1", "completed", blocks_json='["b", "c"]', metadata_json=output)
    legacy.task("b", "r1", blocked_by_json='["a"]', metadata_json="{broken")
    legacy.task("c", "r1", blocked_by_json='["x", "gone"]')
    legacy.task("x", "r1", blocked_by_json='["y", "a"]', blocks_json='["y"]')
    legacy.task("y", "r1")
    report = await legacy.load(database_url)
    assert (report.open_anomalies, adjusted(report)) == ({"UNREADABLE_ROW": 2}, {"BLOCKER_DROPPED": 1})
    tasks = await nodes(api, "r1", "tasks", "taskId blockedBy output metadata")
    assert [(t["taskId"], t["blockedBy"], t["output"], t["metadata"]["legacy"]) for t in tasks] == [
        ("a", [], "Long", {"metadata": {"output": {"summary": "Short"}}}),
        ("b", ["a"], None, {"metadata": "{broken"}),
        ("c", ["a"], None, {"droppedBlockers": ["x", "gone"]}),
    ]


async def test_a_task_between_two_cycles_arrives(legacy, api, database_url):
    legacy.team("root", "r1")
    blockers = {"a": ["b"], "b": ["a"], "between": ["a"], "y": ["between", "z"], "z": ["y"], "own": ["own"]}
    for task_id, blocked_by in blockers.items():
        legacy.task(task_id, "r1", blocked_by_json=json.dumps(blocked_by))
    assert (await legacy.load(database_url)).open_anomalies == {"UNREADABLE_ROW": 5}
    assert await nodes(api, "r1", "tasks", "taskId blockedBy") == [{"taskId": "between", "blockedBy": []}]


async def test_text_arrives_whatever_its_length_type_or_bytes(legacy, api, database_url):
    legacy.session("root", name=b"caf\xe9 \x00 \xf0\x9f\x98\x80")
    legacy.run("r1", "root", summary="x" * 300_000, last_error=42, org_snapshot_json="[" * 5000)
    legacy.session(b"blob-id", "root", "writer", status=b"\xff")
    legacy.mail("r1", "writer", "half \ud83d and \x00")
    legacy.mail("r1", "writer", payload_json='{"n": NaN}')
    await legacy.load(database_url)
    assert await api.conversation("root", "title") == {"title": "caf\ufffd \ufffd 😀"}
    assert await api.run("r1", "summary endReason") == {"summary": "x" * 300_000, "endReason": "42"}
    assert (await api.session("blob-id", "metadata"))["metadata"]["legacy"]["status"] == "\ufffd"
    texts = [message["text"] for message in await nodes(api, "r1", "messages", "text metadata")]
    assert texts == ["half \ufffd and \ufffd", '{"n": NaN}']
