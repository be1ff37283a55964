"""Random writes of every group go to the API and to a model, which must agree after each."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from random import Random

import pytest
from hypothesis import Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from runroster.db import tables
from runroster.db.access.tokens import Actor
from runroster.db.cleanup import purge
from runroster.db.control import recovery
from runroster.db.engine import connections
from runroster.db.engine.database import Database
from runroster.server.api import Api
from support import clients, databases

from . import moves, readings, run_rules, work_rules
from .world import World

RULES = run_rules.RULES | work_rules.RULES
WAKES = "changed wakes { memberId attempt messages { messageId } turn { turnId run { runId } } }"

# With every group at once, Runs end before their work gets far. So each example keeps to a few.
THEMES = {
    "ownership": ["ownership", "lifecycle", "deletion", "turns", "replays"],
    "work": ["tasks", "approvals", "messages", "turns", "wakes", "replays"],
    "wakes": ["wakes"],
    "everything": list(moves.GROUPS),
}


class Product:
    """The API with no watchdog behind it, so that leases lapse and rows are purged only when a step says so."""

    def __init__(self, runner):
        self.wait = runner.run

    async def open(self, stack, url):
        self.database = await stack.enter_async_context(Database.open(url))
        self.api = await stack.enter_async_context(Api.open(self.database))
        self.sql = await connections.connect(url)
        stack.push_async_callback(self.sql.close)

    def clear(self):
        self.wait(self.sql.execute(f"TRUNCATE {', '.join(tables.schema.tables)}"))

    def execute(self, query, variables, role):
        return self.wait(self.api.execute(query, variables, Actor(role, role)))

    def work_off(self, job):
        while self.wait(job(self.database)):
            pass


@pytest.fixture
def product(database_url):
    with asyncio.Runner() as runner:
        stack, product = AsyncExitStack(), Product(runner)
        runner.run(product.open(stack, database_url))
        yield product
        runner.run(stack.aclose())


class Machine(RuleBasedStateMachine):
    def __init__(self, product, theme, reached):
        super().__init__()
        self.product, self.theme, self.reached = product, theme, reached
        self.world = World()
        self.moves = moves.Moves(self.world)
        self.random = Random(0)
        self.sequences = {}
        self.logs_events = False
        product.clear()

    @initialize(seed=st.integers(0, 2**32))
    def sow(self, seed):
        self.seed = f"{self.theme} {seed}"

    # One rule, because Hypothesis switches rules off at random, and no group gets deep without the others.
    @rule(draw=st.integers(0, 2**32))
    def step(self, draw):
        random = self.random = Random(f"{self.seed} {len(self.moves.sent)} {self.world.now} {draw}")
        if random.random() < (0.25 if self.theme == "wakes" else 0.06):
            self.pass_time(moves.TICK * random.choice([1, 1, 2, 4, 5, 5, 10]))
        else:
            groups = list(moves.GROUPS) if random.random() < 0.2 else THEMES[self.theme]
            self.write(self.moves.draw(random, groups))
        if random.random() < 0.15:
            note("purge")
            self.product.work_off(purge.step)

    def pass_time(self, seconds):
        note(f"{seconds} s pass")
        self.product.wait(databases.pass_time(self.product.sql, seconds))
        self.product.work_off(recovery.fail_lapsed)
        lapsed = self.world.pass_time(seconds)
        self.logs_events = bool(lapsed)
        self.reached.update("lapsed wake" if turn.claim else "lapsed Turn" for turn in lapsed)

    def write(self, write):
        document = clients.mutation(write.name, WAKES if write.name == "claimWakes" else "changed")
        answer = self.product.execute(document, {"input": write.input}, write.role)
        note(f"{write.role}: {write.name} {write.input} -> {answer.get('errors') or answer['data']}")
        payload = answer["data"][write.name]
        outcome = payload["changed"] if payload else answer["errors"][0]["extensions"]["code"]
        expected = self.world.apply(RULES[write.name], write.role, write.input, payload)
        assert outcome in (expected if isinstance(expected, set) else [expected])
        self.logs_events = outcome is True and write.name not in ("heartbeatTurn", "deleteConversation")
        self.reached[f"{write.name} {({True: 'applied', False: 'no-op'}).get(outcome, outcome)}"] += 1

    @invariant()
    def the_api_agrees_with_the_model(self):
        world, used = self.world, self.moves.used
        session_ids = used["chat"] + used["session"]
        run = self.random.choice([*world.runs.values(), None])
        selection = {"rootId": run.conversation.id, "selected": run.id} if run else {"rootId": "none"}
        answer = self.product.execute(readings.QUERY, {"sessionIds": session_ids, **selection}, "reader")
        assert "errors" not in answer
        data = answer["data"]
        readings.compare_sessions(world, session_ids, data["sessions"])
        if run:
            selected = readings.owner(data["root"]["ownership"])
            assert selected == world.sessions[run.conversation.id].ownership(run.id)
            self.reached[selected[1]] += 1
        readings.compare_conversations(world, data["conversations"]["nodes"])
        self.check_events(data["conversations"]["nodes"])
        self.reached.update(set(states(world)))

    def check_events(self, conversations):
        """They have no gaps, and are added by exactly the steps that change something."""
        grew = False
        for each in conversations:
            last, before = each["lastEventSequence"], self.sequences.get(each["conversationId"], 0)
            assert [event["sequence"] for event in each["events"]["nodes"]] == list(range(1, last + 1))[-25:]
            assert before <= last <= before + 25
            grew |= last > before
            self.sequences[each["conversationId"]] = last
        assert grew == self.logs_events


def states(world):
    yield from (session.ownership()[1] for session in world.sessions.values())
    for run in world.runs.values():
        yield from (f"Run {run.status}", f"phase {run.phase()}", f"paused by {run.paused_by or 'nobody'}")
        yield from (f"Turn {turn.status}" for turn in run.turns)
        yield from (f"wake attempt {turn.attempt}" for turn in run.turns if turn.claim)
        yield from (f"task {task.status}" for task in run.tasks.values())
        yield from (f"approval {approval.status}" for approval in run.approvals.values())
        if any(member.failed_wakes == 3 for member in run.members.values()):
            yield "wakes exhausted"
        if run.active_turns and run.conversation.live_run not in (None, run):
            yield "a Turn outlives its Run into the next"
    if any(session.replaced for session in world.sessions.values()):
        yield "respawned"


# What each theme must reach, so that a change to the moves cannot quietly make the test shallow.
DEPTHS = {
    "ownership": {
        *(
            "ACTIVE_TURN",
            "EXACT_MAPPING",
            "SELECTED_RUN",
            "LIVE_RUN",
            "ONLY_RUN",
            "SELECTION_REQUIRED",
            "NO_RUN",
        ),
        *("a Turn outlives its Run into the next", "respawned", "Run COMPLETED", "paused by RECOVERY"),
        *("deleteRun applied", "createRun no-op", "createRun LIVE_RUN_EXISTS"),
    },
    "work": {
        *("task COMPLETED", "approval APPROVED", "phase AWAITING_APPROVAL", "phase DISPATCHING"),
        *("claimWakes applied", "sendMessage applied", "acknowledgeMessages applied", "updateTask no-op"),
    },
    "wakes": {"lapsed wake", "wake attempt 3", "wakes exhausted"},
    "everything": {"Run FAILED", "Turn FAILED", "respawned", "createTasks applied", "claimWakes applied"},
}


@pytest.mark.parametrize("theme", THEMES)
def test_the_api_agrees_with_the_model_after_every_step(product, theme):
    reached = Counter()
    # Without shrinking, which would replay hundreds of examples. The notes list every step that led to a failure.
    options = settings(max_examples=6, stateful_step_count=80, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Machine(product, theme, reached), settings=options)
    print(*(f"{count:5} {name}" for name, count in sorted(reached.items())), sep="\n")
    assert DEPTHS[theme] - reached.keys() == set()
