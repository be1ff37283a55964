"""`Client`: a typed method for each thing that a coordinator or a back end does.

A method's parameters are the fields of its mutation's input, which the schema describes. So each passes `locals()`.
"""

import copy
import re
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import asdict
from datetime import datetime
from types import EllipsisType
from typing import Any, Self
from uuid import NAMESPACE_OID, uuid4, uuid5

from . import documents
from .documents import Mutation
from .errors import RunrosterError
from .records import (
    Approval,
    ApprovalDecision,
    ApprovalPolicy,
    ApprovalStatus,
    Conversation,
    Event,
    Json,
    NewTask,
    NewWorker,
    PauseCause,
    Role,
    Run,
    RunOrder,
    RunStatus,
    Task,
    TaskStatus,
    Token,
    TurnOutcome,
    TurnState,
    Wake,
)
from .shapes import as_input, camel_case, read
from .transport import Transport

COORDINATOR = "coordinator"
PAGE_SIZE = 100

# For a field that None clears. The default, `...`, leaves it as it is.
Clearable = str | None | EllipsisType


class Client:
    """Use it with `async with`. A call that fails in a way that may pass is sent again, for up to `retry_seconds`."""

    def __init__(
        self, url: str, token: str, *, retry_seconds: float = 30, tls: ssl.SSLContext | None = None
    ) -> None:
        self._transport = Transport(url, token, tls)
        self._retry_seconds = retry_seconds
        self._as_turn: Json | None = None
        # Its running Workers, which need it to hand their wakes back.
        self._stop_before_close: set[Callable[[], Awaitable[None]]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        try:
            for stop in list(self._stop_before_close):
                await stop()
        finally:
            await self._transport.close()

    def as_turn(self, session_id: str, turn_id: str) -> Self:
        """This client, with `asTurn` on each write. The two share their connections."""
        other = copy.copy(self)
        other._as_turn = _turn_input(session_id, turn_id)
        return other

    def retrying_for(self, seconds: float) -> Self:
        """This client, with another `retry_seconds`. The two share their connections."""
        other = copy.copy(self)
        other._retry_seconds = seconds
        return other

    async def execute(
        self, document: str, variables: Json | None = None, *, retry: bool | None = None
    ) -> Json:
        """The data of any query or mutation, as the server sent it.

        Only you know whether a mutation has the ids that make a repeat harmless. If it has, pass `retry=True`.
        """
        if retry is None:
            retry = not re.search(r"\bmutation\b", document)
        seconds = self._retry_seconds if retry else 0
        return await self._transport.request(document, variables or {}, seconds, shared=False)

    # Reading

    async def conversation(self, conversation_id: str) -> Conversation | None:
        found = (await self._read(documents.CONVERSATION, {"id": conversation_id}))["conversation"]
        return found and read(Conversation, found)

    async def run(self, run_id: str) -> Run | None:
        found = (await self._read(documents.RUN, {"id": run_id}))["run"]
        return found and read(Run, found)

    async def owner(self, session_id: str, *, selected_run_id: str | None = None) -> Run | None:
        """The Run that a Session works for. None if the Session is unknown, or no one Run is certain."""
        session = (await self._read(documents.OWNER, {"id": session_id, "selectedRunId": selected_run_id}))[
            "session"
        ]
        return session and session["ownerRun"] and read(Run, session["ownerRun"])

    def runs(
        self,
        conversation_id: str | None = None,
        *,
        status: list[RunStatus] | None = None,
        tenant: str | None = None,
        order_by: RunOrder | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> AsyncGenerator[Run]:
        """Newest first: one Conversation's Runs, or all that the token sees."""
        times = {"since": since and since.isoformat(), "until": until and until.isoformat()}
        filters = as_input({"tenant": tenant, "order_by": order_by, **times})
        if conversation_id is None:
            return self._pages(documents.RUNS, Run, filters | {"status": status})
        if filters:
            raise ValueError("One Conversation's Runs can be filtered only by status.")
        return self._pages(documents.RUNS_OF_CONVERSATION, Run, {"id": conversation_id, "status": status})

    def tasks(self, run_id: str, *, owner_member_id: str | None = None) -> AsyncGenerator[Task]:
        return self._pages(documents.TASKS, Task, {"id": run_id, "ownerMemberId": owner_member_id})

    def approvals(self, run_id: str, *, status: ApprovalStatus | None = None) -> AsyncGenerator[Approval]:
        return self._pages(documents.APPROVALS, Approval, {"id": run_id, "status": status})

    async def events(
        self, conversation_id: str, *, after_sequence: int | None = None
    ) -> AsyncGenerator[Event]:
        """Each Event once and in order, through any outage, until the Conversation is deleted.

        Pass 0 for all of them. By default it starts with the first that follows the start of the iteration.
        """
        if (conversation := await self.conversation(conversation_id)) is None:
            raise _not_found(conversation_id)
        after = conversation.last_event_sequence if after_sequence is None else after_sequence
        variables = {"id": conversation_id, "after": after}
        try:
            async with aclosing(self._transport.subscribe(documents.EVENTS, variables)) as answers:
                async for data in answers:
                    event = read(Event, data["conversationEvents"])
                    variables["after"] = event.sequence
                    yield event
        except RunrosterError as error:
            # It was deleted while the feed was reconnecting.
            if error.code != "NOT_FOUND":
                raise

    # Conversations

    async def create_conversation(
        self,
        conversation_id: str | None = None,
        *,
        title: str | None = None,
        agent_id: str | None = COORDINATOR,
        labels: list[str] | None = None,
        metadata: Json | None = None,
        tenant: str | None = None,
    ) -> Conversation:
        return await self._write(documents.CREATE_CONVERSATION, locals())

    async def update_conversation(
        self,
        conversation_id: str,
        *,
        title: Clearable = ...,
        labels: list[str] | None = None,
        metadata: Json | None = None,
        metadata_patch: Json | None = None,
        tenant: str | None = None,
        request_id: str | None = None,
    ) -> Conversation:
        return await self._write(documents.UPDATE_CONVERSATION, locals(), clearable=("title",))

    async def recover_conversation(
        self, conversation_id: str, *, request_id: str | None = None
    ) -> Conversation:
        return await self._write(documents.RECOVER_CONVERSATION, locals())

    async def delete_conversation(self, conversation_id: str, *, cancel_live_run: bool = False) -> None:
        await self._write(documents.DELETE_CONVERSATION, locals())

    # Runs

    async def create_run(
        self,
        conversation_id: str,
        *,
        run_id: str | None = None,
        originating_message_id: str | None = None,
        continued_from_run_id: str | None = None,
        goal: str | None = None,
        starting: bool = False,
        approval_policy: ApprovalPolicy = "COORDINATOR",
        workers: Iterable[NewWorker | str] = (),
        metadata: Json | None = None,
        retry_delays_seconds: list[int] | None = None,
        wake_budget: int | None = None,
    ) -> Run:
        """A worker given as text is a member id. With `run_id` or `originating_message_id`, a repeat is a replay."""
        if run_id is None:
            run_id = (
                _derived_id(conversation_id, originating_message_id) if originating_message_id else _new_id()
            )
        return await self._write(documents.CREATE_RUN, locals() | {"workers": _workers(run_id, workers)})

    async def start_run(self, run_id: str, *, request_id: str | None = None) -> Run:
        return await self._write(documents.START_RUN, locals())

    async def pause_run(self, run_id: str, *, request_id: str | None = None) -> Run:
        return await self._write(documents.PAUSE_RUN, locals())

    async def resume_run(
        self, run_id: str, *, if_paused_by: PauseCause | None = None, request_id: str | None = None
    ) -> Run:
        given = {"run_id": run_id, "request_id": request_id}
        return await self._write(documents.RESUME_RUN, given, beside={"ifPausedBy": if_paused_by})

    async def update_run(self, run_id: str, *, metadata_patch: Json, request_id: str | None = None) -> Run:
        return await self._write(documents.UPDATE_RUN, locals())

    async def complete_run(
        self, run_id: str, summary: str | None = None, *, turn_id: str | None = None
    ) -> Run:
        return await self._write(documents.COMPLETE_RUN, locals())

    async def fail_run(self, run_id: str, reason: str | None = None) -> Run:
        return await self._write(documents.FAIL_RUN, locals())

    async def cancel_run(self, run_id: str, reason: str | None = None) -> Run:
        return await self._write(documents.CANCEL_RUN, locals())

    async def abandon_run(self, run_id: str, reason: str | None = None) -> Run:
        return await self._write(documents.ABANDON_RUN, locals())

    async def delete_run(self, run_id: str) -> None:
        await self._write(documents.DELETE_RUN, locals())

    # Sessions

    async def map_worker_sessions(self, run_id: str, workers: Iterable[NewWorker | str]) -> list[str]:
        """Returns their Session ids."""
        inputs = _workers(run_id, workers)
        await self._write(documents.MAP_WORKER_SESSIONS, {"run_id": run_id, "workers": inputs})
        return [worker["sessionId"] for worker in inputs]

    async def map_subagent_session(
        self,
        run_id: str,
        *,
        parent_session_id: str,
        session_id: str | None = None,
        agent_id: str | None = None,
        title: str | None = None,
        metadata: Json | None = None,
    ) -> str:
        """Returns its Session id."""
        return await self._write(documents.MAP_SUBAGENT_SESSION, locals())

    # Mail

    async def send_group_message(
        self,
        run_id: str,
        text: str,
        *,
        to_member_id: str = COORDINATOR,
        message_id: str | None = None,
        metadata: Json | None = None,
    ) -> str:
        """Sends the user's message, and returns its id."""
        return await self._write(documents.SEND_GROUP_MESSAGE, locals())

    async def send_message(
        self,
        run_id: str,
        text: str,
        *,
        from_member_id: str,
        to_member_id: str,
        message_id: str | None = None,
        metadata: Json | None = None,
    ) -> str:
        """Returns its id."""
        return await self._write(documents.SEND_MESSAGE, locals())

    async def acknowledge_messages(self, run_id: str, message_ids: list[str]) -> None:
        await self._write(documents.ACKNOWLEDGE_MESSAGES, locals())

    # Tasks and approvals

    async def create_tasks(self, run_id: str, tasks: Iterable[NewTask]) -> list[Task]:
        inputs = [{"taskId": _new_id()} | as_input(asdict(task)) for task in tasks]
        return await self._write(documents.CREATE_TASKS, {"run_id": run_id, "tasks": inputs})

    async def update_task(
        self,
        run_id: str,
        task_id: str,
        *,
        status: TaskStatus | None = None,
        owner_member_id: Clearable = ...,
        output: Clearable = ...,
        metadata_patch: Json | None = None,
        request_id: str | None = None,
    ) -> Task:
        return (await self._write(documents.UPDATE_TASK, locals(), clearable=("owner_member_id", "output")))[
            0
        ]

    async def request_approval(
        self,
        run_id: str,
        title: str,
        content: str,
        *,
        member_id: str,
        task_id: str | None = None,
        approval_id: str | None = None,
        metadata: Json | None = None,
    ) -> Approval:
        return await self._write(documents.REQUEST_APPROVAL, locals())

    async def decide_approval(
        self, run_id: str, approval_id: str, decision: ApprovalDecision, feedback: str | None = None
    ) -> Approval:
        return await self._write(documents.DECIDE_APPROVAL, locals())

    async def cancel_approval(self, run_id: str, approval_id: str) -> Approval:
        return await self._write(documents.CANCEL_APPROVAL, locals())

    # Turns, for a program that holds them without a Worker

    async def claim_wakes(
        self,
        *,
        agent_ids: list[str] | None = None,
        run_id: str | None = None,
        limit: int | None = None,
        lease_seconds: int | None = None,
        wait_seconds: int = 0,
        claim_id: str | None = None,
    ) -> list[Wake]:
        # The server learns that a claimer has left when its connection closes, so a claim has one to itself.
        return await self._write(documents.CLAIM_WAKES, locals(), shared=False)

    async def queue_turn(self, run_id: str, session_id: str, turn_id: str | None = None) -> TurnState:
        return await self._write(documents.QUEUE_TURN, locals())

    async def start_turn(
        self,
        run_id: str,
        session_id: str,
        turn_id: str | None = None,
        *,
        lease_seconds: int | None = None,
        metadata: Json | None = None,
    ) -> TurnState:
        return await self._write(documents.START_TURN, locals())

    async def heartbeat_turn(self, session_id: str, turn_id: str) -> TurnState:
        return await self._write(documents.HEARTBEAT_TURN, locals())

    async def finish_turn(
        self,
        session_id: str,
        turn_id: str,
        outcome: TurnOutcome,
        error: str | None = None,
        retry_after_seconds: int | None = None,
        *,
        metadata_patch: Json | None = None,
    ) -> None:
        await self._write(documents.FINISH_TURN, locals())

    # Tokens

    async def create_token(
        self,
        role: Role,
        *,
        name: str | None = None,
        tenant: str | None = None,
        conversation_id: str | None = None,
        turn: tuple[str, str] | None = None,
        expires_in_seconds: int | None = None,
    ) -> Token:
        """Give exactly one scope: `tenant`, `conversation_id`, or `turn` as a Session id and a Turn id."""
        return await self._write(documents.CREATE_TOKEN, locals() | {"turn": turn and _turn_input(*turn)})

    async def revoke_token(self, token_id: str) -> None:
        await self._write(documents.REVOKE_TOKEN, locals())

    async def _write[Result](
        self,
        mutation: Mutation[Result],
        arguments: dict[str, Any],
        *,
        clearable: tuple[str, ...] = (),
        beside: Json | None = None,
        shared: bool = True,
    ) -> Result:
        given = as_input(arguments | {"self": None, "as_turn": self._as_turn})
        for name in clearable:
            if arguments[name] is ...:
                del given[camel_case(name)]
            else:
                given[camel_case(name)] = arguments[name]
        # Made here, outside the retry, so that every try is the same write.
        if mutation.key and mutation.key not in given:
            given[mutation.key] = _new_id()
        variables = {"input": given, **(beside or {})}
        data = await self._transport.request(mutation.document, variables, self._retry_seconds, shared=shared)
        return mutation.read(data)

    def _read(self, document: str, variables: Json) -> Awaitable[Json]:
        return self._transport.request(document, variables, self._retry_seconds, shared=False)

    async def _pages[Record](
        self, document: str, record: type[Record], variables: Json
    ) -> AsyncGenerator[Record]:
        first, after = PAGE_SIZE, None
        while True:
            try:
                data = await self._read(document, variables | {"first": first, "after": after})
            except RunrosterError as error:
                # A full page of rows with long texts can be more than one answer may hold.
                if error.code != "LIMIT_EXCEEDED" or first == 1:
                    raise
                first //= 2
                continue
            if (parent := data.get("parent", data)) is None:
                raise _not_found(variables["id"])
            for node in parent["page"]["nodes"]:
                yield read(record, node)
            if not parent["page"]["pageInfo"]["hasNextPage"]:
                return
            after = parent["page"]["pageInfo"]["endCursor"]


def _new_id() -> str:
    return str(uuid4())


def _derived_id(*parts: str | None) -> str:
    """The same for the same parts, so that a program which restarts and calls again makes a replay."""
    # Ids hold no newline. `ascii` lets a malformed one through, for the server to refuse by its name.
    return str(uuid5(NAMESPACE_OID, ascii("\n".join(part or "" for part in parts))))


def _turn_input(session_id: str, turn_id: str) -> Json:
    return {"sessionId": session_id, "turnId": turn_id}


def _workers(run_id: str, workers: Iterable[NewWorker | str]) -> list[Json]:
    if isinstance(workers, str):
        raise TypeError(f"workers must be a list, such as [{workers!r}].")
    inputs = []
    for each in workers:
        worker = NewWorker(each) if isinstance(each, str) else each
        session_id = _derived_id(run_id, worker.member_id, worker.replaces_session_id)
        inputs.append({"sessionId": session_id, "agentId": worker.member_id} | as_input(asdict(worker)))
    return inputs


def _not_found(identifier: str) -> RunrosterError:
    return RunrosterError("NOT_FOUND", f"Nothing that this token sees has the id {identifier!r}.")
