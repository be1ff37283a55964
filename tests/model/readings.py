"""One query for all that is compared after a step, and the answer that the model expects to it."""

QUERY = """
query($sessionIds: [String!]!, $rootId: String!, $selected: String) {
  sessions(sessionIds: $sessionIds) { sessionId role ownerRun { runId } ownership { ...Owner } }
  root: session(sessionId: $rootId) { ownership(selectedRunId: $selected) { ...Owner } }
  conversations(first: 10) { nodes {
    conversationId title runCount liveRun { runId } lastEventSequence
    events(last: 25) { nodes { sequence } }
    runs(first: 30) { nodes {
      runId number status pausedBy completedAt continuedFrom { runId }
      view { phase blockers activeTurns openTasks completedTasks unreadMessages pendingApprovals }
      members { memberId status unreadMessages session { sessionId } }
      turns(first: 100) { nodes { turnId status session { sessionId } } }
      tasks(first: 100) { nodes { taskId status ownerMemberId output } }
      approvals(first: 100) { nodes { approvalId status } }
      messages(first: 100) { nodes { messageId sender toMemberId readAt } }
    } }
  } }
}
fragment Owner on Ownership { run { runId } source unresolved }
"""


def _run_id(run):
    return run and run["runId"]


def owner(ownership):
    return _run_id(ownership["run"]), ownership["source"] or ownership["unresolved"]


def compare_sessions(world, session_ids, sessions):
    actual = {
        key: each and (each["role"], _run_id(each["ownerRun"]), owner(each["ownership"]))
        for key, each in zip(session_ids, sessions, strict=True)
    }
    expected = {
        key: (each.role, each.ownership()[0], each.ownership()) for key, each in world.sessions.items()
    }
    assert actual == dict.fromkeys(session_ids) | expected


def compare_conversations(world, conversations):
    assert [each["conversationId"] for each in conversations] == list(reversed(world.conversations))
    for actual in conversations:
        model = world.conversations[actual["conversationId"]]
        assert (actual["title"], actual["runCount"]) == (model.title, len(model.runs))
        assert _run_id(actual["liveRun"]) == (model.live_run and model.live_run.id)
        assert [each["runId"] for each in actual["runs"]["nodes"]] == [run.id for run in reversed(model.runs)]
        for each in actual["runs"]["nodes"]:
            _compare_run(world.runs[each["runId"]], each)
            _compare_work(world.runs[each["runId"]], each)


def _compare_run(run, actual):
    assert (actual["number"], actual["status"], actual["pausedBy"]) == (run.number, run.status, run.paused_by)
    assert (actual["completedAt"] is None) == run.live
    predecessor = run.predecessor.id if run.predecessor in run.conversation.runs else None
    assert _run_id(actual["continuedFrom"]) == predecessor
    turns = {
        (each["session"]["sessionId"], each["turnId"]): each["status"] for each in actual["turns"]["nodes"]
    }
    assert turns == {(turn.session.id, turn.id): turn.status for turn in run.turns}


def _compare_work(run, actual):
    assert [tuple(each.values()) for each in actual["tasks"]["nodes"]] == [
        (task.id, task.status, task.owner, task.output) for task in run.tasks.values()
    ]
    assert [tuple(each.values()) for each in actual["approvals"]["nodes"]] == [
        (approval.id, approval.status) for approval in run.approvals.values()
    ]
    _compare_mail(run, actual["messages"]["nodes"])
    assert {
        each["memberId"]: (each["session"]["sessionId"], each["status"], each["unreadMessages"])
        for each in actual["members"]
    } == {
        key: (member.session.id, run.member_status(member), len(run.unread(key)))
        for key, member in run.members.items()
    }
    assert actual["view"] == {
        "phase": run.phase(),
        "blockers": run.blockers(),
        "activeTurns": len(run.active_turns),
        "openTasks": len(run.open_tasks),
        "completedTasks": sum(task.status == "COMPLETED" for task in run.tasks.values()),
        "unreadMessages": len(run.unread()),
        "pendingApprovals": len(run.pending_approvals),
    }


def _compare_mail(run, messages):
    """In order for each member. The model learns here what the product called its notices."""
    actual = sorted(messages, key=lambda each: each["toMemberId"])
    expected = sorted(run.messages, key=lambda each: each.to)
    assert [(each["toMemberId"], each["sender"], each["readAt"] is not None) for each in actual] == [
        (each.to, each.sender, each.read) for each in expected
    ]
    for message, each in zip(expected, actual, strict=True):
        message.id = message.id or each["messageId"]
        assert each["messageId"] == message.id
