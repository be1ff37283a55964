"""Who may do what. The order of checks is scope, role, replay, Turn."""

from .state import COORDINATOR
from .world import refuse

# The mutations that take asTurn, by whose Turn may make them.
OF_ANY_TURN = {
    *("sendMessage", "acknowledgeMessages", "createTasks", "updateTask", "requestApproval", "cancelApproval"),
    *("mapSubagentSession", "queueTurn", "startTurn"),
}
OF_ROOTS_TURN = {
    *("pauseRun", "resumeRun", "completeRun", "failRun", "cancelRun", "abandonRun", "updateRun"),
    *("mapWorkerSessions", "decideApproval"),
}
OF_TURNS = OF_ANY_TURN | OF_ROOTS_TURN
HOLDING = {"heartbeatTurn", "finishTurn"}
_OF_ANYONE = {"createToken", "revokeToken"}


def role_allows(role, mutation):
    return {
        "reader": mutation in _OF_ANYONE,
        "user": mutation
        in _OF_ANYONE | {"sendGroupMessage", "pauseRun", "resumeRun", "cancelRun", "decideApproval"},
        "worker": mutation in _OF_ANYONE | OF_ANY_TURN | HOLDING | {"claimWakes"},
        "coordinator": not mutation.startswith("delete"),
        "admin": True,
    }[role]


def admit(world, mutation, input):
    """All that can be judged by the token alone."""
    token = world.token
    # A later Turn that took the id of a deleted one does not inherit its tokens.
    is_superseded = token.turn and world.find_turn(token.turn.key) not in (None, token.turn)
    refuse(UNAUTHENTICATED=not token.is_valid(world.clock) or is_superseded)
    is_forbidden = (
        not role_allows(token.role, mutation)
        or (token.turn and mutation not in OF_TURNS | HOLDING)
        or (token.role == "worker" and mutation in OF_TURNS and not world.as_turn)
    )
    if is_forbidden and token.is_scoped:
        if "conversationId" in input:
            world.conversation(input["conversationId"])
        elif "runId" in input:
            world.run(input["runId"])
        elif "turnId" in input:
            world.turn(input)
    refuse(FORBIDDEN=is_forbidden)
    refuse(INVALID_INPUT="asTurn" in input and mutation not in OF_TURNS)


def is_beyond(token, turn):
    """Whether that Turn is one that the token may not name."""
    if token.role == "worker" and turn.session.top.role == "COORDINATOR":
        return True
    return token.turn not in (None, turn) and not turn.session.is_below(token.turn.session)


def note_not_running(world, turn):
    world.note(TURN_ENDED=not turn.active, INVALID_TRANSITION=turn.status == "QUEUED")


def worker_of(world, run):
    """The author's Session if it may do only what a worker may. None if the write may do anything in the Run."""
    if not world.as_turn:
        return None
    turn = world.turn(world.as_turn)
    world.note(NOT_FOUND=world.token.turn and not world.find_turn(world.token.turn.key))
    for each in filter(None, {turn, world.token.turn}):
        note_not_running(world, each)
        world.note(SESSION_NOT_IN_RUN=each.run is not run)
    world.settle(FORBIDDEN=is_beyond(world.token, turn))
    return None if turn.session.role == "COORDINATOR" else turn.session


def require_root(world, run):
    world.settle(FORBIDDEN=worker_of(world, run))


def require_member(world, run, *member_ids):
    """A worker, and any subagent, acts only for the member above it."""
    worker = worker_of(world, run)
    world.settle(FORBIDDEN=worker and any(each != worker.top.member_id for each in member_ids))
    return worker


def acting_member(world):
    """Whose doing the write is. A person is no member."""
    if world.as_turn:
        return world.find_turn(world.as_turn).session.top.member_id
    return None if world.token.role == "user" else COORDINATOR


def may_decide(token, run):
    return token.role in ("admin", run.policy.lower())


def may_resume(world, run):
    lifts_a_stop = run.paused_by == "USER" and world.token.role not in ("user", "admin")
    return not lifts_a_stop and not (run.paused_by == "BUDGET" and world.as_turn)
