"""Delivering, reading and withdrawing mail, and what that does to a member's tries."""

from .state import COORDINATOR, OPEN, REMINDERS, Message


def start_afresh(run, member):
    member.failed_wakes, member.due_at = 0, run.clock.now


def end_wait(run, member):
    member.due_at = min(member.due_at, run.clock.now)


def deliver(run, message):
    member = run.members[message.to]
    gives_more_tries = message.sender == "USER" or message.from_member == COORDINATOR
    if not run.unread(member.id) or (run.is_exhausted(member) and gives_more_tries):
        start_afresh(run, member)
    elif message.notice != "WAKES_EXHAUSTED":
        end_wait(run, member)
    run.messages.append(message)
    return message


def notify(run, to, notice, about=None):
    return deliver(run, Message(None, "SYSTEM", None, to, "system", run.clock.now, notice, about))


def remind(run, member_id, notice):
    """Returns whether the member needed it."""
    if is_needed := bool(run.has_unfinished_work(member_id) and not run.unread(member_id)):
        notify(run, member_id, notice)
    return is_needed


def mark_read(run, messages):
    """Failures count only while the same oldest message is unread, but reading never lifts exhaustion."""
    for member in run.members.values():
        if (
            member.failed_wakes
            and not run.is_exhausted(member)
            and set(run.unread(member.id)[:1]) & set(messages)
        ):
            start_afresh(run, member)
    for message in messages:
        message.read = True


def _is_wanted(run, message):
    if message.notice == "TASK_READY":
        task = run.tasks[message.about]
        return task.status in OPEN and task.owner == message.to
    if message.notice == "APPROVAL_REQUESTED":
        return run.approvals[message.about].status == "PENDING"
    if message.notice == "RUN_IDLE":
        return message is run.idleness.notice and run.idleness.noticed
    return message.notice not in REMINDERS or run.has_unfinished_work(message.to)


def withdraw(run, candidates):
    """Marks read those that ask for something in vain and that no running wake carries. Returns them."""
    carried = {message for turn in run.active_turns for message in turn.mail}
    unwanted = [each for each in candidates if not (each.read or each in carried or _is_wanted(run, each))]
    mark_read(run, unwanted)
    return unwanted
