"""Compares what the clients were told with what the database holds, by SQL alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import asyncpg
import msgspec

from . import authorship, commits, invariants, mutations
from .journal import Delivery, Fact, Journal, Operation

FACTS = {
    "conversation": "conversation_id FROM agent_org_conversations",
    "request": "conversation_id, request_id FROM agent_org_requests",
    "run": "run_id, status FROM agent_org_runs",
    "mapping": "run_id, session_id FROM agent_org_run_sessions",
    "turn": "run_id, turn_id FROM agent_org_turns",
    "turn status": "turn_id, status FROM agent_org_turns",
    "wake": "split_part(claim_id, chr(10), -1), turn_id FROM agent_org_turns WHERE claim_id IS NOT NULL",
    "message": "message_id, text FROM agent_org_messages",
    "read": "message_id FROM agent_org_messages WHERE read_at IS NOT NULL",
    "task": "run_id, task_id FROM agent_org_tasks",
    "task status": "task_id, status FROM agent_org_tasks",
    "approval": "run_id, approval_id FROM agent_org_approvals",
    "approval status": "approval_id, status FROM agent_org_approvals",
}
# No request of the writers' earns one of these, but that a Turn may overstep and its token may be gone.
_NEVER = {"INTERNAL", "UNAUTHENTICATED", "FORBIDDEN", "LIMIT_EXCEEDED", "INVALID_CURSOR", "INVALID_INPUT"}

Mark = tuple[str, str, str | None]
"""A mutation's name, its subject, and the id of the Turn that made it."""


@dataclass
class _Stored:
    facts: set[Fact]
    marks: Counter[Mark]
    events: dict[str, list[Delivery]]
    last_sequences: dict[str, int]


async def check(sql: asyncpg.Connection, journal: Journal) -> dict[str, list[str]]:
    """What each check found. All lists are empty if all is well."""
    stored = await _read(sql)
    return {
        "lost writes": [
            *_lost_events(journal, stored),
            *_lost_rows(journal, stored),
            *_undeleted(journal, stored),
        ],
        "applied twice": [*_surplus_events(journal, stored), *_surplus_changes(journal, stored)],
        "stale writes": await authorship.stale_writes(sql, journal),
        "out of scope": await authorship.writes_out_of_scope(sql, journal),
        "early answers": await commits.early_answers(sql, journal),
        **await invariants.breaches(sql),
        "feeds": [*_gaps(stored), *_wrong_feeds(journal, stored)],
        "internal errors": [*_internal_errors(journal)],
    }


def deleted(journal: Journal) -> set[str]:
    """The Conversations and Runs whose deletion was acknowledged."""
    deletions = ("deleteConversation", "deleteRun")
    return {each.subject for each in journal.operations if each.mutation in deletions and each.payload}


async def _read(sql: asyncpg.Connection) -> _Stored:
    facts = {(name, *row) for name, query in FACTS.items() for row in await sql.fetch(f"SELECT {query}")}
    marks, events = Counter(), defaultdict(list)
    for conversation_id, sequence, kind, created_at, mutation, turn_id, details in await sql.fetch(
        """SELECT conversation_id, sequence, kind, created_at, split_part(actor, '/', 1), as_turn_id, details
        FROM agent_org_events ORDER BY 1, 2"""
    ):
        events[conversation_id].append(Delivery(sequence, kind, created_at.timestamp()))
        if subject := mutations.subject(mutation, kind, conversation_id, msgspec.json.decode(details)):
            marks[mutation, subject, turn_id] += 1
    rows = await sql.fetch("SELECT conversation_id, last_event_sequence FROM agent_org_conversations")
    return _Stored(facts, marks, events, {row[0]: row[1] for row in rows})


def _mark(operation: Operation) -> Mark:
    return operation.mutation, operation.subject, operation.author and operation.author.turn_id


def _lost_events(journal: Journal, stored: _Stored) -> Iterator[str]:
    gone = deleted(journal)
    # Events outlive their Run. A recovery that finds no RUNNING Run has no Event of its own.
    applied = Counter(
        _mark(each)
        for each in journal.operations
        if each.was_applied and not each.repeat and each.conversation_id not in gone
        if each.mutation in mutations.EVENTS and each.mutation != "recoverConversation"
    )
    for (mutation, subject, turn_id), missing in (applied - stored.marks).items():
        yield f"{mutation} on {subject} as {turn_id} lacks {missing} of its Events"


def _promises(operation: Operation) -> Iterator[tuple[str, str | None, Fact]]:
    """The rows that an answer vouches for, each with the Conversation and Run that it goes with."""
    if operation.payload:
        yield from ((operation.conversation_id, operation.run_id, fact) for fact in operation.facts)
        for turn in (wake["turn"] for wake in operation.wakes):
            fact = ("wake", operation.subject, turn["turnId"])
            yield turn["run"]["conversation"]["conversationId"], turn["runId"], fact


def _standing_promises(journal: Journal, stored: _Stored) -> Iterator[tuple[Operation, Fact]]:
    gone = deleted(journal)
    # A deletion that was refused in the end may still have been applied by an attempt that was given up.
    gone |= {subject for mutation, subject, _ in stored.marks if mutation == "deleteRun"}
    for operation in journal.operations:
        for conversation_id, run_id, fact in _promises(operation):
            if conversation_id not in gone and run_id not in gone:
                yield operation, fact


def _lost_rows(journal: Journal, stored: _Stored) -> Iterator[str]:
    for operation, fact in _standing_promises(journal, stored):
        if fact not in stored.facts:
            yield f"{operation.mutation} was acknowledged, but there is no {' '.join(fact)}"


def _undeleted(journal: Journal, stored: _Stored) -> Iterator[str]:
    present = {fact[1] for fact in stored.facts if fact[0] in ("conversation", "run")}
    yield from (f"{subject} was deleted, but is there" for subject in sorted(deleted(journal) & present))


def _surplus_events(journal: Journal, stored: _Stored) -> Iterator[str]:
    """An operation accounts for one Event at most, and for none if it was plainly refused or a no-op."""
    possible = Counter(
        _mark(each) for each in journal.operations if (each.changed or each.doubts) and not each.repeat
    )
    for (mutation, subject, turn_id), surplus in (stored.marks - possible).items():
        yield f"{mutation} on {subject} as {turn_id} has {surplus} more Events than requests"


def _surplus_changes(journal: Journal, stored: _Stored) -> Iterator[str]:
    wakes = Counter(fact[1] for fact in stored.facts if fact[0] == "wake")
    # A claim is known by its Turns, and so is new again once they are deleted.
    known = {each.subject for each, _ in _standing_promises(journal, stored) if not each.repeat}
    for each in journal.operations:
        if each.repeat and each.changed and (each.mutation != "claimWakes" or each.subject in known):
            yield f"a late copy of {each.mutation} on {each.subject} changed something"
        if each.mutation == "claimWakes" and wakes[each.subject] > each.input["limit"]:
            yield f"{each.subject} opened more Turns than its limit"


def _gaps(stored: _Stored) -> Iterator[str]:
    for conversation_id, last in stored.last_sequences.items():
        if [event.sequence for event in stored.events[conversation_id]] != list(range(1, last + 1)):
            yield f"the stored Events of {conversation_id} are not numbered 1 to {last}"


def _wrong_feeds(journal: Journal, stored: _Stored) -> Iterator[str]:
    gone = deleted(journal)
    for feed in journal.feeds:
        name = f"a feed of {feed.conversation_id}"
        numbered = enumerate(feed.deliveries, 1)
        if wrong := next(((due, got.sequence) for due, got in numbered if got.sequence != due), None):
            yield f"{name} gave Event {wrong[1]} when {wrong[0]} was due"
        elif feed.conversation_id in gone:
            if feed.refusals != ["NOT_FOUND"]:
                yield f"{name} did not end with its Conversation"
        elif feed.deliveries != stored.events[feed.conversation_id]:
            yield f"{name} differs from the stored Events"


def _internal_errors(journal: Journal) -> Iterator[str]:
    for operation in journal.operations:
        earned = {"FORBIDDEN": operation.author, "UNAUTHENTICATED": operation.secret}
        if operation.refusal in _NEVER and not earned.get(operation.refusal):
            yield f"{operation.mutation} on {operation.subject} got {operation.refusal}"
    for feed in journal.feeds:
        yield from (
            f"a feed of {feed.conversation_id} got {code}" for code in feed.refusals if code in _NEVER
        )
    yield from (f"a server logged: {error}" for error in journal.server_errors)
