"""Rings between the processes of one database."""

from runroster.db.engine.database import Database
from runroster.db.values import MAX_ID_BYTES
from support import databases


async def test_a_burst_of_the_longest_ids_reaches_each_process_once(database_url):
    rings = [(f"{number} é".ljust(MAX_ID_BYTES - 1, "x"), number % 3 == 0) for number in range(100)]
    near, far = [], []
    async with Database.open(database_url) as sender, Database.open(database_url) as other:
        sender.listen(lambda *ring: near.append(ring))
        other.listen(lambda *ring: far.append(ring))

        async def both_listen():
            return sender.doorbell.listening and other.doorbell.listening

        async def last_is_heard():
            return ("last", False) in near

        async def all_are_heard():
            return len(far) >= len(rings)

        await databases.until(both_listen)
        for ring in rings:
            sender.doorbell.ring(*ring)
        await databases.until(all_are_heard)
        # Notifications keep their order, so by now the sender has also received its own.
        other.doorbell.ring("last", False)
        await databases.until(last_is_heard)
    assert near == far == [*rings, ("last", False)]
