"""Random writes of every kind, by every kind of author, go to the API and to a model of the manual's rules.

For a longer run, or other examples:

    MODEL_SEED=7 MODEL_EXAMPLES=100 scripts/test -rP tests/model
"""

import asyncio
import os
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from hypothesis import Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from . import signing
from .machine import Machine
from .product import Product
from .scripts import Theme

SEED = int(os.environ.get("MODEL_SEED", "1"))
EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "3"))

THEMES = [
    Theme("ownership", "ownership lifecycle deletion turns replays", "sequel respawn adoption", 0.3, 0.08),
    Theme(
        "authority",
        "turns subagents tokens messages tasks replays",
        "sandbox handover delegation",
        0.85,
        0.04,
    ),
    Theme("work", "tasks approvals messages wakes", "handover restart stop_and_go", 0.4, 0.08),
    Theme("wakes", "wakes messages", "poison relapse chatter", 0.2, 0.2),
    Theme("idleness", "calm tasks approvals wakes", "lull", 0.1, 0.25),
]
# What each theme must reach, so that a change to the moves cannot quietly make the test shallow.
DEPTHS = {
    "ownership": {
        *("respawned", "SELECTION_REQUIRED", "a Turn outlives its Run into the next"),
        *("write by a Turn of another Run", "stall BLOCKED_BY_EARLIER_RUN"),
    },
    "authority": {
        *("write applied for a Turn token", "write by a Turn that is not running, with its token"),
        *("sendMessage forbidden to a worker's Turn", "updateTask forbidden to a worker's Turn"),
    },
    "work": {"notice APPROVAL_CANCELLED", "notice APPROVAL_DECIDED", "notice RUN_RESUMED", "promise checked"},
    "wakes": {"lapsed wake", "wake attempt 3", "member EXHAUSTED", "paused by BUDGET"},
    "idleness": {"notice RUN_IDLE", "stall IDLE", "a team that only cancels fell asleep"},
}


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def product(runner, empty_database_url):
    stack = AsyncExitStack()
    yield runner.run(stack.enter_async_context(Product.open(empty_database_url)))
    runner.run(stack.aclose())


@pytest.mark.parametrize("theme", THEMES, ids=lambda theme: theme.name)
def test_the_api_agrees_with_the_model_after_every_step(runner, product, theme):
    tokens, reached = signing.command_line_tokens(), Counter()
    for token in tokens:
        runner.run(product.issue(token))
    empty = runner.run(product.snapshot())

    @seed(SEED)
    def machine():
        return Machine(runner.run, product, tokens, empty, theme, reached)

    # Without shrinking, which would replay hundreds of examples. A failure lists every step that led to it.
    options = settings(max_examples=EXAMPLES, stateful_step_count=100, phases=[Phase.generate])
    run_state_machine_as_test(machine, settings=options)
    print(*(f"{count:6} {name}" for name, count in sorted(reached.items())), sep="\n")
    assert DEPTHS[theme.name] - reached.keys() == set()
