"""Claims that wait for a wake. They hold no connection, and a member that becomes due calls only one of them.

A ring says in which Conversation to look. A poll finds what no ring tells of: the end of a back-off, and
other replicas' writes behind a pooler.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, product
from typing import Any

from ..db.actors import Actor, Party
from ..db.control import claims, due
from ..db.control.claims import Claim, Claims, Wake
from ..db.control.due import Interest
from ..db.engine.database import Database
from ..db.engine.statements import Call
from ..db.errors import Code, Refusal
from .exchanges import Exchange
from .loaders import Load
from .polling import Poller

POLL_SECONDS = 0.2
# A poll may read an index for each different interest, so with very many of them it is made less often.
POLL_SECONDS_PER_INTEREST = 0.001
MEMBERS_PER_POLL = 20

_ANYONE = Interest(tenant=None, conversation_id=None, run_id=None, agent_ids=None, roots=True)

Outcome = tuple[list[Wake] | None, bool]
# The id of the narrowest place that an interest names, and one of its agents. None is any.
_Key = tuple[str | None, str | None]


class _Waiter:
    __slots__ = ("called", "interest", "is_parked", "limit", "offered")

    def __init__(self, interest: Interest, limit: int) -> None:
        self.interest = interest
        self.limit = limit
        self.called = asyncio.Event()
        # How many members it has been called for since it last claimed.
        self.offered = 0
        self.is_parked = False

    def index_keys(self) -> Iterator[_Key]:
        tenant, conversation_id, run_id, agent_ids, _ = self.interest
        return product([run_id or conversation_id or tenant], (None,) if agent_ids is None else agent_ids)


class WaitingClaims:
    def __init__(self, database: Database, load: Load) -> None:
        # A server sets its own limit.
        self.most_waiting: float = math.inf
        self._database = database
        self._load = load
        self._claims = Claims(database)
        self._waiters: dict[_Waiter, None] = {}
        self._by_key: dict[_Key, dict[_Waiter, None]] = {}
        self._parked: Counter[Interest] = Counter()
        self._parked_by_party: Counter[Party] = Counter()
        self._parked_by_family: Counter[str] = Counter()
        # The interests that have found wakes since the last poll, and so probably will again.
        self._fruitful: set[Interest] = set()
        self._draining = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._poller = Poller(
            self._poll, lambda: max(POLL_SECONDS, POLL_SECONDS_PER_INTEREST * len(self._parked))
        )

    @property
    def count(self) -> int:
        return self._parked_by_family.total()

    def drain(self) -> None:
        """Answer the waiting claims now, and let no more wait."""
        self._draining = True
        for waiter in self._waiters:
            waiter.called.set()

    async def close(self) -> None:
        await self._poller.close()
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def claim(
        self, actor: Actor, exchange: Exchange, claim: Claim, seconds: int
    ) -> tuple[list[Wake], bool]:
        if not seconds or self._draining:
            wakes, changed = await self._make(actor, exchange, claim)
            return wakes or [], changed
        deadline = asyncio.get_running_loop().time() + seconds
        with self._waiter(claim.interest(actor), claim.limit) as waiter:
            wakes, changed = None, False
            if await self._is_worth_a_try(actor, claim, waiter.interest):
                wakes, changed = await self._make(actor, exchange, claim)
            while wakes is None and await self._park(waiter, actor, exchange, deadline):
                wakes, changed_now = await self._make(await exchange.identify_again(actor), exchange, claim)
                changed |= changed_now
            if wakes:
                self._fruitful.add(waiter.interest)
                # It may have left members behind that were offered to it alone.
                waiter.called.set()
            return wakes or [], changed

    async def _is_worth_a_try(self, actor: Actor, claim: Claim, interest: Interest) -> bool:
        """Reads, which concurrent claims share, tell whether the transaction would find anything."""
        if interest in self._fruitful:
            return True
        # While others wait with this interest, nobody is due for it and its Run exists.
        is_new = interest not in self._parked
        if is_new and claim.run_id is not None:
            return True
        reads = [claims.was_used(claim.stored_id(actor)), *([interest.oldest(1)] if is_new else [])]
        return any(found for (found,) in await asyncio.gather(*map(self._read, reads)))

    async def _make(self, actor: Actor, exchange: Exchange, claim: Claim) -> Outcome:
        """A commit cannot be called off, so the claim runs to its end. If its client has left, it is handed back."""
        made = self._spawn(self._claims.make(actor, claim))
        exchange.if_abandoned.append(lambda: self._spawn(self._hand_back(actor, made)))
        return await asyncio.shield(made)

    async def _hand_back(self, actor: Actor, made: Awaitable[Outcome]) -> None:
        with suppress(Refusal):
            wakes, changed = await made
            if wakes and changed:
                await claims.hand_back(self._database, actor, wakes)

    @contextmanager
    def _waiter(self, interest: Interest, limit: int) -> Iterator[_Waiter]:
        """It is known before its first try, so that it hears of a member who becomes due during that."""
        if self._poller.start():
            self._database.listen(self._hear)
        waiter = _Waiter(interest, limit)
        self._waiters[waiter] = None
        for key in waiter.index_keys():
            self._by_key.setdefault(key, {})[waiter] = None
        try:
            yield waiter
        finally:
            del self._waiters[waiter]
            for key in waiter.index_keys():
                del self._by_key[key][waiter]
                if not self._by_key[key]:
                    del self._by_key[key]
            if waiter.called.is_set() and self._parked and not self._draining:
                self._look(interest.oldest(MEMBERS_PER_POLL))

    async def _park(self, waiter: _Waiter, actor: Actor, exchange: Exchange, deadline: float) -> bool:
        """Returns whether it was called to try again."""
        if self._draining or asyncio.get_running_loop().time() >= deadline:
            return False
        # No token may take more than half of the places. Its family may take all, so others have a quarter more.
        own, of_family = self._parked_by_party[actor.party], self._parked_by_family[actor.party.family]
        if max(2 * own, of_family, self.count - self.most_waiting // 4) >= self.most_waiting:
            raise Refusal(
                Code.UNAVAILABLE, "Too many claims are waiting. Retry shortly, or wait in fewer at once."
            )
        self._count_parked(waiter, actor, exchange, 1)
        try:
            async with asyncio.timeout_at(deadline):
                await waiter.called.wait()
        except TimeoutError:
            return False
        finally:
            self._count_parked(waiter, actor, exchange, -1)
        waiter.called.clear()
        waiter.offered = 0
        return not self._draining

    def _count_parked(self, waiter: _Waiter, actor: Actor, exchange: Exchange, step: int) -> None:
        exchange.note_waiting(step > 0)
        waiter.is_parked = step > 0
        counters: list[tuple[Counter[Any], object]] = [
            (self._parked, waiter.interest),
            (self._parked_by_party, actor.party),
            (self._parked_by_family, actor.party.family),
        ]
        for counter, key in counters:
            counter[key] += step
            if not counter[key]:
                del counter[key]

    def _hear(self, conversation_id: str, may_wake: bool) -> None:
        if may_wake and self._parked:
            self._look(due.in_conversation(conversation_id))
        elif may_wake:
            # All are in the middle of a try. Those that find nothing try again, which spares a read.
            for waiter in self._waiters:
                waiter.called.set()

    async def _poll(self) -> None:
        self._fruitful.clear()
        if len(self._parked) > 1:
            # Unless there is a backlog, one read finds everyone who is due, however many interests there are.
            (members,) = await self._read(_ANYONE.oldest(MEMBERS_PER_POLL))
            if len(members) < MEMBERS_PER_POLL:
                self._offer(members)
                return
        calls = [interest.oldest(MEMBERS_PER_POLL) for interest in self._parked]
        for lookup in {call.statement for call in calls}:
            keys = [call.arguments for call in calls if call.statement is lookup]
            self._offer(chain.from_iterable(await self._load(lookup, keys)))  # pyright: ignore[reportArgumentType]

    def _read(self, call: Call[Any]) -> asyncio.Future[list[Any]]:
        key = call.arguments[0] if len(call.arguments) == 1 else call.arguments
        return self._load(call.statement, [key])  # pyright: ignore[reportArgumentType]

    def _look(self, call: Call[due.Member]) -> None:
        self._read(call).add_done_callback(lambda found: found.exception() or self._offer(found.result()[0]))

    def _offer(self, members: Iterable[due.Member]) -> None:
        for member in {(each["run_id"], each["member_id"]): each for each in members}.values():
            places = member["run_id"], member["conversation_id"], member["tenant"], None
            near = chain.from_iterable(
                self._by_key.get(key, ()) for key in product(places, (member["agent_id"], None))
            )
            for waiter in near:
                if waiter.offered < waiter.limit and waiter.interest.covers(member):
                    waiter.offered += 1
                    waiter.called.set()
                    # One that is in the middle of a try may be about to leave, so a parked one is called as well.
                    if waiter.is_parked:
                        break

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
