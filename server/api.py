"""The schema with its limits, shared by HTTP, WebSockets and the command line."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self

from ..db.actors import Actor
from ..db.engine.database import Database
from ..db.errors import Code, Refusal
from ..executor import Bound, Engine, Limits
from ..resolvers import json
from ..resolvers.context import Context, Services
from ..resolvers.exchanges import Exchange
from ..schema.root import schema
from . import failures, logs

Answer = dict[str, Any]

LIMITS = Limits()


class Api:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.claims = services.claims
        self._engine = Engine(schema, LIMITS)

    @classmethod
    @asynccontextmanager
    async def open(cls, database: Database) -> AsyncIterator[Self]:
        async with Services.open(database) as services:
            yield cls(services)

    def bind(self, query: str, variables: dict[str, Any] | None, name: str | None) -> tuple[str, Bound]:
        """The kind of operation, and the operation ready to run. Raises RequestError."""
        operation = self._engine.prepare(query, name)
        return operation.kind, operation.bind(variables)

    async def answer(
        self, bound: Bound, actor: Actor, request_id: str, event: Any = None, exchange: Exchange | None = None
    ) -> Answer:
        """Executes a query, a mutation or one event of a subscription, remembering nothing of the last."""
        try:
            result = await bound.execute(Context(self._services, actor, exchange), event)
        except asyncio.CancelledError:
            for undo in exchange.if_abandoned if exchange else ():
                undo()
            raise
        if result.errors:
            return {"data": result.data, "errors": failures.of_fields(result.errors, request_id)}
        return {"data": result.data}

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
        return json.encode({"data": None, "errors": failures.of_request(refusal, request_id)})

    async def events(
        self, bound: Bound, actor: Actor, exchange: Exchange | None = None
    ) -> AsyncIterator[Any]:
        return await bound.source(Context(self._services, actor, exchange))

    async def execute(self, query: str, variables: dict[str, Any] | None, actor: Actor) -> Answer:
        """The answer that an HTTP client would decode, for callers in this process."""
        request_id = logs.request_id()
        try:
            _, bound = self.bind(query, variables, None)
            answer = await self.answer(bound, actor, request_id)
        except Exception as error:
            answer = {"errors": failures.of_request(error, request_id)}
        return json.decode(json.encode(answer).decode())
