import asyncio
from contextlib import closing
from random import Random

import pytest

from runroster.db.actors import Party
from runroster.resolvers.budgets import memory, pace
from runroster.resolvers.budgets.accounts import Account, Budgets

MIB = 2**20
GREEDY, SIBLING, STRANGER = Party("a", "1"), Party("a", "2"), Party("b", "3")


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("members", "other", "share"), [(1, SIBLING, memory.MEMBER_BYTES), (50, STRANGER, memory.FAMILY_BYTES)]
)
async def test_neither_a_token_nor_those_it_made_can_take_the_whole_budget(members, other, share):
    budgets = Budgets()
    accounts = [Account(budgets, Party("a", f"greedy-{number % members}")) for number in range(200)]
    wishes = [asyncio.create_task(account.use(4 * MIB)) for account in accounts]
    await settle()
    assert share // 2 < budgets.memory.held < share + 5 * MIB
    await asyncio.wait_for(Account(budgets, other).use(16 * MIB), 5)
    for wish in wishes:
        wish.cancel()


@pytest.mark.parametrize("seed", range(5))
async def test_operations_that_grow_or_leave_never_deadlock_and_give_everything_back(seed):
    budgets, random, peak = Budgets(), Random(seed), 0

    async def operation():
        nonlocal peak
        with closing(Account(budgets, Party(random.choice("abc"), random.choice("12")))) as account:
            for _ in range(random.randint(1, 10)):
                await account.use(random.randint(1, 8 * MIB))
                peak = max(peak, budgets.memory.held)
                await asyncio.sleep(0)

    tasks = [asyncio.create_task(operation()) for _ in range(200)]
    for task in random.sample(tasks, 40):
        await asyncio.sleep(0)
        task.cancel()
    _, stuck = await asyncio.wait(tasks, timeout=20)
    assert (len(stuck), budgets.memory.held) == (0, 0)
    assert not any(task.exception() for task in tasks if not task.cancelled())
    assert memory.PROCESS_BYTES // 2 < peak < memory.PROCESS_BYTES + 81 * MIB


async def test_a_newcomer_runs_before_the_backlog_of_a_family_that_has_used_up_its_slice(monkeypatch):
    budgets, order = Budgets(), []
    for clock in ("perf_counter", "thread_time"):
        monkeypatch.setattr(pace, clock, lambda: len(order) * pace.SLICE_SECONDS / 4)

    async def work(party):
        await Account(budgets, party).take_turn()
        order.append(party)

    await asyncio.gather(*map(work, [*[GREEDY] * 500, STRANGER, SIBLING]))
    assert order.index(STRANGER) < 10
    assert order.index(SIBLING) < 15


@pytest.mark.parametrize(("in_flight", "rests"), [(0, False), (1, True), (pace.FEW_REQUESTS + 1, False)])
async def test_a_backlog_rests_after_a_long_round_only_for_a_family_that_asks_for_little(
    monkeypatch, in_flight, rests
):
    budgets, now, done = Budgets(), [0.0], []
    for clock in ("perf_counter", "thread_time"):
        monkeypatch.setattr(pace, clock, lambda: now[0])
    budgets.pace.in_flight = {STRANGER.family: in_flight} if in_flight else {}

    async def long_step():
        await Account(budgets, GREEDY).take_turn()
        now[0] += 0.02
        done.append(GREEDY)

    steps = asyncio.gather(*(long_step() for _ in range(3)))
    for _ in range(20):
        await asyncio.sleep(0.001)
    assert len(done) == (1 if rests else 3)
    # The rest ends by the clock, though the other's request goes on.
    while not steps.done():
        now[0] += 0.005
        await asyncio.sleep(0.001)
