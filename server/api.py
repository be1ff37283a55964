"""The schema with its limits, shared by HTTP, WebSockets and the command line."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from graphql import ExecutionResult

from ..db.actors import Actor, Party
from ..db.engine.database import Database
from ..db.errors import Code, Refusal
from ..executor import Bound, Engine, Limits, Operation, Several
from ..resolvers import json
from ..resolvers.budgets.accounts import LARGE_BYTES, Account
from ..resolvers.context import Context, Services
from ..resolvers.exchanges import Exchange
from ..schema.root import schema
from . import failures, logs

Answer = dict[str, Any]

LIMITS = Limits()
# Events that together are over these are answered fewer at a time.
LIMITS_FOR_SEVERAL = Limits(objects=10_000, answer_bytes=1024 * 1024)
# About what a document takes once it is read and planned.
_BYTES_PER_CHARACTER = 100


class Api:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.claims, self.budgets = services.claims, services.budgets
        self._engine = Engine(schema, LIMITS)
        self._being_read: dict[tuple[Party, str, str | None], asyncio.Event] = {}

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Database) -> AsyncIterator[Self]:
        async with Services.open(database) as services:
            yield cls(services)

    async def bind(
        self, account: Account, query: str, variables: dict[str, Any] | None, name: str | None
    ) -> tuple[Operation, Bound]:
        """The operation, and the same ready to run. Raises RequestError."""
        operation = self._engine.cached(query, name)
        if operation is None:
            operation = await self._read(account, query, name)
        elif operation.size > 4 * LARGE_BYTES:
            # The cache may drop it while it runs.
            account.document_bytes = operation.size
            await account.use(operation.size)
        if account.used <= LARGE_BYTES:
            return operation, operation.bind(variables)
        coerced = await account.compute(operation.coerce, variables)
        await account.pause()
        return operation, operation.bind(coerced)

    async def _read(self, account: Account, query: str, name: str | None) -> Operation:
        """A client's workers send the same document together, and only the first of them has it validated."""
        key, done = (account.party, query, name), asyncio.Event()
        if (first := self._being_read.setdefault(key, done)) is not done:
            await first.wait()
            if operation := self._engine.cached(query, name):
                return operation
        try:
            guess = _BYTES_PER_CHARACTER * min(len(query), 10 * LIMITS.tokens)
            await account.use(guess)
            # Even a short document can take a tenth of a second to validate.
            operation = await account.compute(self._engine.read, query, name, cached=self._engine.cached)
        finally:
            if first is done:
                del self._being_read[key]
                done.set()
        operation = self._engine.remember(query, name, operation)
        account.document_bytes = operation.size
        account.note(operation.size - guess)
        return operation

    async def answer(
        self, bound: Bound, actor: Actor, account: Account, request_id: str, exchange: Exchange | None = None
    ) -> Answer:
        """Executes a query or a mutation."""
        try:
            result = await bound.execute(Context(self._services, actor, account, exchange), None, account)
        except asyncio.CancelledError, Refusal:
            for undo in exchange.if_abandoned if exchange else ():
                undo()
            raise
        if result.errors:
            account.note_failure()
        return _answer(result, request_id)

    async def answer_each(
        self, bound: Bound, actor: Actor, account: Account, request_id: str, events: list[Any]
    ) -> list[Answer]:
        """Executes events of a subscription. Raises LimitExceeded if they must be tried fewer at a time."""
        context = Context(self._services, actor, account)
        if len(events) == 1:
            results = [await bound.execute(context, events[0], account)]
        else:
            results = await bound.execute_each(context, events, LIMITS_FOR_SEVERAL, account)
        if any(result.errors for result in results):
            account.note_failure()
        return [_answer(result, request_id) for result in results]

    def encode(self, answer: Answer, request_id: str) -> bytes:
        """The executor's count of bytes is an estimate, which escapes and non-ASCII text can exceed."""
        body = json.encode(answer)
        if len(body) <= LIMITS.answer_bytes:
            return body
        refusal = Refusal(
            Code.LIMIT_EXCEEDED,
            f"The answer is larger than {LIMITS.answer_bytes >> 20} MiB. Ask for fewer rows or fields. "
            "A mutation in the request has been applied, and is safe to send again.",
        )
        return failures.body(refusal, request_id, has_run=True)

    async def events(
        self, bound: Bound, actor: Actor, account: Account, exchange: Exchange | None = None
    ) -> AsyncIterator[Several]:
        return await bound.source(Context(self._services, actor, account, exchange))

    async def execute(self, query: str, variables: dict[str, Any] | None, actor: Actor) -> Answer:
        """The answer that an HTTP client would decode, for callers in this process."""
        request_id, account = logs.request_id(), Account(self.budgets, actor.party)
        try:
            _, bound = await self.bind(account, query, variables, None)
            body = self.encode(await self.answer(bound, actor, account, request_id), request_id)
        except Exception as error:
            body = failures.body(error, request_id)
        finally:
            account.close()
        return json.decode(body.decode())


def _answer(result: ExecutionResult, request_id: str) -> Answer:
    if result.errors:
        return {"data": result.data, "errors": failures.of_fields(result.errors, request_id)}
    return {"data": result.data}
