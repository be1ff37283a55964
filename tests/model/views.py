"""What the product must say of a Run and its members. Each answer is the first, or all, of a table's rows that fit."""

from .state import COORDINATOR


def _fitting(**conditions):
    return [name for name, fits in conditions.items() if fits]


def member_status(run, member):
    started = [turn for turn in member.session.turns.values() if turn.run is run and turn.started_at]
    last = max(started, key=lambda turn: turn.started_at, default=None)
    return {"RUNNING": "WORKING", "FAILED": "FAILED"}.get(last and last.status, "IDLE")


def wake_state(run, member):
    return _fitting(
        NONE=not run.unread(member.id),
        # An ended Run shows nothing of what its root does in a later one.
        BUSY=any(run.live or turn.run is run for turn in member.session.active_turns),
        HELD=run.status != "RUNNING",
        EXHAUSTED=run.is_exhausted(member),
        BACKING_OFF=member.due_at > run.clock.now,
        DUE=True,
    )[0]


def blockers(run):
    return _fitting(
        ACTIVE_TURNS=run.active_turns,
        OPEN_TASKS=run.open_tasks,
        UNREAD_MESSAGES=run.blocking_mail(),
        PENDING_APPROVALS=run.pending_approvals,
    )


def phase(run):
    return _fitting(
        STARTING=run.status == "STARTING",
        PAUSED=run.status == "PAUSED",
        ENDED=not run.live,
        FINALIZING=run.tasks and not run.open_tasks,
        MEMBERS_WORKING=any(turn.status == "RUNNING" for turn in run.turns),
        AWAITING_APPROVAL=run.pending_approvals,
        DISPATCHING=run.unread(),
        WAITING=run.open_tasks,
        COORDINATING=True,
    )[0]


def stalls(run):
    if not run.live:
        return []
    has_passed, members, root = run.clock.has_passed, run.members.values(), run.members[COORDINATOR].session
    is_done_and_quiet = (
        run.tasks and not run.open_tasks and run.is_still() and has_passed(60, run.last_event_at)
    )
    return _fitting(
        WAKES_EXHAUSTED=any(run.is_exhausted(member) for member in members),
        UNCLAIMED_MAIL=any(
            wake_state(run, each) == "DUE" and has_passed(60, each.due_at) for each in members
        ),
        UNSTARTED_TURN=any(
            has_passed(60, turn.created_at)
            and all(each.status == "QUEUED" for each in turn.session.active_turns)
            for turn in run.active_turns
        ),
        BLOCKED_BY_EARLIER_RUN=run.unread(COORDINATOR)
        and any(turn.run is not run for turn in root.active_turns),
        UNLEASED_TURN=any(
            turn.status == "RUNNING" and not turn.lease_seconds and has_passed(600, turn.started_at)
            for turn in run.turns
        ),
        IDLE=run.idleness.noticed or is_done_and_quiet,
        AWAITING_RESUME=run.paused_by in ("BUDGET", "RECOVERY") and has_passed(60, run.status_changed_at),
    )
