"""The API inside the test, with no server and so no watchdog, and the plans that PostgreSQL ran for it."""

import asyncio
import json
from contextlib import asynccontextmanager

from runroster.db.database import Database
from runroster.db.tokens import Actor
from runroster.server.api import Api
from support.clients import Client

ADMIN = Actor("local", "admin")


class LocalClient(Client):
    def __init__(self, api, database):
        self.api, self.database = api, database

    async def send(self, query, variables=None):
        return await self.api.execute(query, variables, ADMIN)


@asynccontextmanager
async def client(url, kind=Database, **options):
    async with kind.open(url, **options) as database, Api.open(database) as api:
        yield LocalClient(api, database)


class ExplainedDatabase(Database):
    """Keeps the EXPLAIN ANALYZE of each statement as it really ran, those of triggers and foreign keys too."""

    def __init__(self, *args):
        super().__init__(*args)
        self._plans = []

    async def _connect(self, *args, **options):
        connection = await super()._connect(*args, **options)
        settings = {"min_duration": 0, "analyze": "on", "buffers": "on", "nested_statements": "on"}
        settings |= {"timing": "off", "format": "json", "level": "notice"}
        await connection.execute(
            "LOAD 'auto_explain';" + "".join(f"SET auto_explain.log_{k} = {v};" for k, v in settings.items())
        )
        return connection

    def _keep(self, _, notice):
        plan = json.loads(notice.message.partition("plan:")[2])
        # The driver also asks for the types that it meets.
        if "agent_org_" in plan["Query Text"]:
            self._plans.append(plan)

    async def _use(self, work):
        async def listening(connection):
            connection.add_log_listener(self._keep)
            try:
                return await work(connection)
            finally:
                await asyncio.sleep(0)
                connection.remove_log_listener(self._keep)

        return await super()._use(listening)

    def take_plans(self):
        plans, self._plans = self._plans, []
        return plans
