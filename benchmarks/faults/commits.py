"""That nothing was acknowledged before its commit.

A kill would show that only if it fell between the two. But while the synchronous standby is frozen no commit can end,
so any write that is both sent and acknowledged in that time was acknowledged too soon.
"""

from collections.abc import Iterator
from datetime import datetime

import asyncpg

from . import invariants
from .journal import Journal, Operation

_LAPSES = "SELECT turn_id, created_at FROM events WHERE actor = 'system' AND status = 'FAILED'"
# A row's xmin is the transaction that wrote it. A claim or a watchdog spans Conversations without sharing anything.
_SHARED = """
SELECT coalesce(sum(writes), 0)::int FROM (
    SELECT count(DISTINCT conversation_id) AS writes FROM agent_org_events
    WHERE actor <> 'system' AND actor NOT LIKE 'claimWakes/%' GROUP BY xmin::text
) transactions WHERE writes > 1
"""


async def early_answers(sql: asyncpg.Connection, journal: Journal) -> list[str]:
    lapses = dict(await sql.fetch(invariants.VIEWS + _LAPSES))
    too_soon = (each for each, thawed_at in sent_while_frozen(journal) if each.answered_at < thawed_at)
    return [
        *(
            f"{each.mutation} on {each.subject} was acknowledged while nothing could commit"
            for each in too_soon
        ),
        *_lost_heartbeats(journal, lapses),
    ]


async def count_shared_writes(sql: asyncpg.Connection) -> int:
    """At least so many were committed together with another. Heartbeats leave no Event to count."""
    return await sql.fetchval(_SHARED)


def sent_while_frozen(journal: Journal) -> Iterator[tuple[Operation, float]]:
    """The applied writes that were first sent during a freeze, each with the end of that."""
    for each in journal.operations:
        if each.was_applied and not each.repeat:
            yield from ((each, end) for start, end in journal.freezes if start < each.sent_at < end)


def _lost_heartbeats(journal: Journal, lapses: dict[str, datetime]) -> Iterator[str]:
    """A heartbeat leaves no row of its own, but its Turn cannot lapse before the time that it was given."""
    for each in journal.operations:
        if each.mutation == "heartbeatTurn" and each.payload and each.changed and each.subject in lapses:
            promised = datetime.fromisoformat(each.payload["turn"]["leaseExpiresAt"])
            if lapses[each.subject] < promised:
                yield f"{each.subject} lapsed before the end of a lease that was acknowledged"
