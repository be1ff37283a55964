"""The API in this process, so that a command gives the very answers that a client would get."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ..db.actors import Actor
from ..db.engine.database import Database
from ..db.enums import Role
from ..db.errors import Code, Refusal
from ..server.api import Api
from .environment import database_url

T = TypeVar("T")
Data = dict[str, Any]

# Whoever can run a command can reach the database, and so could make an admin token anyway.
_ACTOR = Actor("command-line", Role.ADMIN)


class Client:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def execute(self, document: str, **variables: Any) -> Data:
        """The answer's data, or its first error as a Refusal."""
        answer = await self._api.execute(document, variables, _ACTOR)
        for error in answer.get("errors", ()):
            raise Refusal(Code(error["extensions"]["code"]), error["message"])
        return answer["data"]


def run(work: Callable[[Client], Awaitable[T]]) -> T:
    async def on(url: str) -> T:
        async with Database.open(url) as database, Api.open(database) as api:
            return await work(Client(api))

    with database_url() as url:
        return asyncio.run(on(url))
