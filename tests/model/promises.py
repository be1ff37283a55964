"""What would happen next. Each of these goes on from the present state, and its caller throws the result away."""

from . import claim_rules
from .moves import AGENTS
from .state import SECOND

# Longer than any lease or back-off in the model.
_LONG = 3600 * SECOND
_RUNNING_RUNS = """{ runs(status: [RUNNING]) { nodes {
  runId approvalPolicy tasks(first: 1) { nodes { taskId } } view { stalls unreadMessages pendingApprovals }
} } }"""
_UNREAD = """{ runs(status: [RUNNING]) { nodes {
  runId members { memberId wakeState session { sessionId } }
  messages(first: 100, unreadOnly: true) { nodes { messageId toMemberId } }
} } }"""
# A member has three tries at most here. The coordinator may need them again for each of three workers that use up
# theirs, and for RUN_IDLE.
MOST_ROUNDS = 25
# How a team that does no work may end its Turns. One that `polls` opens its own, as a program with no wakes does.
HABITS = (
    "completes",
    "fails",
    "cancels",
    "dies",
    "reads and fails",
    "reads and cancels",
    "reads and dies",
    "polls",
)


async def _wait_long(product, now):
    """A first round of the watchdog ends the leases, and a second notices what that has left idle."""
    for _ in range(2):
        await product.set_clock(now := now + _LONG)
        await product.watch()
    return now


async def no_run_stalls_in_silence(product, world, admin):
    """With no more calls, a RUNNING Run with anything in it waits for a user's decision, or comes to show a stall."""
    await _wait_long(product, world.clock.now)
    for run in (await product.read(admin, _RUNNING_RUNS))["runs"]["nodes"]:
        view = run["view"]
        if run["tasks"]["nodes"] or view["pendingApprovals"] or view["unreadMessages"]:
            assert view["stalls"] or (view["pendingApprovals"] and run["approvalPolicy"] == "USER"), run


async def a_claim_gets_exactly_those_due(product, world, random):
    pools = [
        token
        for token in world.tokens
        if token.role in ("worker", "coordinator") and token.is_valid(world.clock) and not token.turn
    ]
    token, agent_ids = random.choice(pools), random.sample(AGENTS, random.randint(0, len(AGENTS)))
    filters = {"agentIds": agent_ids} if agent_ids else {}
    await _lift_budgets(product)
    woken = [(wake["turn"]["runId"], wake["memberId"]) for wake in await product.claim_all(token, **filters)]
    assert sorted(woken) == sorted(claim_rules.due_members(world, token, filters)), f"{token.name} {filters}"


async def notices_keep_no_run_awake(product, world, admin, habits, random):
    """The members end each Turn by one of these habits and do nothing else. Returns for how many rounds they woke."""
    now = world.clock.now
    await _lift_budgets(product)
    for rounds in range(MOST_ROUNDS):
        now = await _wait_long(product, now)
        habit = random.choice(habits)
        wakes = await (_poll(product, admin, rounds) if habit == "polls" else product.claim_all(admin))
        if not wakes:
            return rounds
        for wake in wakes:
            await _end(product, admin, wake, habit)
    raise AssertionError(f"A team that only {' or '.join(habits)} is still woken: {wakes}")


async def _lift_budgets(product):
    """So that a pause by BUDGET hides nothing."""
    await product.sql.execute("UPDATE agent_org_runs SET wake_budget = NULL WHERE wake_budget < 1000")


async def _poll(product, admin, number):
    wakes = []
    for run in (await product.read(admin, _UNREAD))["runs"]["nodes"]:
        for member in run["members"]:
            if member["wakeState"] == "DUE":
                turn = {"runId": run["runId"], "turnId": f"poll-{number}", **member["session"]}
                assert (await product.write(admin, "startTurn", **turn))[0] is True
                own = [each for each in run["messages"]["nodes"] if each["toMemberId"] == member["memberId"]]
                wakes.append({"turn": turn, "messages": own})
    return wakes


async def _end(product, admin, wake, habit):
    turn = {name: wake["turn"][name] for name in ("sessionId", "turnId")}
    if habit.startswith(("reads", "polls")):
        message_ids = [each["messageId"] for each in wake["messages"]]
        outcome, payload = await product.write(
            admin, "acknowledgeMessages", runId=wake["turn"]["runId"], messageIds=message_ids, asTurn=turn
        )
        assert payload, outcome
    if not habit.endswith("dies"):
        ending = {"fails": "FAILED", "cancels": "CANCELLED"}.get(habit.split()[-1], "COMPLETED")
        assert (await product.write(admin, "finishTurn", **turn, outcome=ending))[0] is True
