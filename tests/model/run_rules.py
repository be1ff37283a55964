"""The model of ownership, lifecycle and deletion. A rule checks all it can before it changes anything."""

from functools import partial

from . import authority, effects, mail, turn_rules
from .state import COORDINATOR, Conversation, Member, Run, Session
from .world import Unchanged, refuse


def once(rule):
    """With a requestId, a late retry is a no-op."""

    def guarded(world, input):
        target = (
            world.run(input["runId"]) if "runId" in input else world.conversation(input["conversationId"])
        )
        request = (target, "request", input.get("requestId")), (rule, input)
        # A reused requestId and an unknown task may be refused in either order.
        world.note(NOT_FOUND="taskId" in input and input["taskId"] not in target.tasks)
        world.replay(*request)
        try:
            rule(world, target, input)
        except Unchanged:
            world.remember(*request)
            raise
        world.remember(*request)

    return guarded


def _note_new_session(world, session_id):
    world.note_retired(session_id)
    if session := world.sessions.get(session_id):
        is_seen = world.token.reaches(session.conversation)
        world.note(SESSION_ALREADY_MAPPED=is_seen, ID_TAKEN=not is_seen)


def create_conversation(world, input):
    key, token, tenant = input["conversationId"], world.token, input.pop("tenant", None)
    is_another = token.conversation and token.conversation.id != key
    refuse(FORBIDDEN=is_another or (token.tenant and tenant not in (None, token.tenant)))
    if (twin := world.conversations.get(key)) and token.reaches(twin):
        refuse(IDEMPOTENCY_CONFLICT=tenant not in (None, twin.tenant))
        world.replay((twin,), input)
    _note_new_session(world, key)
    world.settle()
    conversation = Conversation(
        key, world.clock.now, input.get("title"), input["labels"], tenant or token.tenant
    )
    world.conversations[key], world.sessions[key] = (
        conversation,
        Session(key, conversation, input.get("agentId")),
    )
    world.remember((conversation,), input)


def update_conversation(world, conversation, input):
    old = {"title": conversation.title, "labels": conversation.labels, "tenant": conversation.tenant}
    new = {name: input.get(name, value) for name, value in old.items()}
    if new == old:
        raise Unchanged
    if new["tenant"] != old["tenant"]:
        refuse(FORBIDDEN=world.token.is_scoped, INVALID_INPUT=old["tenant"])
    vars(conversation).update(new)


def create_run(world, input):
    conversation, token = world.conversation(input["conversationId"]), world.token
    run_id, origin, workers = input.get("runId"), input.get("originatingMessageId"), input["workers"]
    world.note_retired(run_id)
    world.note_retired((conversation.id, origin))
    twins = [run for run in conversation.runs if origin and run.origin == origin]
    if twin := world.runs.get(run_id) or next(iter(twins), None):
        if not token.reaches(twin.conversation):
            world.settle(ID_TAKEN=True)
        world.replay((twin,), {"runId": twin.id, "originatingMessageId": twin.origin} | input)
    predecessor = world.runs.get(input.get("continuedFromRunId"))
    if "continuedFromRunId" in input:
        is_seen = predecessor and token.reaches(predecessor.conversation)
        is_foreign = is_seen and predecessor.conversation is not conversation
        world.note(NOT_FOUND=not is_seen, RUN_NOT_IN_CONVERSATION=is_foreign)
    for worker in workers:
        _note_new_session(world, worker["sessionId"])
    world.settle(LIVE_RUN_EXISTS=conversation.live_run)
    conversation.runs_ever += 1
    run = world.runs[run_id] = Run(
        run_id,
        conversation,
        world.clock,
        conversation.runs_ever,
        "STARTING" if input["starting"] else "RUNNING",
        input["approvalPolicy"],
        origin,
        predecessor,
        input.get("retryDelaysSeconds", [60, 300]),
        input.get("wakeBudget", 1000),
        **dict.fromkeys(("created_at", "status_changed_at", "last_event_at"), world.clock.now),
    )
    world.remember((run,), {"originatingMessageId": None} | input)
    conversation.runs.append(run)
    run.members[COORDINATOR] = Member(COORDINATOR, world.sessions[conversation.id])
    for worker in workers:
        _add_worker(world, run, worker)


def _is_new_mapping(world, run, input):
    session_id = input["sessionId"]
    if world.was_given((run, "session", session_id), input):
        return False
    _note_new_session(world, session_id)
    world.note(IDEMPOTENCY_CONFLICT=session_id in world.sessions and world.sessions[session_id].run is run)
    return True


def _add_worker(world, run, worker):
    session = Session(
        worker["sessionId"], run.conversation, worker.get("agentId"), "WORKER", run, worker["memberId"]
    )
    world.remember((run, "session", session.id), worker)
    world.sessions[session.id] = session
    member = run.members.setdefault(session.member_id, Member(session.member_id, session))
    if member.session is not session:
        old, member.session = member.session, session
        old.replaced_by = session
        doomed = [turn for turn in run.active_turns if turn.session.top is old]
        effects.end_turns(doomed, "CANCELLED")
        mail.withdraw(run, [message for turn in doomed for message in turn.mail])
        mail.start_afresh(run, member)
        mail.remind(run, member.id, "WORKER_RESPAWNED")


def map_workers(world, input):
    run = world.run(input["runId"])
    new = [worker for worker in input["workers"] if _is_new_mapping(world, run, worker)]
    if not new:
        raise Unchanged
    authority.require_root(world, run)
    for worker in new:
        member, replaced = run.members.get(worker["memberId"]), worker.get("replacesSessionId")
        world.note(MEMBER_TAKEN=member and (member.session.id != replaced or member.id == COORDINATOR))
        world.note(SESSION_NOT_IN_RUN=replaced and (not member or member.session.id != replaced))
    world.settle(RUN_TERMINAL=not run.live)
    for worker in new:
        _add_worker(world, run, worker)


def map_subagent(world, input):
    run, key = world.run(input["runId"]), input["sessionId"]
    if not _is_new_mapping(world, run, input):
        raise Unchanged
    worker, parent = authority.worker_of(world, run), world.sessions.get(input["parentSessionId"])
    world.settle(
        FORBIDDEN=worker and not (parent and (parent is worker or parent.is_below(worker))),
        RUN_TERMINAL=not run.live,
        SESSION_NOT_IN_RUN=not (parent and parent.is_current_in(run)),
    )
    world.remember((run, "session", key), input)
    world.sessions[key] = Session(key, run.conversation, None, "SUBAGENT", run, None, parent)


def _leave(run, source, target):
    if run.status == target:
        raise Unchanged
    refuse(RUN_TERMINAL=not run.live)
    refuse(INVALID_TRANSITION=run.status != source)


def start_run(world, run, input):
    _leave(run, "STARTING", "RUNNING")
    effects.get_going(run)


def pause_run(world, run, input):
    authority.require_root(world, run)
    cause = "COORDINATOR" if world.token.role == "coordinator" else "USER"
    # A user's Stop takes over any other pause.
    if not (cause == "USER" and run.paused_by not in (None, "USER")):
        _leave(run, "RUNNING", "PAUSED")
    effects.pause(run, cause)


def resume_run(world, run, input):
    authority.require_root(world, run)
    _leave(run, "PAUSED", "RUNNING")
    refuse(FORBIDDEN=not authority.may_resume(world, run))
    effects.get_going(run)


def update_run(world, run, input):
    authority.require_root(world, run)
    patched = {
        name: value for name, value in (run.metadata | input["metadataPatch"]).items() if value is not None
    }
    if patched == run.metadata:
        raise Unchanged
    run.metadata = patched


def _run_to_end(world, input, status):
    run = world.run(input["runId"])
    if run.status == status:
        raise Unchanged
    authority.require_root(world, run)
    refuse(RUN_TERMINAL=not run.live)
    return run


def end_run(status, world, input):
    effects.end_run(_run_to_end(world, input, status), status)


def complete_run(world, input):
    run, own = _run_to_end(world, input, "COMPLETED"), None
    _leave(run, "RUNNING", "COMPLETED")
    if "turnId" in input:
        own = world.turn({"sessionId": run.conversation.id, "turnId": input["turnId"]})
        world.note(SESSION_NOT_IN_RUN=own.run is not run)
        turn_rules.note_cannot_finish(world, own, "COMPLETED")
    others = [turn for turn in run.active_turns if turn is not own]
    unread = [message for message in run.blocking_mail() if not (own and own.active and message in own.mail)]
    world.settle(RUN_NOT_FINAL=others or unread or run.open_tasks or run.pending_approvals)
    if own and own.active:
        own.finished_by_holder = True
        effects.end_turns([own], "COMPLETED")
    mail.mark_read(run, run.unread())
    effects.end_run(run, "COMPLETED")


def recover(world, conversation, input):
    active = [turn for run in conversation.runs for turn in run.active_turns if turn.holder_role != "worker"]
    running = [run for run in conversation.runs if run.status == "RUNNING"]
    if not active and not running:
        raise Unchanged
    effects.end_turns([turn for turn in active if turn.status == "RUNNING"], "FAILED")
    effects.end_turns([turn for turn in active if turn.status == "QUEUED"], "STALE")
    for run in running:
        effects.pause(run, "RECOVERY")


def delete_run(world, input):
    if input["runId"] in world.retired and not world.token.is_scoped:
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
    if input["conversationId"] in world.retired and not world.token.is_scoped:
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
    "updateRun": once(update_run),
    "completeRun": complete_run,
    "failRun": partial(end_run, "FAILED"),
    "cancelRun": partial(end_run, "CANCELLED"),
    "abandonRun": partial(end_run, "ABANDONED"),
    "recoverConversation": once(recover),
    "deleteRun": delete_run,
    "deleteConversation": delete_conversation,
}
