"""The model of opening, renewing and finishing Turns."""

from functools import partial

from . import authority, effects
from .state import SECOND, Turn
from .world import Unchanged, refuse


def _is_confined(token):
    return token.role == "worker" or token.turn


def add_turn(turn_id, session, run):
    turn = session.turns[turn_id] = Turn(turn_id, session, run, run.clock.now)
    run.turns.append(turn)
    return turn


def open_turn(starts, world, input):
    run, session, turn = (
        world.run(input["runId"]),
        world.sessions.get(input["sessionId"]),
        world.find_turn(input),
    )
    if turn and turn.run is not run:
        world.note(IDEMPOTENCY_CONFLICT=world.token.reaches(turn.run.conversation))
    elif turn and not starts:
        raise Unchanged
    elif turn and turn.status != "QUEUED":
        # Its holder must learn that it lost the Turn, even from a retry.
        refuse(TURN_ENDED=not turn.active and not (turn.finished_by_holder and turn.started_at))
        refuse(IDEMPOTENCY_CONFLICT=not world.was_given((turn, "start"), input))
        raise Unchanged
    worker = authority.worker_of(world, run)
    world.settle(
        FORBIDDEN=worker and not (session and session.is_below(worker)),
        RUN_TERMINAL=not run.live,
        RUN_NOT_RUNNING=run.status in ("STARTING", "PAUSED"),
        SESSION_NOT_IN_RUN=not (session and session.is_current_in(run)),
    )
    refuse(
        TURN_IN_PROGRESS=any(
            each.run is not run or (starts and each.status == "RUNNING") for each in session.active_turns
        )
    )
    turn = turn or add_turn(input["turnId"], session, run)
    if starts:
        world.remember((turn, "start"), input)
        lease_seconds = input.get("leaseSeconds", 300 if _is_confined(world.token) else None)
        effects.start_turn(turn, lease_seconds, world.token.role)


def _note_cannot_hold(world, turn):
    """A Turn token's hold on its subagents ends with its own Turn."""
    if (own := world.token.turn) not in (None, turn):
        authority.note_not_running(world, own)
        world.note(SESSION_NOT_IN_RUN=own.run is not turn.run, NOT_FOUND=not world.find_turn(own.key))


def heartbeat(world, input):
    turn = world.turn(input)
    refuse(FORBIDDEN=authority.is_beyond(world.token, turn))
    _note_cannot_hold(world, turn)
    authority.note_not_running(world, turn)
    world.settle()
    if not turn.lease_seconds or (_is_confined(world.token) and not turn.run.live):
        raise Unchanged
    turn.lease_expires_at = world.clock.now + turn.lease_seconds * SECOND


def note_cannot_finish(world, turn, outcome):
    world.note(FORBIDDEN=authority.is_beyond(world.token, turn))
    if not (turn.finished_by_holder and turn.status == outcome):
        _note_cannot_hold(world, turn)
        if (turn.status, outcome) != ("QUEUED", "CANCELLED"):
            authority.note_not_running(world, turn)


def finish_turn(world, input):
    turn, outcome, retry_after = world.turn(input), input["outcome"], input.get("retryAfterSeconds")
    note_cannot_finish(world, turn, outcome)
    world.settle(INVALID_INPUT=retry_after is not None and (not turn.claim or outcome == "COMPLETED"))
    if not turn.active:
        raise Unchanged
    turn.finished_by_holder = True
    effects.end_turns([turn], outcome, retry_after)


RULES = {
    "queueTurn": partial(open_turn, False),
    "startTurn": partial(open_turn, True),
    "heartbeatTurn": heartbeat,
    "finishTurn": finish_turn,
}
