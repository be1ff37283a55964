"""`Turn`: what a handler is given. Each of its writes is made as that Turn, and has its authority and no more."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import wraps
from time import monotonic
from typing import Concatenate
from uuid import uuid4

from .client import COORDINATOR, Client
from .errors import RunrosterError
from .holding import Hold, Holder, passing_blockers
from .records import Approval, Json, Run, Wake

logger = logging.getLogger(__name__)


# Unread mail may be the coordinator's own, which no wait inside its Turn can clear.
_SECONDS_TO_WAIT_FOR = {"ACTIVE_TURNS": 30, "UNREAD_MESSAGES": 1}


def _in_run[**Rest, Result](
    method: Callable[Concatenate[Client, str, Rest], Result],
) -> Callable[Concatenate[Turn, Rest], Result]:
    """That method of Client, as this Turn and for its Run."""

    @wraps(method)
    def call(turn: Turn, /, *arguments: Rest.args, **keywords: Rest.kwargs) -> Result:
        return method(turn._as_itself(), turn.run_id, *arguments, **keywords)

    return call


class Turn:
    def __init__(self, holder: Holder, hold: Hold, wake: Wake) -> None:
        self._holder, self._hold = holder, hold
        self.run_id, self.session_id, self.turn_id = wake.run_id, wake.session_id, wake.turn_id
        # A subagent works as the member above it, and has no mail.
        self.member_id, self.agent_id = wake.member_id, wake.agent_id
        self.attempt, self.messages = wake.attempt, wake.messages

    def __repr__(self) -> str:
        return f"<Turn {self.turn_id!r} of {self.member_id!r} in Run {self.run_id!r}>"

    @property
    def metadata(self) -> Json:
        """What you put here, such as cost or a trace id, is stored when the Turn is finished."""
        return self._hold.metadata

    tasks = _in_run(Client.tasks)
    approvals = _in_run(Client.approvals)
    acknowledge_messages = _in_run(Client.acknowledge_messages)
    create_tasks = _in_run(Client.create_tasks)
    update_task = _in_run(Client.update_task)
    cancel_approval = _in_run(Client.cancel_approval)
    # The rest of these are for the coordinator.
    decide_approval = _in_run(Client.decide_approval)
    map_worker_sessions = _in_run(Client.map_worker_sessions)
    update_run = _in_run(Client.update_run)

    async def run(self) -> Run:
        if (run := await self._holder.roster.run(self.run_id)) is None:
            raise RunrosterError("NOT_FOUND", f"Run {self.run_id!r} has been deleted.")
        return run

    async def send(
        self, to_member_id: str, text: str, *, message_id: str | None = None, metadata: Json | None = None
    ) -> str:
        """Returns the message's id."""
        return await self._as_itself().send_message(
            self.run_id,
            text,
            from_member_id=self.member_id,
            to_member_id=to_member_id,
            message_id=message_id,
            metadata=metadata,
        )

    async def request_approval(
        self,
        title: str,
        content: str,
        *,
        task_id: str | None = None,
        approval_id: str | None = None,
        metadata: Json | None = None,
    ) -> Approval:
        return await self._as_itself().request_approval(
            self.run_id,
            title,
            content,
            member_id=self.member_id,
            task_id=task_id,
            approval_id=approval_id,
            metadata=metadata,
        )

    async def complete_run(self, summary: str | None = None) -> Run:
        """Finishes this Turn too, in the same transaction.

        The coordinator hears that the last task is done while its worker's Turn is still ending. So this waits a
        while for other Turns, and a moment for members to read their mail, before it raises RUN_NOT_FINAL.
        """
        roster, began = self._as_itself(), monotonic()
        if self.metadata:
            logger.warning("complete_run cannot store the metadata of %r. Use update_run for it.", self)
        while True:
            try:
                return await self._stop_run(roster.complete_run(self.run_id, summary, turn_id=self.turn_id))
            except RunrosterError as refusal:
                waited, blockers = monotonic() - began, passing_blockers(refusal)
                if not blockers or waited >= max(map(_SECONDS_TO_WAIT_FOR.__getitem__, blockers)):
                    raise
            await asyncio.sleep(min(0.02 + waited / 2, 1))

    async def pause_run(self) -> Run:
        return await self._stop_run(self._as_itself().pause_run(self.run_id))

    async def fail_run(self, reason: str | None = None) -> Run:
        return await self._stop_run(self._as_itself().fail_run(self.run_id, reason))

    async def cancel_run(self, reason: str | None = None) -> Run:
        return await self._stop_run(self._as_itself().cancel_run(self.run_id, reason))

    async def token(self, *, read_only: bool = False) -> str:
        """For a sandbox. It reads this Conversation, writes only as this Turn, and dies with it."""
        role = "READER" if read_only else "COORDINATOR" if self.member_id == COORDINATOR else "WORKER"
        return (await self._holder.roster.create_token(role, turn=(self.session_id, self.turn_id))).secret

    @asynccontextmanager
    async def spawn(
        self, agent_id: str | None = None, *, title: str | None = None, metadata: Json | None = None
    ) -> AsyncIterator[Turn]:
        """Maps a new subagent and holds a Turn of it for the block, which finishes it by how it ends."""
        holder, roster = self._holder, self._as_itself()
        session_id = await roster.map_subagent_session(
            self.run_id, parent_session_id=self.session_id, agent_id=agent_id, title=title, metadata=metadata
        )
        hold = Hold(session_id, str(uuid4()), monotonic(), parent=self._hold, is_open=False)
        holder.held.add(hold)

        async def start() -> None:
            await roster.start_turn(self.run_id, session_id, hold.turn_id, lease_seconds=holder.lease_seconds)
            hold.is_open = True

        async def finish() -> None:
            await asyncio.gather(starting, return_exceptions=True)
            await holder.finish(hold)

        # Both run to their end even if this task is cancelled, or a Turn would be left running with no holder.
        starting = holder.start(start())
        try:
            async with holder.working(hold):
                await asyncio.shield(starting)
                yield Turn(
                    holder, hold, Wake(self.run_id, session_id, hold.turn_id, self.member_id, agent_id, 1, [])
                )
        finally:
            await asyncio.shield(holder.start(finish()))

    def _as_itself(self) -> Client:
        return self._holder.roster.as_turn(self.session_id, self.turn_id)

    async def _stop_run(self, write: Awaitable[Run]) -> Run:
        self._hold.stops_its_run = True
        try:
            return await write
        except BaseException:
            self._hold.stops_its_run = False
            raise
