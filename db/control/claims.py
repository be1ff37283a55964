"""Claiming wakes: opening a leased Turn for each member who has unread mail and nothing to do."""

from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from time import monotonic
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import func, select, true

from .. import json_text, records, tables, times, visibility
from ..actors import Actor
from ..engine import retries
from ..engine.database import Database
from ..engine.lines import Busy, StillBusy
from ..engine.lookups import list_lookup, lookup
from ..engine.statements import Query, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import PauseCause, Role, TurnOutcome, TurnStatus
from ..errors import Refusal, not_found
from ..ownership import runs
from ..rows import MessageRow, Row, TurnRow
from ..tables import SelectQuery, messages
from ..times import Time
from ..work import mailboxes, turn_endings, turns
from . import due, lifecycle, mutations
from .due import Interest

MAX_WAKE_BYTES = 1024 * 1024
# A claim stops here, so that its answer stays well within the limit and no claimed wake goes unseen.
MAX_CLAIM_BYTES = 4 * 1024 * 1024

# A claim passes over a locked Conversation. Once claims have done so for this long, or if nobody else is due, the
# next waits for it, but only briefly. One that stays locked even then is left alone for a while.
PASS_OVER_SECONDS = 0.25
WAIT_SECONDS = 0.4
LEAVE_ALONE_SECONDS = 3

_mailbox, _turn, _message = tables.mailboxes.c, tables.turns.c, messages.c


class Claim(NamedTuple):
    claim_id: str
    limit: int
    lease_seconds: int
    run_id: str | None = None
    agent_ids: list[str] | None = None

    def stored_id(self, actor: Actor) -> str:
        """Each scope has claimIds of its own. Ids hold no newline."""
        return "\n".join([*(part or "" for part in actor.scope or ()), self.claim_id])

    def interest(self, actor: Actor) -> Interest:
        agent_ids = None if self.agent_ids is None else tuple(sorted(set(self.agent_ids)))
        tenant, conversation_id = actor.scope or (None, None)
        return Interest(tenant, conversation_id, self.run_id, agent_ids, roots=actor.role != Role.WORKER)


class Wake(TurnRow):
    member_id: str | None
    agent_id: str | None
    messages: list[MessageRow]


class _Claimed(turn_endings.EndingTurn):
    agent_id: str | None
    input_hash: bytes


class _Unread(MessageRow):
    """One unread message of a member that is due."""

    to_member_id: str
    session_id: str
    agent_id: str | None
    failed_wakes: int
    wake_budget: int | None
    size: int


@statement(tuple[bool])
def _lock_claim(claim_id: str) -> Query:
    """Two calls with one claimId take turns, so that the second finds the first one's Turns. True if there are any."""
    return select(func.agent_org_lock_claim(claim_id))


@statement(_Claimed)
def _claimed(claim_id: str) -> Query:
    agent_id = select(tables.sessions.c.agent_id).where(tables.sessions.c.session_id == _turn.session_id)
    claimed = turn_endings.ENDING.add_columns(_turn.input_hash, agent_id.scalar_subquery().label("agent_id"))
    return claimed.where(_turn.claim_id == claim_id, visibility.TURN)


@lookup(Row)
def was_used(claim_id: str) -> SelectQuery:
    return select(_turn.claim_id).where(_turn.claim_id == claim_id)


@list_lookup(MessageRow)
def _carried(run_id: str, message_ids: list[str]) -> SelectQuery:
    return mailboxes.named(run_id, message_ids, *records.MESSAGE)


@list_lookup(_Unread)
def _mail_if_due(run_id: str, member_id: str) -> SelectQuery:
    budget = (
        select(tables.runs.c.wake_budget).where(tables.runs.c.run_id == _mailbox.run_id).scalar_subquery()
    )
    mailbox = select(*_mailbox["session_id", "agent_id", "failed_wakes"], budget.label("wake_budget"))
    mailbox = mailbox.where(_mailbox.run_id == run_id, _mailbox.member_id == member_id, due.DUE.is_(True))
    mailbox = mailbox.limit(1).correlate_except(tables.mailboxes).lateral("mailbox")
    size = (func.octet_length(_message.text) + func.octet_length(_message.metadata)).label("size")
    oldest = (
        mailboxes.unread(run_id, member_id, *records.MESSAGE, size)
        .limit(turns.MAX_WAKE_MESSAGES)
        .lateral("oldest")
    )
    return select(mailbox, oldest).join_from(mailbox, oldest, true())


@change
def _open(
    run_id: str,
    conversation_id: str,
    session_id: str,
    turn_id: str,
    attempt: int,
    started_at: Time,
    lease_expires_at: Time,
    message_ids: list[str],
    lease_seconds: int,
    claim_id: str,
    holder_role: Role,
    input_hash: bytes,
) -> Query:
    return insert_rows(tables.turns, locals() | {"status": TurnStatus.RUNNING, "created_at": started_at})


class Claims:
    """One process's claims. It remembers only which locked Conversations they have passed over."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._passed_over_since: dict[str, float] = {}
        self._left_alone_until: dict[str, float] = {}

    async def make(self, actor: Actor, claim: Claim) -> tuple[list[Wake] | None, bool]:
        """The claim's running wakes, or None if it is no replay and woke nobody. And whether anything changed."""
        awaited: list[str] = []
        try:
            return await mutations.run(
                self._database, actor, lambda write: self._claim(write, claim, awaited), hurried=WAIT_SECONDS
            )
        except StillBusy:
            self._left_alone_until |= dict.fromkeys(awaited, monotonic() + LEAVE_ALONE_SECONDS)
            return await mutations.run(self._database, actor, lambda write: self._claim(write, claim, None))

    async def _claim(self, write: Write, claim: Claim, awaited: list[str] | None) -> list[Wake] | None:
        """With no list to note them in, it waits for no Conversation."""
        actor, interest = write.actor, claim.interest(write.actor)
        given = {"limit": claim.limit, "lease_seconds": claim.lease_seconds, "run_id": claim.run_id}
        input_hash = json_text.fingerprint(given | {"agent_ids": interest.agent_ids})
        claim_id = claim.stored_id(actor)
        (is_known,) = await write.one(_lock_claim(claim_id))
        claimed = await write.all(_claimed(claim_id)) if is_known else []
        if earlier := [turn for turn in claimed if _was_made_by(turn, actor.role)]:
            retries.is_replay(earlier[0]["input_hash"], input_hash, "claimId", claim.claim_id)
            return await _replay(write, earlier)
        members = await self._lock_due(write, interest, claim.limit, awaited)
        if not members and claim.run_id is not None and not await write.find(runs.BY_ID(claim.run_id)):
            raise not_found("Run", claim.run_id, "runId")
        return await _wake(write, members, claim.lease_seconds, claim_id, input_hash) or None

    async def _lock_due(
        self, write: Write, interest: Interest, limit: int, awaited: list[str] | None
    ) -> list[due.LockedMember]:
        now = monotonic()
        self._forget_old(now)
        locked: list[due.LockedMember] = []
        passed_over: dict[str, None] = {}
        # Those that are left alone are tried last, since the lock may be free by now.
        for avoided in dict.fromkeys((tuple(self._left_alone_until), ())):
            while not locked and (
                found := await write.all(interest.lock_oldest(limit, (*avoided, *passed_over)))
            ):
                locked = [member for member in found if member["locked_conversation_id"]]
                passed_over |= {
                    each["conversation_id"]: None for each in found if not each["locked_conversation_id"]
                }
        for member in locked:
            self._passed_over_since.pop(member["conversation_id"], None)
            self._left_alone_until.pop(member["conversation_id"], None)
        worth_a_wait = [
            key
            for key in passed_over
            if key not in self._left_alone_until
            and (now - self._passed_over_since.setdefault(key, now) > PASS_OVER_SECONDS or not locked)
        ]
        if worth_a_wait and awaited is not None:
            awaited[:] = worth_a_wait
            raise Busy(worth_a_wait[0])
        return locked

    def _forget_old(self, now: float) -> None:
        self._left_alone_until = {key: end for key, end in self._left_alone_until.items() if end > now}
        recent = now - 2 * LEAVE_ALONE_SECONDS
        self._passed_over_since = {
            key: since for key, since in self._passed_over_since.items() if since > recent
        }


async def hand_back(database: Database, actor: Actor, wakes: list[Wake]) -> None:
    """Cancel wakes that their claimer never got, so that they are due again at once and with no penalty."""
    for wake in wakes:
        ids = {"session_id": wake["session_id"], "turn_id": wake["turn_id"]}
        cancel = partial(
            turns.finish,
            **ids,
            outcome=TurnOutcome.CANCELLED,
            error="Its claimer left.",
            retry_after_seconds=0,
        )
        with suppress(Refusal):
            await mutations.run(database, actor, cancel)


def _was_made_by(turn: _Claimed, role: Role) -> bool:
    # Release 0.1.0 stored no role, and had no worker tokens.
    return turn["holder_role"] == role or (turn["holder_role"] is None and role != Role.WORKER)


async def _replay(write: Write, earlier: list[_Claimed]) -> list[Wake]:
    running = sorted(
        (turn for turn in earlier if turn["status"] == TurnStatus.RUNNING), key=itemgetter("position")
    )
    mail = await write.all(*(_carried(turn["run_id"], turn["message_ids"] or []) for turn in running))
    by_number = {number: list(own) for number, own in groupby(mail, itemgetter("n"))}
    return [
        records.updated(turn, {"messages": by_number.get(number, [])})
        for number, turn in enumerate(running, 1)
    ]


async def _wake(
    write: Write, members: list[due.LockedMember], lease_seconds: int, claim_id: str, input_hash: bytes
) -> list[Wake]:
    # Read again under the locks, since the first reading may predate another claim's commit.
    unread = await write.all(*(_mail_if_due(member["run_id"], member["member_id"]) for member in members))
    wakes: list[Wake] = []
    over_budget: dict[str, due.LockedMember] = {}
    claim_bytes = 0
    for number, own in groupby(unread, itemgetter("n")):
        member, (mail, size) = members[number - 1], _as_much_as_fits(list(own))
        state, first = write.hold(member), mail[0]
        if first["wake_budget"] is not None and state.wakes_in_a_row >= first["wake_budget"]:
            over_budget[member["run_id"]] = member
            continue
        claim_bytes += size
        if wakes and claim_bytes > MAX_CLAIM_BYTES:
            break
        state.wakes_in_a_row += 1
        turn = {
            "run_id": member["run_id"],
            "conversation_id": state.conversation_id,
            "session_id": first["session_id"],
            "turn_id": f"wake-{uuid4()}",
            "attempt": first["failed_wakes"] + 1,
            "started_at": write.now,
            "lease_expires_at": write.now + lease_seconds * times.SECOND,
        }
        turn_endings.announce(
            write, member["run_id"], first["session_id"], turn["turn_id"], TurnStatus.RUNNING
        )
        holding = (
            [message["message_id"] for message in mail],
            lease_seconds,
            claim_id,
            write.actor.role,
            input_hash,
        )
        write.apply(_open(*turn.values(), *holding))  # pyright: ignore[reportCallIssue]
        more = {"status": TurnStatus.RUNNING, "created_at": write.now, "metadata": "{}", "messages": mail}
        wakes.append(
            records.made(
                records.TURN, turn | more | {"member_id": member["member_id"], "agent_id": first["agent_id"]}
            )
        )
    for run_id, member in over_budget.items():
        write.hold(member)
        await lifecycle.enter_paused(write, await write.one(runs.read(run_id)), PauseCause.BUDGET)
    return wakes


def _as_much_as_fits(unread: list[_Unread]) -> tuple[list[_Unread], int]:
    """The oldest messages, always at least one, and their size."""
    size = 0
    for count, message in enumerate(unread):
        if count and size + message["size"] > MAX_WAKE_BYTES:
            return unread[:count], size
        size += message["size"]
    return unread, size
