"""What follows from a write that was accepted."""

from .state import BACK_OFF, COORDINATOR, OPEN, Message


def deliver(run, to, sender="SYSTEM", message_id=None, *, of_failure=False):
    if not of_failure or not run.unread(to):
        reset_wakes(run.members[to])
    run.messages.append(Message(message_id, sender, to))


def reset_wakes(member):
    member.failed_wakes = member.due = 0


def remind(run, member_id, **options):
    if is_stalled := run.has_unfinished_work(member_id) and not run.unread(member_id):
        deliver(run, member_id, **options)
    return is_stalled


def pause(run, cause):
    run.status, run.paused_by = "PAUSED", cause
    _cancel_queued_turns(run)


def resume(run):
    run.status, run.paused_by = "RUNNING", None
    for member in run.members.values():
        reset_wakes(member)
        remind(run, member.id)


def end_run(run, status):
    run.status, run.paused_by = status, None
    _cancel_queued_turns(run)
    for approval in run.pending_approvals:
        approval.status = "CANCELLED"


def _cancel_queued_turns(run):
    for turn in run.active_turns:
        if turn.status == "QUEUED":
            turn.status = "CANCELLED"


def start_turn(turn, lease, now):
    turn.status, turn.lease, turn.expires = "RUNNING", lease, lease and now + lease
    turn.session.last_started[turn.run] = turn


def end_turns(turns, status, now):
    """Turns that end in one write. Only those that ran, for a current member, have any further effect."""
    ran = [
        turn
        for turn in turns
        if turn.status == "RUNNING" and turn.session.member_id and not turn.session.replaced
    ]
    for turn in turns:
        turn.status, turn.expires = status, None
    for turn in ran:
        if status == "COMPLETED":
            _succeed(turn)
        elif turn.run.live:
            _give_up(turn, now)


def _succeed(turn):
    for message in turn.mail:
        message.read = True
    reset_wakes(turn.run.members[turn.session.member_id])


def _give_up(turn, now):
    run = turn.run
    member = run.members[turn.session.member_id]
    if turn.status == "FAILED":
        for task in run.open_tasks:
            if task.owner == member.id:
                task.status = "PENDING"
        # A wake's own mail is unread, unless it was acknowledged during the Turn.
        if remind(run, member.id, of_failure=True) and turn.claim:
            member.failed_wakes = turn.attempt - 1
    if turn.claim and run.unread(member.id):
        member.failed_wakes += 1
        if member.failed_wakes <= len(BACK_OFF):
            member.due = now + BACK_OFF[member.failed_wakes - 1]
        elif member.id != COORDINATOR:
            deliver(run, COORDINATOR, of_failure=True)


def announce_if_ready(run, task):
    if task.owner and task.status in OPEN and not run.is_blocked(task):
        deliver(run, task.owner)


def close_task(run, task, status):
    task.status = status
    for approval in run.pending_approvals:
        if approval.task is task:
            approval.status = "CANCELLED"
    if status == "COMPLETED" and task.owner not in (None, COORDINATOR):
        deliver(run, COORDINATOR)
    for other in run.open_tasks:
        if task.id in other.blocked_by:
            announce_if_ready(run, other)


def decide(run, approval, status):
    approval.status = status
    if status == "APPROVED" and approval.task:
        approval.task.output = approval.content
        close_task(run, approval.task, "COMPLETED")
    deliver(run, approval.member)
