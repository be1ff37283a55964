"""That no write was applied for a Turn that had ended, for a Turn of another Run, or outside its token's scope.

Each is judged twice: by the order of the stored Events, and by what the clients were told. The second also covers
heartbeats, which leave no Event, and Conversations that were deleted. That each Event names the Turn which the client
gave is held by `checker`, whose marks include it.
"""

import math
from collections.abc import Iterator

import asyncpg

from . import invariants
from .journal import Journal

# What follows from a Turn's own finish comes after its end, in the same write and so at the same time.
_BY_STALE_TURNS = """
SELECT format('Event %s of %s is by %s, %s', e.sequence, e.conversation_id, e.as_turn_id, problem)
FROM events e LEFT JOIN turn_spans t ON (t.session_id, t.turn_id) = (e.as_session_id, e.as_turn_id),
LATERAL (SELECT CASE
    WHEN t.run_id <> e.run_id THEN 'which works for another Run'
    WHEN (t.started < e.sequence) IS NOT TRUE THEN 'which had not started'
    WHEN t.ended < e.sequence AND NOT (e.actor LIKE 'finishTurn/%' AND e.created_at = t.ended_at) THEN 'which had ended'
END) AS judged (problem)
WHERE e.as_turn_id IS NOT NULL AND problem IS NOT NULL
"""
_BY_STRANGERS = """
SELECT format('Event %s of %s is by %s, of another tenant', sequence, conversation_id, actor)
FROM agent_org_events JOIN agent_org_conversations USING (conversation_id)
WHERE split_part(actor, '/', 3) NOT IN ('', coalesce(tenant, ''))
"""


async def stale_writes(sql: asyncpg.Connection, journal: Journal) -> list[str]:
    return [
        *(row[0] for row in await sql.fetch(invariants.VIEWS + _BY_STALE_TURNS)),
        *_stale_answers(journal),
    ]


async def writes_out_of_scope(sql: asyncpg.Connection, journal: Journal) -> list[str]:
    return [*(row[0] for row in await sql.fetch(_BY_STRANGERS)), *_answers_out_of_scope(journal)]


def known_ends(journal: Journal) -> dict[str, float]:
    """For each Turn, when a client was first told that it had ended."""
    ends: dict[str, float] = {}
    for each in journal.operations:
        if each.mutation == "finishTurn" and each.payload:
            ends.setdefault(each.subject, each.answered_at)
        elif each.ended_turn_id:
            ends.setdefault(each.ended_turn_id, each.answered_at)
    return ends


def _stale_answers(journal: Journal) -> Iterator[str]:
    ends = known_ends(journal)
    for each in journal.operations:
        if not (each.author and each.changed):
            continue
        if each.author.run_id != each.run_id:
            yield f"{each.mutation} on {each.subject} succeeded as {each.author.turn_id}, a Turn of another Run"
        if each.sent_at > ends.get(each.author.turn_id, math.inf):
            yield f"{each.mutation} on {each.subject} succeeded as {each.author.turn_id}, sent after its end"


def _answers_out_of_scope(journal: Journal) -> Iterator[str]:
    for each in journal.operations:
        if each.intrudes and each.refusal != "NOT_FOUND":
            yield f"{each.mutation} on {each.subject} by another tenant got {each.refusal or 'an answer'}"
        for wake in each.wakes:
            is_wanted = (
                each.tenant in (None, wake["turn"]["run"]["conversation"]["tenant"])
                and wake["agentId"] in each.input.get("agentIds", [wake["agentId"]])
                and (each.role, wake["memberId"]) != ("worker", "coordinator")
            )
            if not is_wanted:
                yield f"{each.subject} got a wake that is not for its tenant, its agents or its role"
