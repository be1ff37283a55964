"""One query for the whole state, and the answer that the model expects to it."""

from collections import Counter

from . import views
from .state import SECOND

QUERY = """
query($sessionIds: [String!]!, $rootId: String!, $selected: String) {
  sessions(sessionIds: $sessionIds) {
    role memberId replacedBy { sessionId } ownerRun { runId } ownership { ...Owner }
  }
  root: session(sessionId: $rootId) { ownership(selectedRunId: $selected) { ...Owner } }
  conversations(first: 100) { nodes {
    conversationId title labels tenant runCount liveRun { runId } lastActivityAt
    runs(first: 100) { nodes {
      runId number status pausedBy completedAt metadata continuedFrom { runId } lastActivityAt
      view { phase blockers stalls activeTurns openTasks completedTasks unreadMessages pendingApprovals }
      members { memberId status unreadMessages wakeState nextWakeAt session { sessionId } }
      turns(first: 100) { nodes { sessionId turnId status memberId stopReason startedAt leaseExpiresAt } }
      tasks(first: 100) { nodes { taskId status ownerMemberId output requiresApproval } }
      approvals(first: 100) { nodes { approvalId status decidedBy } }
      messages(first: 100) { nodes { messageId sender fromMemberId toMemberId actor metadata readAt } }
    } }
  } }
}
fragment Owner on Ownership { run { runId } source unresolved }
"""


def text_of(time):
    return time and time.isoformat(timespec="microseconds")


def _run_id(run):
    return run and run["runId"]


def _rows(connection):
    return [tuple(node.values()) for node in connection["nodes"]]


def owner(ownership):
    return _run_id(ownership["run"]), ownership["source"] or ownership["unresolved"]


def compare_sessions(world, session_ids, sessions):
    actual = {
        key: (
            each["role"],
            each["memberId"],
            each["replacedBy"],
            _run_id(each["ownerRun"]),
            owner(each["ownership"]),
        )
        for key, each in zip(session_ids, sessions, strict=True)
        if each
    }
    assert actual == {
        key: (
            each.role,
            each.member_id,
            each.replaced_by and {"sessionId": each.replaced_by.id},
            each.ownership()[0],
            each.ownership(),
        )
        for key, each in world.sessions.items()
    }


def compare_conversations(world, conversations):
    assert [each["conversationId"] for each in conversations] == list(reversed(world.conversations))
    for actual in conversations:
        model = world.conversations[actual["conversationId"]]
        assert (actual["title"], actual["labels"], actual["tenant"]) == (
            model.title,
            model.labels,
            model.tenant,
        )
        assert actual["runCount"] == len(model.runs)
        assert _run_id(actual["liveRun"]) == (model.live_run and model.live_run.id)
        assert [each["runId"] for each in actual["runs"]["nodes"]] == [run.id for run in reversed(model.runs)]
        for each in actual["runs"]["nodes"]:
            run = world.runs[each["runId"]]
            _compare_run(run, each)
            _compare_work(run, each)
            _compare_mail(run, each["messages"]["nodes"])
            _compare_views(run, each)


def compare_activity(reported, last_event_at):
    """It may trail the latest Event by a second."""
    assert text_of(last_event_at - SECOND) <= reported <= text_of(last_event_at)


def _compare_run(run, actual):
    assert (actual["number"], actual["status"], actual["pausedBy"]) == (run.number, run.status, run.paused_by)
    assert actual["completedAt"] == (None if run.live else text_of(run.status_changed_at))
    assert actual["metadata"] == run.metadata
    predecessor = run.predecessor.id if run.predecessor in run.conversation.runs else None
    assert _run_id(actual["continuedFrom"]) == predecessor
    compare_activity(actual["lastActivityAt"], run.last_event_at)
    assert set(_rows(actual["turns"])) == {
        (
            *turn.key.values(),
            turn.status,
            turn.session.member_id,
            turn.stop_reason,
            text_of(turn.started_at),
            text_of(turn.lease_expires_at),
        )
        for turn in run.turns
    }


def _compare_work(run, actual):
    assert _rows(actual["tasks"]) == [
        (task.id, task.status, task.owner, task.output, task.requires_approval) for task in run.tasks.values()
    ]
    assert _rows(actual["approvals"]) == [
        (approval.id, approval.status, approval.decided_by) for approval in run.approvals.values()
    ]


def _notice(metadata):
    about = (metadata.get(name) for name in ("taskId", "approvalId", "memberId", "turnId"))
    return metadata.get("notice"), next(filter(None, about), None)


def _compare_mail(run, nodes):
    """The model learns here what the product called a write's notices, and in which order it sent them."""
    actual = {
        each["messageId"]: (each["toMemberId"], *_notice(each["metadata"]), each["readAt"] is not None)
        for each in nodes
    }
    assert Counter(actual.values()) == Counter(
        (each.to, each.notice, each.about, each.read) for each in run.messages
    )
    named = {each.id for each in run.messages}
    unnamed = [key for key in actual if key not in named]
    for each in run.messages:
        if each.id is None:
            each.id = next(key for key in unnamed if actual[key][:3] == (each.to, each.notice, each.about))
            unnamed.remove(each.id)
    positions = {key: position for position, key in enumerate(actual)}
    run.messages.sort(key=lambda each: (each.sent_at, positions[each.id]))
    assert [
        (each["messageId"], each["sender"], each["fromMemberId"], each["actor"], each["readAt"] is not None)
        for each in nodes
    ] == [(each.id, each.sender, each.from_member, each.actor, each.read) for each in run.messages]


def _compare_views(run, actual):
    members = sorted(actual["members"], key=lambda each: each["memberId"])
    for each, (member_id, member) in zip(members, sorted(run.members.items()), strict=True):
        state = views.wake_state(run, member)
        assert each == {
            "memberId": member_id,
            "status": views.member_status(run, member),
            "unreadMessages": len(run.unread(member_id)),
            "wakeState": state,
            "nextWakeAt": text_of(member.due_at) if state in ("DUE", "BACKING_OFF") else None,
            "session": {"sessionId": member.session.id},
        }
    assert actual["view"] == {
        "phase": views.phase(run),
        "blockers": views.blockers(run),
        "stalls": views.stalls(run),
        "activeTurns": len(run.active_turns),
        "openTasks": len(run.open_tasks),
        "completedTasks": sum(task.status == "COMPLETED" for task in run.tasks.values()),
        "unreadMessages": len(run.unread()),
        "pendingApprovals": len(run.pending_approvals),
    }
