"""The model of ownership, lifecycle, Turns and deletion. A rule checks all it can before it changes anything."""

from functools import partial

from . import effects
from .state import COORDINATOR, Conversation, Member, Run, Session, Turn
from .world import Unchanged, refuse


def content(input):
    """A retry may come from a later Turn."""
    return {name: value for name, value in input.items() if name != "asTurn"}


def once(rule):
    """With a requestId, a late retry is a no-op."""

    def guarded(world, input):
        target = (
            world.run(input["runId"]) if "runId" in input else world.conversation(input["conversationId"])
        )
        request = (target, "request", input.get("requestId")), (rule, content(input))
        # A reused requestId and an unknown task may be refused in either order.
        world.note(NOT_FOUND="taskId" in input and input["taskId"] not in target.tasks)
        world.replay(*request)
        try:
            rule(world, input)
        except Unchanged:
            world.remember(*request)
            raise
        world.remember(*request)

    return guarded


def create_conversation(world, input):
    key = input["conversationId"]
    refuse(ID_RETIRED=key in world.retired)
    if key in world.conversations:
        world.replay(("conversation", key), input)
    refuse(SESSION_ALREADY_MAPPED=key in world.sessions)
    world.remember(("conversation", key), input)
    world.conversations[key] = Conversation(key, input.get("title"))
    world.sessions[key] = Session(key, world.conversations[key])


def update_conversation(world, input):
    conversation = world.conversations[input["conversationId"]]
    if conversation.title == input["title"]:
        raise Unchanged
    conversation.title = input["title"]


def create_run(world, input):
    conversation = world.conversation(input["conversationId"])
    run_id, origin, workers = input.get("runId"), input.get("originatingMessageId"), input["workers"]
    world.note(ID_RETIRED=run_id in world.retired or (conversation.id, origin) in world.retired)
    twins = [run for run in conversation.runs if origin and run.origin == origin]
    if twin := world.runs.get(run_id) or next(iter(twins), None):
        world.replay(("run", twin.id), {"runId": twin.id, "originatingMessageId": twin.origin} | input)
    predecessor = world.runs.get(input.get("continuedFromRunId"))
    if "continuedFromRunId" in input:
        foreign = predecessor and predecessor.conversation is not conversation
        world.note(NOT_FOUND=not predecessor, RUN_NOT_IN_CONVERSATION=foreign)
    for worker in workers:
        _note_new_session(world, worker["sessionId"])
    world.settle(LIVE_RUN_EXISTS=conversation.live_run)
    conversation.runs_ever += 1
    status = "STARTING" if input["starting"] else "RUNNING"
    run = Run(
        run_id, conversation, conversation.runs_ever, status, input["approvalPolicy"], origin, predecessor
    )
    world.remember(("run", run_id), {"originatingMessageId": None} | input)
    world.runs[run_id] = run
    conversation.runs.append(run)
    run.members[COORDINATOR] = Member(COORDINATOR, world.sessions[conversation.id])
    for worker in workers:
        _add_worker(world, run, worker)


def _note_new_session(world, session_id):
    world.note(SESSION_ALREADY_MAPPED=session_id in world.sessions, ID_RETIRED=session_id in world.retired)


def _note_mapping(world, run, session_id, input):
    """Returns whether this is a replay."""
    if session_id in world.sessions and world.was_given((run, "session", session_id), input):
        return True
    _note_new_session(world, session_id)
    world.note(IDEMPOTENCY_CONFLICT=session_id in world.sessions and world.sessions[session_id].run is run)
    world.note(RUN_TERMINAL=not run.live)
    return False


def _add_worker(world, run, worker):
    session = Session(worker["sessionId"], run.conversation, "WORKER", run, worker["memberId"])
    world.remember((run, "session", session.id), worker)
    world.sessions[session.id] = session
    member = run.members.setdefault(session.member_id, Member(session.member_id, session))
    if member.session is not session:
        old, member.session = member.session, session
        old.replaced = True
        effects.reset_wakes(member)
        effects.end_turns(old.active_turns, "CANCELLED", world.now)
        effects.remind(run, member.id)


def map_workers(world, input):
    run = world.run(input["runId"])
    new = [
        worker for worker in input["workers"] if not _note_mapping(world, run, worker["sessionId"], worker)
    ]
    if not new:
        raise Unchanged
    for worker in new:
        member, replaced = run.members.get(worker["memberId"]), worker.get("replacesSessionId")
        world.note(MEMBER_TAKEN=member and member.session.id != replaced)
        world.note(SESSION_NOT_IN_RUN=replaced and (not member or member.session.id != replaced))
    world.settle()
    for worker in new:
        _add_worker(world, run, worker)


def map_subagent(world, input):
    run, key = world.run(input["runId"]), input["sessionId"]
    if _note_mapping(world, run, key, input):
        raise Unchanged
    parent = world.sessions.get(input["parentSessionId"])
    world.settle(NOT_FOUND=not parent, SESSION_NOT_IN_RUN=not (parent and parent.is_in(run)))
    world.remember((run, "session", key), input)
    world.sessions[key] = Session(key, run.conversation, "SUBAGENT", run, None)


def _leave(world, input, target, *sources):
    run = world.run(input["runId"])
    if run.status == target:
        raise Unchanged
    refuse(RUN_TERMINAL=not run.live)
    refuse(INVALID_TRANSITION=sources and run.status not in sources)
    return run


def start_run(world, input):
    _leave(world, input, "RUNNING", "STARTING").status = "RUNNING"


def pause_run(world, input):
    run = world.runs[input["runId"]]
    if world.role == "user" and run.paused_by in ("COORDINATOR", "RECOVERY"):
        # A user's Stop takes over any other pause.
        run.paused_by = "USER"
        return
    effects.pause(_leave(world, input, "PAUSED", "RUNNING"), world.role.upper())


def resume_run(world, input):
    effects.resume(_leave(world, input, "RUNNING", "PAUSED"))


def end_run(status, world, input):
    effects.end_run(_leave(world, input, status), status)


def complete_run(world, input):
    run = _leave(world, input, "COMPLETED", "RUNNING")
    own = world.turn(run.conversation.id, input["turnId"]) if "turnId" in input else None
    if own:
        _note_finish(world, own, "COMPLETED")
        world.note(SESSION_NOT_IN_RUN=own.run is not run)
    others = [turn for turn in run.active_turns if turn is not own]
    unread = [message for message in run.unread() if not (own and own.active and message in own.mail)]
    world.settle(RUN_NOT_FINAL=others or unread or run.open_tasks or run.pending_approvals)
    if own and own.active:
        _finish(world, own, "COMPLETED")
    effects.end_run(run, "COMPLETED")


def recover(world, input):
    conversation = world.conversations[input["conversationId"]]
    active = [turn for run in conversation.runs for turn in run.active_turns]
    running = [run for run in conversation.runs if run.status == "RUNNING"]
    if not active and not running:
        raise Unchanged
    effects.end_turns([turn for turn in active if turn.status == "RUNNING"], "FAILED", world.now)
    effects.end_turns([turn for turn in active if turn.status == "QUEUED"], "STALE", world.now)
    for run in running:
        effects.pause(run, "RECOVERY")


def open_turn(starts, world, input):
    run, session = world.run(input["runId"]), world.sessions.get(input["sessionId"])
    world.note(RUN_TERMINAL=not run.live, RUN_NOT_RUNNING=run.status in ("STARTING", "PAUSED"))
    if not session:
        world.settle(NOT_FOUND=True, SESSION_NOT_IN_RUN=True)
    turn = session.turns.get(input["turnId"])
    world.note(SESSION_NOT_IN_RUN=session.replaced or not session.is_in(run))
    if turn:
        world.note(TURN_ENDED=starts and not turn.active)
        if starts and not turn.active and not turn.finished_by_holder:
            # Its holder must learn that it lost the Turn, even from a retry.
            world.settle(IDEMPOTENCY_CONFLICT=turn.run is not run)
        if turn.run is not run:
            world.settle(IDEMPOTENCY_CONFLICT=True)
        if not starts:
            raise Unchanged
        world.replay((turn, "start"), input)
    rivals = [
        each for each in session.active_turns if each.run is not run or (starts and each.status == "RUNNING")
    ]
    world.settle(TURN_IN_PROGRESS=rivals)
    turn = turn or add_turn(input["turnId"], session, run)
    if starts:
        world.remember((turn, "start"), input)
        effects.start_turn(turn, input.get("leaseSeconds"), world.now)


def add_turn(turn_id, session, run):
    turn = session.turns[turn_id] = Turn(turn_id, session, run)
    run.turns.append(turn)
    return turn


def heartbeat(world, input):
    turn = world.turn(input["sessionId"], input["turnId"])
    refuse(TURN_ENDED=not turn.active, INVALID_TRANSITION=turn.status == "QUEUED")
    if not turn.lease:
        raise Unchanged
    turn.expires = world.now + turn.lease


def _note_finish(world, turn, outcome):
    is_repeat = turn.finished_by_holder and turn.status == outcome
    world.note(TURN_ENDED=not turn.active and not is_repeat)
    world.note(INVALID_TRANSITION=turn.status == "QUEUED" and outcome != "CANCELLED")


def _finish(world, turn, outcome):
    turn.finished_by_holder = True
    effects.end_turns([turn], outcome, world.now)


def finish_turn(world, input):
    turn = world.turn(input["sessionId"], input["turnId"])
    _note_finish(world, turn, input["outcome"])
    world.settle()
    if not turn.active:
        raise Unchanged
    _finish(world, turn, input["outcome"])


def delete_run(world, input):
    if input["runId"] in world.retired:
        raise Unchanged
    run = world.run(input["runId"])
    refuse(RUN_IS_LIVE=run.live, TURN_IN_PROGRESS=run.active_turns)
    _remove(world, run)


def _remove(world, run):
    gone = [key for key, session in world.sessions.items() if session.run is run]
    world.retired |= {run.id, *gone, *([(run.conversation.id, run.origin)] if run.origin else [])}
    for key in gone:
        del world.sessions[key]
    for turn in run.turns:
        del turn.session.turns[turn.id]
    del world.runs[run.id]
    run.conversation.runs.remove(run)


def delete_conversation(world, input):
    if input["conversationId"] in world.retired:
        raise Unchanged
    conversation = world.conversation(input["conversationId"])
    refuse(RUN_IS_LIVE=conversation.live_run and not input["cancelLiveRun"])
    for run in list(conversation.runs):
        _remove(world, run)
    world.retired.add(conversation.id)
    del world.conversations[conversation.id], world.sessions[conversation.id]


RULES = {
    "createConversation": create_conversation,
    "updateConversation": once(update_conversation),
    "createRun": create_run,
    "mapWorkerSessions": map_workers,
    "mapSubagentSession": map_subagent,
    "startRun": once(start_run),
    "pauseRun": once(pause_run),
    "resumeRun": once(resume_run),
    "completeRun": complete_run,
    "failRun": partial(end_run, "FAILED"),
    "cancelRun": partial(end_run, "CANCELLED"),
    "abandonRun": partial(end_run, "ABANDONED"),
    "recoverConversation": once(recover),
    "queueTurn": partial(open_turn, False),
    "startTurn": partial(open_turn, True),
    "heartbeatTurn": heartbeat,
    "finishTurn": finish_turn,
    "deleteRun": delete_run,
    "deleteConversation": delete_conversation,
}
