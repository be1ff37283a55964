"""The API inside the test, with no server and so no watchdog."""

from contextlib import asynccontextmanager

from runroster.db.actors import Actor
from runroster.db.engine.database import Database
from runroster.db.enums import Role
from runroster.resolvers.budgets.accounts import Account
from runroster.resolvers.context import Context
from runroster.server.api import Api
from support.clients import Client

ADMIN = Actor("local", Role.ADMIN)


def context(services):
    return Context(services, ADMIN, Account(services.budgets, ADMIN.party))


class LocalClient(Client):
    def __init__(self, api, database):
        self.api, self.database = api, database

    async def send(self, query, variables=None):
        return await self.api.execute(query, variables, ADMIN)


@asynccontextmanager
async def client(url, kind=Database, **options):
    async with kind.open(url, **options) as database, Api.open(database) as api:
        yield LocalClient(api, database)
