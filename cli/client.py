"""The API in this process, so that a command gives the very answers that a client would get."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, closing
from typing import Any

from ..db import json_text
from ..db.engine.database import Database
from ..db.errors import Code, Refusal
from ..executor import Bound
from ..resolvers import limits, polling
from ..resolvers.budgets.accounts import Account
from ..server import failures, logs
from ..server.api import Answer, Api
from .environment import ACTOR, with_database

Data = dict[str, Any]

# What `Client.pages` needs of a connection that is paged with `first` and `after`, or with `last` and `before`.
FORWARD = "pageInfo { more: hasNextPage cursor: endCursor }"
BACKWARD = "pageInfo { more: hasPreviousPage cursor: startCursor }"


def paged_query(parent: str, connection: str) -> str:
    """A document for `Client.pages`, of a connection of the `run` or `conversation` whose id is `$id`."""
    return f"query($id: String!, $size: Int!, $cursor: String) {{ {parent}({parent}Id: $id) {{ {connection} }} }}"


def _data(answer: Answer) -> Data:
    for error in answer.get("errors", ()):
        raise Refusal(Code(error["extensions"]["code"]), error["message"])
    return answer["data"]


class Client:
    def __init__(self, api: Api, database: Database) -> None:
        self._api = api
        self.database = database

    async def execute(self, document: str, **variables: Any) -> Data:
        """The answer's data, or its first error as a Refusal."""
        return _data(await self._api.execute(document, variables, ACTOR))

    async def pages(
        self, document: str, path: str, cursor: str | None = None, **variables: Any
    ) -> AsyncIterator[Data]:
        """Each page of the connection at a path such as `run.tasks`. The document takes `$size` and `$cursor`."""
        size, more = limits.MAX_PAGE_SIZE, True
        while more:
            try:
                page = await self.execute(document, size=size, cursor=cursor, **variables)
            except Refusal as refusal:
                # A full page of very long texts is more than one answer may hold.
                if refusal.code != Code.LIMIT_EXCEEDED or size == 1:
                    raise
                size //= 2
                continue
            for field in path.split("."):
                if (page := page[field]) is None:
                    raise Refusal(Code.NOT_FOUND, f"The {field.title()} was deleted while it was being read.")
            yield page
            cursor, more = page["pageInfo"]["cursor"], page["pageInfo"]["more"]
            size = min(size + 1 + size // 4, limits.MAX_PAGE_SIZE)

    async def nodes(
        self, document: str, path: str, cursor: str | None = None, **variables: Any
    ) -> AsyncIterator[Data]:
        async for page in self.pages(document, path, cursor, **variables):
            for node in page["nodes"]:
                yield node

    async def subscribe(self, document: str, **variables: Any) -> AsyncGenerator[Data]:
        """The data of each answer. As on a socket, it waits out an outage of the database."""
        api = self._api
        with closing(Account(api.budgets, ACTOR.party)) as account:
            _, bound = await api.bind(account, document, variables, None)
            source: Any = await api.events(bound, ACTOR, account)
            async with aclosing(source):
                async for events in source:
                    for event in events:
                        yield await self._answer_event(bound, account, event)

    async def _answer_event(self, bound: Bound, account: Account, event: Any) -> Data:
        while True:
            account.begin_again()
            (answer,) = await self._api.answer_each(bound, ACTOR, account, logs.request_id(), [event])
            if Code.UNAVAILABLE not in failures.codes(answer.get("errors", ())):
                return _data(json_text.decode(json_text.encode(answer).decode()))
            await asyncio.sleep(polling.RETRY_SECONDS)


def run[T](work: Callable[[Client], Awaitable[T]], kind: type[Database] = Database) -> T:
    async def on(database: Database) -> T:
        async with Api.open(database) as api:
            return await work(Client(api, database))

    return with_database(on, kind)
