"""The model of the work inside a Run: messages, tasks and approvals."""

from graphlib import CycleError, TopologicalSorter

from . import authority, effects, mail
from .run_rules import once
from .state import COORDINATOR, OPEN, Approval, Idleness, Message, Task
from .world import Unchanged, refuse


def _note_write(world, run, *member_ids):
    """What every write in a Run needs: that it is live, and has these members."""
    world.note(RUN_TERMINAL=not run.live)
    world.note(NOT_FOUND=any(each and each not in run.members for each in member_ids))


def send(world, input):
    run, from_member, to = world.run(input["runId"]), input.get("fromMemberId"), input["toMemberId"]
    key = (run, "message", input["messageId"])
    world.replay(key, input)
    authority.require_member(world, run, from_member)
    _note_write(world, run, to, from_member)
    world.settle(RUN_NOT_RUNNING=not from_member and run.status == "STARTING")
    world.remember(key, input)
    sender = "MEMBER" if from_member else "USER"
    mail.deliver(run, Message(input["messageId"], sender, from_member, to, world.token.name, world.clock.now))
    if sender == "USER":
        run.wakes_in_a_row, run.idleness = 0, Idleness()
        if run.status == "PAUSED" and authority.may_resume(world, run):
            effects.get_going(run)


def acknowledge(world, input):
    run = world.run(input["runId"])
    named = [message for message in run.messages if message.id in input["messageIds"]]
    refuse(NOT_FOUND=len(named) < len(input["messageIds"]))
    unread = [message for message in named if not message.read]
    if not unread:
        raise Unchanged
    authority.require_member(world, run, *(message.to for message in unread))
    refuse(RUN_TERMINAL=not run.live)
    mail.mark_read(run, unread)


def create_tasks(world, input):
    run = world.run(input["runId"])
    new = [each for each in input["tasks"] if not world.was_given((run, "task", each["taskId"]), each)]
    if not new:
        raise Unchanged
    graph = {each["taskId"]: each["blockedBy"] for each in new}
    refuse(IDEMPOTENCY_CONFLICT=graph.keys() & run.tasks.keys())
    authority.worker_of(world, run)
    _note_write(world, run, *(each.get("ownerMemberId") for each in new))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        world.note(INVALID_INPUT=True)
    world.settle(NOT_FOUND={each for blockers in graph.values() for each in blockers} - {*graph, *run.tasks})
    for each in new:
        key = each["taskId"]
        world.remember((run, "task", key), each)
        run.tasks[key] = Task(key, each.get("ownerMemberId"), each["blockedBy"], each["requiresApproval"])
    effects.work_changed(run)
    for key in graph:
        effects.announce_if_ready(run, run.tasks[key])


def update_task(world, run, input):
    task = run.tasks.get(input["taskId"])
    refuse(NOT_FOUND=not task)
    status, owner = input.get("status", task.status), input.get("ownerMemberId", task.owner)
    # A worker changes a task that it owns, or takes one that has no owner.
    worker = authority.require_member(world, run, task.owner or owner)
    if (status, owner) == (task.status, task.owner):
        raise Unchanged
    _note_write(world, run, owner)
    if task.requires_approval:
        world.note(FORBIDDEN=worker and status not in OPEN)
        world.note(FORBIDDEN=status == "COMPLETED" and not authority.may_decide(world.token, run))
    world.settle(
        INVALID_TRANSITION=task.status not in OPEN,
        TASK_BLOCKED=(status in ("IN_PROGRESS", "COMPLETED") and run.is_blocked(task))
        or (status == "IN_PROGRESS" and not owner),
    )
    effects.move_task(run, task, status, owner, authority.acting_member(world))


def request_approval(world, input):
    run, member, approval_id = world.run(input["runId"]), input["memberId"], input["approvalId"]
    world.replay((run, "approval", approval_id), input)
    worker, task = authority.require_member(world, run, member), run.tasks.get(input.get("taskId"))
    _note_write(world, run, member)
    world.settle(
        NOT_FOUND="taskId" in input and not task,
        FORBIDDEN=worker and task and task.owner != member,
        INVALID_TRANSITION=task and task.status not in OPEN,
        TASK_BLOCKED=task and run.is_blocked(task),
    )
    world.remember((run, "approval", approval_id), input)
    if task:
        task.requires_approval = True
        for earlier in run.pending_approvals:
            if (earlier.member, earlier.task) == (member, task):
                earlier.status = "SUPERSEDED"
    approval = run.approvals[approval_id] = Approval(
        approval_id, member, task, input["content"], world.clock.now
    )
    effects.work_changed(run)
    if run.policy == "AUTOMATIC":
        effects.decide(run, approval, "APPROVED", "system", authority.acting_member(world))
    elif run.policy == "COORDINATOR":
        mail.notify(run, COORDINATOR, "APPROVAL_REQUESTED", approval_id)


def _approval(world, input):
    run = world.run(input["runId"])
    refuse(NOT_FOUND=input["approvalId"] not in run.approvals)
    return run, run.approvals[input["approvalId"]]


def decide_approval(world, input):
    status = "APPROVED" if input["decision"] == "APPROVE" else "CHANGES_REQUESTED"
    refuse(INVALID_INPUT=status != "APPROVED" and "feedback" not in input)
    (run, approval), name = _approval(world, input), world.token.name
    refuse(FORBIDDEN=not authority.may_decide(world.token, run))
    if world.was_given((approval, "decided by", name), input):
        raise Unchanged
    authority.require_root(world, run)
    refuse(
        APPROVAL_NOT_PENDING=approval.status != "PENDING",
        RUN_TERMINAL=not run.live,
        RUN_NOT_RUNNING=run.status == "STARTING",
    )
    world.remember((approval, "decided by", name), input)
    effects.decide(run, approval, status, name, authority.acting_member(world))


def cancel_approval(world, input):
    run, approval = _approval(world, input)
    if approval.status == "CANCELLED":
        raise Unchanged
    authority.require_member(world, run, approval.member)
    refuse(APPROVAL_NOT_PENDING=approval.status != "PENDING", RUN_TERMINAL=not run.live)
    effects.cancel_approval(run, approval, authority.acting_member(world))


RULES = {
    "sendGroupMessage": send,
    "sendMessage": send,
    "acknowledgeMessages": acknowledge,
    "createTasks": create_tasks,
    "updateTask": once(update_task),
    "requestApproval": request_approval,
    "decideApproval": decide_approval,
    "cancelApproval": cancel_approval,
}
