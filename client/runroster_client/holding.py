"""Holding Turns: renewing their leases, interrupting their work when they must stop, and finishing them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from . import documents
from .client import Client
from .errors import RetryLater, RunrosterError
from .records import Json, TurnOutcome

logger = logging.getLogger(__name__)

# One read, this often, asks after all the Turns. Heartbeats would tell of a Stop too, but each is a write.
CHECK_SECONDS = 0.4
CHECK_TIMEOUT_SECONDS = 5
SESSIONS_PER_CHECK = 256
RENEWALS_PER_LEASE = 3
MAX_ERROR_CHARACTERS = 2_000
# When a coordinator that was too early to complete its Run is woken again.
NOT_FINAL_SECONDS = 2
# The codes that mean that a Turn is no longer its holder's.
_LOST = ("TURN_ENDED", "NOT_FOUND")


class Ending(NamedTuple):
    outcome: TurnOutcome
    error: str | None = None
    retry_after_seconds: int | None = None


def handed_back(reason: str) -> Ending:
    """The member is due again at once, and the attempt does not count."""
    return Ending("CANCELLED", reason, 0)


SHUT_DOWN = handed_back("Its worker shut down.")
_STOPPED = handed_back("Its Run was paused or has ended.")
_TAKEN = handed_back("It was ended from outside.")


@dataclass(eq=False, slots=True)
class Hold:
    session_id: str
    turn_id: str
    # No later than the server's own start of the lease.
    renewed_at: float
    # None for a wake. A subagent's Turn has the Turn that spawned it.
    parent: Hold | None = None
    # A subagent's Turn is held from before the server has it.
    is_open: bool = True
    # True once the Turn itself is pausing or ending its Run, which is then no reason to interrupt it.
    stops_its_run: bool = False
    metadata: Json = field(default_factory=dict)
    # It has no deadline. Giving it one is how the work is cancelled, and nothing outside the work.
    scope: asyncio.Timeout | None = None
    interruption: Ending | None = None
    ending: Ending | None = None

    def interrupt(self, ending: Ending) -> None:
        """Only once, so that the work's own clean-up can run."""
        if self.interruption is None and self.ending is None:
            self.interruption = ending
            if self.scope is not None:
                self.scope.reschedule(0)


class Holder:
    def __init__(self, roster: Client, lease_seconds: int) -> None:
        self.roster = roster
        self.lease_seconds = lease_seconds
        self.held: set[Hold] = set()
        self.tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    @asynccontextmanager
    async def working(self, hold: Hold) -> AsyncIterator[None]:
        """Notes how the block ended. If it was interrupted, that comes out as TURN_ENDED."""
        try:
            async with asyncio.timeout(0 if hold.interruption else None) as hold.scope:
                yield
            hold.ending = Ending("COMPLETED")
        except BaseException as error:
            hold.ending = hold.interruption or _ending_by(error)
            if hold.interruption and isinstance(error, TimeoutError):
                facts = {"turnId": hold.turn_id}
                raise RunrosterError(
                    "TURN_ENDED", f"The Turn must stop. {hold.ending.error}", facts
                ) from None
            raise
        finally:
            if hold.interruption:
                for other in self.held:
                    if other.parent is hold:
                        other.interrupt(hold.interruption)

    async def finish(self, hold: Hold) -> None:
        if hold not in self.held:
            return
        outcome, error, delay = hold.ending or SHUT_DOWN
        given = hold.session_id, hold.turn_id, outcome, error, None if hold.parent else delay
        try:
            try:
                await self.roster.finish_turn(*given, metadata_patch=hold.metadata or None)
            except (RunrosterError, TypeError, ValueError) as refusal:
                if not hold.metadata or getattr(refusal, "code", None) in _LOST:
                    raise
                # Work that is done must not be done again because of a note about it.
                logger.error("Turn %s is finished without its metadata: %s", hold.turn_id, refusal)
                await self.roster.finish_turn(*given)
        except RunrosterError as refusal:
            is_expected = refusal.code in _LOST and (
                hold.interruption or hold.stops_its_run or not hold.is_open
            )
            level = logging.DEBUG if is_expected else logging.WARNING
            logger.log(level, "Turn %s could not be finished: %s", hold.turn_id, refusal)
        self.held.discard(hold)

    async def keep_leases(self) -> None:
        interval = self.lease_seconds / RENEWALS_PER_LEASE
        while True:
            await asyncio.sleep(min(CHECK_SECONDS, interval / 2))
            now = monotonic()
            for hold in self.held:
                if hold.is_open and now - hold.renewed_at >= interval:
                    hold.renewed_at = now
                    self.start(self._renew(hold))

    async def _renew(self, hold: Hold) -> None:
        """A failure interrupts nothing. After its own outage the server gives each holder time to renew."""
        with suppress(RunrosterError, TimeoutError):
            async with asyncio.timeout(self.lease_seconds):
                await self.roster.heartbeat_turn(hold.session_id, hold.turn_id)

    async def watch(self) -> None:
        """Runs until the token is refused."""
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            working = [hold for hold in self.held if hold.is_open and not (hold.ending or hold.interruption)]
            starts = range(0, len(working), SESSIONS_PER_CHECK)
            await asyncio.gather(*(self._check(working[at : at + SESSIONS_PER_CHECK]) for at in starts))

    async def _check(self, holds: list[Hold]) -> None:
        variables = {"ids": [hold.session_id for hold in holds]}
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_SECONDS):
                data = await self.roster.execute(documents.ACTIVE_TURNS, variables, retry=False)
        except (RunrosterError, TimeoutError) as error:
            if getattr(error, "code", None) == "UNAUTHENTICATED":
                raise
            logger.debug("The Turns could not be checked: %r", error)
            return
        for hold, session in zip(holds, data["sessions"], strict=True):
            turn = session and session["activeTurn"]
            if hold.stops_its_run:
                continue
            if not turn or turn["turnId"] != hold.turn_id:
                hold.interrupt(_TAKEN)
            # A Stop reaches a subagent through its parent, whose code must not see it as the subagent's failure.
            elif turn["stopReason"] and (hold.parent not in self.held or hold.parent.stops_its_run):
                hold.interrupt(_STOPPED)


def passing_blockers(error: BaseException) -> list[str]:
    """What kept a Run from completing, if all of it goes away by itself."""
    if not (isinstance(error, RunrosterError) and error.code == "RUN_NOT_FINAL"):
        return []
    blockers = error.facts["blockers"]
    return blockers if set(blockers) <= {"ACTIVE_TURNS", "UNREAD_MESSAGES"} else []


def _ending_by(error: BaseException) -> Ending:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    task = asyncio.current_task()
    # Both must hold. Work that merely awaited something cancelled has failed, and so has a TaskGroup that cancelled
    # its own task over a child's error. Handing those back would run them again without end.
    was_cancelled = isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling()
    if was_cancelled or isinstance(error, KeyboardInterrupt):
        return handed_back("Its work was cancelled.")
    if isinstance(error, RetryLater):
        return Ending("CANCELLED", "Its handler asked to be woken later.", error.seconds)
    text = f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARACTERS]
    # A write can meet a Stop before the check does. The server excuses the wake if its own Run was paused.
    if isinstance(error, RunrosterError) and error.code == "RUN_NOT_RUNNING":
        return Ending("CANCELLED", text)
    if passing_blockers(error):
        return Ending("CANCELLED", text, NOT_FINAL_SECONDS)
    return Ending("FAILED", text)
