"""The model of the work inside a Run: messages, tasks, approvals and wakes."""

from graphlib import CycleError, TopologicalSorter

from . import effects
from .run_rules import add_turn, content, once
from .state import COORDINATOR, OPEN, Approval, Task
from .world import Unchanged, refuse


def _note_write(world, run, input, *member_ids):
    """What every write in a Run needs: that it is live, its members, and a Turn that has not ended."""
    world.note(RUN_TERMINAL=not run.live)
    world.note(NOT_FOUND=any(each and each not in run.members for each in member_ids))
    _note_holder(world, run, input)


def _note_holder(world, run, input):
    if holder := input.get("asTurn"):
        session = world.sessions.get(holder["sessionId"])
        turn = session and session.turns.get(holder["turnId"])
        world.note(NOT_FOUND=not turn, TURN_ENDED=turn and not turn.active)
        world.note(INVALID_TRANSITION=turn and turn.status == "QUEUED")
        world.note(SESSION_NOT_IN_RUN=turn and turn.run is not run)


def send(world, input):
    run, from_user = world.run(input["runId"]), "fromMemberId" not in input
    _note_write(world, run, input, input["toMemberId"], input.get("fromMemberId"))
    key = (run, "message", input["messageId"])
    world.replay(key, content(input))
    world.settle(RUN_NOT_RUNNING=from_user and run.status == "STARTING")
    world.remember(key, content(input))
    effects.deliver(run, input["toMemberId"], "USER" if from_user else "MEMBER", input["messageId"])
    if from_user and run.status == "PAUSED":
        effects.resume(run)


def acknowledge(world, input):
    run = world.run(input["runId"])
    named = [message for message in run.messages if message.id in input["messageIds"]]
    unread = [message for message in named if not message.read]
    world.settle(NOT_FOUND=len(named) < len(set(input["messageIds"])), RUN_TERMINAL=unread and not run.live)
    if not unread:
        raise Unchanged
    for message in unread:
        message.read = True


def create_tasks(world, input):
    run = world.run(input["runId"])
    new = [each for each in input["tasks"] if not world.was_given((run, "task", each["taskId"]), each)]
    if not new:
        raise Unchanged
    _note_write(world, run, input, *(each.get("ownerMemberId") for each in new))
    graph = {each["taskId"]: each["blockedBy"] for each in new}
    unknown = (
        {blocker for blockers in graph.values() for blocker in blockers} - graph.keys() - run.tasks.keys()
    )
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        world.note(INVALID_INPUT=True)
    world.settle(IDEMPOTENCY_CONFLICT=graph.keys() & run.tasks.keys(), NOT_FOUND=unknown)
    for each in new:
        world.remember((run, "task", each["taskId"]), each)
        run.tasks[each["taskId"]] = Task(each["taskId"], each.get("ownerMemberId"), each["blockedBy"])
    for key in graph:
        effects.announce_if_ready(run, run.tasks[key])


def update_task(world, input):
    run = world.runs[input["runId"]]
    task = run.tasks.get(input["taskId"])
    refuse(NOT_FOUND=not task)
    status, owner = input.get("status", task.status), input.get("ownerMemberId", task.owner)
    if (status, owner) == (task.status, task.owner):
        _note_holder(world, run, input)
        world.settle()
        raise Unchanged
    _note_write(world, run, input, input.get("ownerMemberId"))
    world.settle(
        INVALID_TRANSITION=task.status not in OPEN,
        TASK_BLOCKED=(status in ("IN_PROGRESS", "COMPLETED") and run.is_blocked(task))
        or (status == "IN_PROGRESS" and not owner),
    )
    reassigned, task.owner = owner != task.owner, owner
    if status not in OPEN:
        effects.close_task(run, task, status)
        return
    task.status = status
    if reassigned:
        effects.announce_if_ready(run, task)


def request_approval(world, input):
    run, member = world.run(input["runId"]), input["memberId"]
    _note_write(world, run, input, member)
    key = (run, "approval", input["approvalId"])
    world.replay(key, content(input))
    task = run.tasks.get(input.get("taskId"))
    world.settle(
        NOT_FOUND="taskId" in input and not task,
        INVALID_TRANSITION=task and task.status not in OPEN,
        TASK_BLOCKED=task and run.is_blocked(task),
    )
    world.remember(key, content(input))
    for earlier in run.pending_approvals:
        if task and (earlier.member, earlier.task) == (member, task):
            earlier.status = "SUPERSEDED"
    approval = run.approvals[input["approvalId"]] = Approval(
        input["approvalId"], member, task, input["content"]
    )
    if run.policy == "AUTOMATIC":
        effects.decide(run, approval, "APPROVED")
    elif run.policy == "COORDINATOR":
        effects.deliver(run, COORDINATOR)


def decide_approval(world, input):
    status = "APPROVED" if input["decision"] == "APPROVE" else "CHANGES_REQUESTED"
    refuse(INVALID_INPUT=status != "APPROVED" and "feedback" not in input)
    run = world.run(input["runId"])
    approval = run.approvals.get(input["approvalId"])
    refuse(NOT_FOUND=not approval)
    forbidden = world.role not in ("admin", run.policy.lower())
    if not forbidden and world.was_given((approval, "decided by", world.role), input):
        raise Unchanged
    world.settle(
        FORBIDDEN=forbidden,
        APPROVAL_NOT_PENDING=approval.status != "PENDING",
        RUN_TERMINAL=not run.live,
        RUN_NOT_RUNNING=run.status in ("STARTING", "PAUSED"),
    )
    world.remember((approval, "decided by", world.role), input)
    effects.decide(run, approval, status)


def cancel_approval(world, input):
    run = world.run(input["runId"])
    approval = run.approvals.get(input["approvalId"])
    refuse(NOT_FOUND=not approval)
    if approval.status == "CANCELLED":
        raise Unchanged
    refuse(APPROVAL_NOT_PENDING=approval.status != "PENDING", RUN_TERMINAL=not run.live)
    approval.status = "CANCELLED"


def claim_wakes(world, input):
    runs = [world.run(input["runId"])] if "runId" in input else list(world.runs.values())
    wakes = {
        (wake["turn"]["run"]["runId"], wake["memberId"]): wake
        for wake in (world.answer or {}).get("wakes", [])
    }
    earlier = [turn for run in world.runs.values() for turn in run.turns if turn.claim == input["claimId"]]
    if earlier:
        assert {wake["turn"]["turnId"] for wake in wakes.values()} == {
            turn.id for turn in earlier if turn.active
        }
        raise Unchanged
    due = {
        (run.id, each.id): (run, each)
        for run in runs
        for each in run.members.values()
        if run.can_wake(each, world.now)
    }
    # Which members a claim takes, when more are due than its limit, is the product's choice.
    assert wakes.keys() <= due.keys()
    assert len(wakes) == min(len(due), input["limit"])
    if not wakes:
        raise Unchanged
    for key, wake in wakes.items():
        run, member = due[key]
        turn = add_turn(wake["turn"]["turnId"], member.session, run)
        turn.claim, turn.attempt, turn.mail = input["claimId"], member.failed_wakes + 1, run.unread(member.id)
        effects.start_turn(turn, input["leaseSeconds"], world.now)
        assert wake["attempt"] == turn.attempt
        assert [each["messageId"] for each in wake["messages"]] == [each.id for each in turn.mail]


RULES = {
    "sendGroupMessage": send,
    "sendMessage": send,
    "acknowledgeMessages": acknowledge,
    "createTasks": create_tasks,
    "updateTask": once(update_task),
    "requestApproval": request_approval,
    "decideApproval": decide_approval,
    "cancelApproval": cancel_approval,
    "claimWakes": claim_wakes,
}
