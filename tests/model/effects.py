"""What follows from a write that was accepted, and from a watchdog's round."""

from . import mail
from .state import COORDINATOR, OPEN, SECOND, Idleness


def set_status(run, status, paused_by=None):
    run.status, run.paused_by, run.status_changed_at = status, paused_by, run.clock.now
    if status != "RUNNING":
        end_turns([turn for turn in run.turns if turn.status == "QUEUED"], "CANCELLED")


def pause(run, cause):
    set_status(run, "PAUSED", cause)
    for turn in run.active_turns:
        turn.saw_a_pause = bool(turn.claim)


def get_going(run):
    was_paused = run.status == "PAUSED"
    set_status(run, "RUNNING")
    run.wakes_in_a_row = 0
    for member in run.members.values():
        mail.start_afresh(run, member)
        is_reminded_later = any(turn.saw_a_pause and turn.run is run for turn in member.session.active_turns)
        if was_paused and not is_reminded_later:
            mail.remind(run, member.id, "RUN_RESUMED")


def end_run(run, status):
    set_status(run, status)
    for approval in run.pending_approvals:
        approval.status = "CANCELLED"


def start_turn(turn, lease_seconds, role):
    turn.status, turn.started_at = "RUNNING", turn.run.clock.now
    turn.lease_seconds, turn.holder_role = lease_seconds, role
    turn.lease_expires_at = lease_seconds and turn.started_at + lease_seconds * SECOND


def end_turns(turns, status, retry_after=None):
    """Turns that end in one write. Only those that ran, in a live Run, have more to them than their own end."""
    ran = [
        turn
        for turn in turns
        if turn.status == "RUNNING" and turn.run.live and not turn.session.top.replaced_by
    ]
    for turn in turns:
        _stop(turn, status)
    for turn in ran:
        if status == "FAILED" and turn.session.parent:
            mail.notify(turn.run, turn.session.top.member_id, "SUBAGENT_FAILED", turn.id)
        elif status == "FAILED":
            _release_tasks(turn.run, turn.session.member_id)
    # The coordinator first, so that it is reminded of its own work before it hears of exhausted workers.
    for turn in sorted(ran, key=lambda turn: turn.session.member_id != COORDINATOR):
        if member := turn.run.members.get(turn.session.member_id):
            _succeed(turn, member) if status == "COMPLETED" else _give_up(turn, member, retry_after)


def _stop(turn, status):
    now, live_run = turn.run.clock.now, turn.run.conversation.live_run
    turn.status, turn.ended_at, turn.lease_expires_at = status, now, None
    if status == "COMPLETED":
        for message in turn.mail:
            message.read = True
    # Nobody is due while busy.
    for member in live_run.members.values() if live_run else ():
        if member.session is turn.session:
            member.due_at = max(member.due_at, now)


def _release_tasks(run, member_id):
    for task in run.open_tasks:
        if (task.owner, task.status) == (member_id, "IN_PROGRESS"):
            task.status = "PENDING"
            work_changed(run)


def _succeed(turn, member):
    run = turn.run
    if turn.claim:
        mail.start_afresh(run, member)
    mail.end_wait(run, member)
    if turn.saw_a_pause and run.status == "RUNNING":
        mail.remind(run, member.id, "RUN_RESUMED")


def _give_up(turn, member, retry_after):
    run, was_resumed = turn.run, turn.saw_a_pause and turn.run.status == "RUNNING"
    withdrawn = mail.withdraw(run, turn.mail)
    if turn.status == "FAILED":
        reminder = "TURN_FAILED"
    elif was_resumed:
        reminder = "RUN_RESUMED"
    else:
        reminder = withdrawn and not member.session.active_turns and "WORK_REMAINS"
    # A reminder continues the wake's count, or reading one's mail and failing could go on for ever.
    if reminder and mail.remind(run, member.id, reminder) and turn.claim and not was_resumed:
        member.failed_wakes = turn.attempt - 1
    if turn.claim and run.unread(member.id):
        _retry(turn, member, retry_after)


def _retry(wake, member, retry_after):
    run = wake.run
    is_excused = wake.status == "CANCELLED" and (wake.saw_a_pause or retry_after is not None)
    member.failed_wakes += not is_excused
    if run.is_exhausted(member):
        if member.id != COORDINATOR:
            mail.notify(run, COORDINATOR, "WAKES_EXHAUSTED", member.id)
        return
    if retry_after is None:
        retry_after = 0 if is_excused else run.retry_delays[member.failed_wakes - 1]
    member.due_at = run.clock.now + retry_after * SECOND


def work_changed(run):
    """A task or an approval has changed, so the Run has yet to be found idle, and to be told."""
    run.idleness = Idleness()


def announce_if_ready(run, task):
    if task.owner and task.status in OPEN and not run.is_blocked(task):
        mail.notify(run, task.owner, "TASK_READY", task.id)


def cancel_approval(run, approval, by_member):
    approval.status = "CANCELLED"
    work_changed(run)
    if approval.member != by_member:
        mail.notify(run, approval.member, "APPROVAL_CANCELLED", approval.id)


def move_task(run, task, status, owner, by_member):
    is_reassigned, task.status, task.owner = owner != task.owner, status, owner
    work_changed(run)
    for approval in run.pending_approvals:
        if approval.task is task and (is_reassigned or status not in OPEN):
            cancel_approval(run, approval, by_member)
    if is_reassigned:
        announce_if_ready(run, task)
    if status == "COMPLETED":
        run.wakes_in_a_row = 0
        if owner not in (None, COORDINATOR):
            mail.notify(run, COORDINATOR, "TASK_COMPLETED", task.id)
    for other in run.open_tasks:
        if task.id in other.blocked_by:
            announce_if_ready(run, other)


def decide(run, approval, status, decided_by, by_member):
    approval.status, approval.decided_by = status, decided_by
    work_changed(run)
    mail.notify(run, approval.member, "APPROVAL_DECIDED", approval.id)
    if status == "APPROVED" and (task := approval.task):
        task.output = approval.content
        move_task(run, task, "COMPLETED", task.owner, by_member)


def conclude(run):
    """What holds of a live Run after every write, whatever that was."""
    idleness, root = run.idleness, run.members[COORDINATOR].session
    if run.is_still() and (run.open_tasks or run.pending_approvals):
        idleness.since = idleness.since or run.clock.now
    else:
        idleness.since, idleness.noticed = None, False
    withdrawn = mail.withdraw(run, run.unread())
    # A coordinator has not been told by a notice that it never saw. One that is up has had its chance.
    if idleness.notice in withdrawn and not root.active_turns:
        idleness.notice = None
    reminded = [
        member_id
        for member_id in {message.to for message in withdrawn}
        if not run.members[member_id].session.active_turns and mail.remind(run, member_id, "WORK_REMAINS")
    ]
    if reminded or withdrawn:
        conclude(run)


def watch(run):
    """A watchdog's round. Returns the Turns whose leases had lapsed."""
    lapsed = [turn for turn in run.turns if turn.lease_expires_at and turn.lease_expires_at <= run.clock.now]
    end_turns(lapsed, "FAILED")
    if run.live:
        conclude(run)
        idleness = run.idleness
        if idleness.since and run.clock.has_passed(5, idleness.since):
            idleness.noticed = True
            idleness.notice = idleness.notice or mail.notify(run, COORDINATOR, "RUN_IDLE")
    return lapsed
