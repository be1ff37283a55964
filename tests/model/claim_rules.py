"""The model of claiming wakes. The product chooses among members that became due together, and names the Turns."""

from . import effects, views
from .turn_rules import add_turn
from .world import Unchanged, refuse


def due_members(world, token, input):
    """By Run's id and member's id, those that a claim may take."""
    return {
        (run.id, member.id): (run, member)
        for run in world.runs.values()
        if token.reaches(run.conversation) and input.get("runId") in (None, run.id)
        for member in run.members.values()
        if views.wake_state(run, member) == "DUE"
        if "agentIds" not in input or member.session.agent_id in input["agentIds"]
        if not (token.role == "worker" and member.session.role == "COORDINATOR")
    }


def claim_wakes(world, input):
    token = world.token
    claim = (token.tenant, token.conversation, token.role, input["claimId"])
    wakes = {
        (wake["turn"]["runId"], wake["memberId"]): wake for wake in world.choices.payload.get("wakes", [])
    }
    if earlier := [turn for run in world.runs.values() for turn in run.turns if turn.claim == claim]:
        refuse(IDEMPOTENCY_CONFLICT=not world.was_given((earlier[0], "claim"), input))
        still_running = {turn.id for turn in earlier if turn.active}
        assert {wake["turn"]["turnId"] for wake in wakes.values()} == still_running
        raise Unchanged
    if "runId" in input:
        world.run(input["runId"])
    due = due_members(world, token, input)
    assert wakes.keys() <= due.keys()
    if not due:
        raise Unchanged
    for key, wake in wakes.items():
        turn = _wake(world, *due[key], wake, input["leaseSeconds"])
        turn.claim = claim
        world.remember((turn, "claim"), input)
    _check_those_left(
        [due[key] for key in wakes], [due[key] for key in due.keys() - wakes], world, input["limit"]
    )


def _wake(world, run, member, wake, lease_seconds):
    turn = add_turn(wake["turn"]["turnId"], member.session, run)
    turn.attempt, turn.mail = member.failed_wakes + 1, run.unread(member.id)
    effects.start_turn(turn, lease_seconds, world.token.role)
    run.wakes_in_a_row += 1
    assert run.wakes_in_a_row <= run.wake_budget
    assert (wake["attempt"], wake["agentId"]) == (turn.attempt, member.session.agent_id)
    assert [each["messageId"] for each in wake["messages"]] == [each.id for each in turn.mail]
    return turn


def _check_those_left(woken, left, world, limit):
    """The claim came to `limit` members, the longest due first. Where one would overspend, it paused the Run."""
    paused = {run for run, _ in left if run.id in world.choices.paused_run_ids}
    for run in paused:
        assert run.wakes_in_a_row == run.wake_budget
        effects.pause(run, "BUDGET")
    waiting = [member for run, member in left if run not in paused]
    assert len(woken) + len(paused) <= limit
    assert not waiting or len(woken) + len(left) - len(waiting) >= limit
    assert all(member.due_at <= other.due_at for _, member in woken for other in waiting)


RULES = {"claimWakes": claim_wakes}
