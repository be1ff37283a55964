"""Running a write: in a shared transaction or its own, and again for as long as it finds its Conversation locked."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import asyncpg
from sqlalchemy import func, select

from ..actors import Actor
from ..errors import Retired, id_taken, unavailable
from ..rows import TurnKey
from ..tables import conversations
from .batches import Alone, CannotShare, Channel
from .database import LOCK_SECONDS, Database
from .lines import Busy, Place, StillBusy
from .pending import Stage
from .statements import Query, statement
from .writes import Write

ATTEMPTS = 3
# Ids are global, but a write locks only its own Conversation. When another Conversation takes an id in
# between, running the write again finds that out and says so.
_RACED_IDS = {"session_id_is_global", "run_id_is_global"}
_RETIRED_IDS = {"session_id_is_not_retired": "Session", "run_id_is_not_retired": "Run"}


@statement()
def _wait_for_lock(conversation_id: str, timeout: str) -> Query:
    """The condition is evaluated before the lock is taken, and the result after."""
    briefly = func.set_config("lock_timeout", timeout, True).is_not(None)
    this = select(conversations.c.conversation_id).where(
        conversations.c.conversation_id == conversation_id, briefly
    )
    locked = this.with_for_update(key_share=True).subquery()
    return select(func.set_config("lock_timeout", f"{LOCK_SECONDS}s", True)).select_from(locked)


async def run[T](
    database: Database,
    actor: Actor,
    rule: Callable[[Write], Awaitable[T]],
    as_turn: TurnKey | None = None,
    *,
    shared: bool = False,
    hurried: float | None = None,
) -> tuple[T, bool]:
    """Run `rule` so that it commits whole or not at all. Returns its result, and whether it changed anything.

    With `shared` it tries a transaction with other writes first. With `hurried` it goes to the front of a
    Conversation's line, and gives up with StillBusy after that many seconds.
    """
    attempts = _Attempts(database, actor, rule, as_turn)
    try:
        result, write = await attempts.until_committed(shared, hurried)
    except Retired as refusal:
        # That an id was deleted is a fact about someone else's data, for all that such a token can know.
        raise refusal if actor.scope is None else id_taken(refusal.identifier) from None
    finally:
        attempts.place.leave()
    for state in write.changed_conversations.values():
        database.doorbell.ring(state.conversation_id, state.may_wake)
    return result, write.changed


class _Attempts:
    __slots__ = ("_actor", "_as_turn", "_database", "_rule", "place")

    def __init__(
        self,
        database: Database,
        actor: Actor,
        rule: Callable[[Write], Awaitable[Any]],
        as_turn: TurnKey | None,
    ) -> None:
        self._database, self._actor, self._rule, self._as_turn = database, actor, rule, as_turn
        self.place = Place(database.lines)

    async def until_committed(self, shared: bool, hurried: float | None) -> tuple[Any, Write]:
        database, party, clock = self._database, self._actor.party, asyncio.get_running_loop().time
        deadline, pause, races, held_elsewhere = None, 0.002, 0, None
        while True:
            try:
                if held_elsewhere and deadline and not database.lock_waiters.locked():
                    async with database.lock_waiters:
                        return await database.write(
                            party, partial(self._after_lock, held_elsewhere, deadline - clock())
                        )
                return await (
                    database.batches.submit(party, self._work)
                    if shared
                    else database.write(party, self._alone)
                )
            except CannotShare:
                shared = False
            except Busy as busy:
                deadline = deadline or clock() + (hurried or LOCK_SECONDS)
                if clock() >= deadline:
                    raise StillBusy from None
                if not self.place.has_turn(busy.conversation_id):
                    held_elsewhere = None
                    await self.place.wait_for_turn(
                        busy.conversation_id, deadline, goes_first=hurried is not None
                    )
                    continue
                # It is this write's turn, so another process has the lock. Only a few connections may wait for
                # such locks. When they all do, asking again every so often is all that is left.
                held_elsewhere = busy.conversation_id
                if database.lock_waiters.locked():
                    await asyncio.sleep(pause := min(2 * pause, 0.1))
            except asyncpg.IntegrityConstraintViolationError as error:
                facts, races = error.as_dict(), races + 1
                if noun := _RETIRED_IDS.get(facts.get("constraint_name", "")):
                    raise Retired(noun, facts["detail"]) from None
                if facts.get("constraint_name") not in _RACED_IDS:
                    raise
                if races == ATTEMPTS:
                    raise unavailable("Other writes kept taking the same ids.") from None

    async def _work(self, channel: Channel) -> tuple[tuple[Any, Write], list[Stage]]:
        write = Write(channel, self.place, self._actor, self._as_turn)
        return (await self._rule(write), write), write.take_stages()

    async def _alone(self, connection: asyncpg.Connection) -> tuple[Any, Write]:
        (result, write), stages = await self._work(Alone(connection))
        await write.send(stages)
        return result, write

    async def _after_lock(
        self, conversation_id: str, seconds: float, connection: asyncpg.Connection
    ) -> tuple[Any, Write]:
        try:
            await connection.fetch(
                *_wait_for_lock(conversation_id, f"{max(1, int(seconds * 1000))}ms").bound()
            )
        except asyncpg.LockNotAvailableError:
            raise StillBusy from None
        return await self._alone(connection)
