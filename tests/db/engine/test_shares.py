import asyncio

from runroster.db.actors import Party
from runroster.db.engine.shares import FairQueue, Quota, Slots

GREEDY, SIBLING, COUSIN, STRANGER = Party("a", "1"), Party("a", "2"), Party("a", "3"), Party("b", "4")


def test_families_take_turns_and_so_do_their_members():
    queue = FairQueue()
    for party, item in [(GREEDY, 1), (GREEDY, 2), (GREEDY, 3), (SIBLING, 4), (STRANGER, 5), (STRANGER, 6)]:
        queue.push(party, item)
    assert [item for _, item in iter(queue.pop, None)] == [1, 5, 4, 6, 2, 3]


def test_a_full_member_leaves_room_for_its_family_and_a_full_family_for_others():
    quota = Quota.above(80)
    parties = GREEDY, SIBLING, COUSIN, STRANGER
    assert [sum(quota.try_to_take(party) for _ in range(200)) for party in parties] == [80, 10, 0, 10]
    quota.give_back(GREEDY, 80)
    assert quota.try_to_take(COUSIN, 80)


async def test_a_waiter_that_leaves_as_it_gets_its_place_passes_the_place_on():
    slots = Slots(1, 1, 1)
    await slots.acquire(GREEDY)
    leaving, staying = (asyncio.create_task(slots.acquire(party)) for party in (SIBLING, COUSIN))
    await asyncio.sleep(0)
    slots.release(GREEDY)
    leaving.cancel()
    await asyncio.wait_for(staying, 20)
    slots.release(COUSIN)
    assert slots.used == 0
