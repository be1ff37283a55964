"""The product as the model drives it: with a clock that moves only when told, and no watchdog but when told."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from runroster.db import tables
from runroster.db.access import tokens
from runroster.db.actors import Scope
from runroster.db.cleanup import chores, purge
from runroster.db.control import recovery
from runroster.db.engine import connections
from runroster.db.engine.database import Database
from runroster.db.errors import Refusal
from runroster.migrations.runner import migrate
from runroster.server.access import Access
from runroster.server.api import Api
from support import clients, databases

from .state import BEGINNING

# Every time in the product comes from one of these functions. Where PostgreSQL's own schema is searched last, ours
# take their place, also in the defaults of the tables that are made afterwards.
_CLOCK = f"""
CREATE TABLE model_clock AS SELECT timestamptz '{BEGINNING}' AS moment;
CREATE FUNCTION public.now() RETURNS timestamptz STABLE RETURN (SELECT moment FROM model_clock);
CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz STABLE RETURN public.now();
CREATE FUNCTION public.statement_timestamp() RETURNS timestamptz STABLE RETURN public.now();
DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()); END $$
"""
_TABLES = list(tables.schema.tables)
_SNAPSHOT = "SELECT " + ", ".join(f"ARRAY(SELECT row_to_json(t)::text FROM {name} t)" for name in _TABLES)
_SELECTIONS = {
    "claimWakes": "changed wakes { memberId agentId attempt messages { messageId } turn { turnId sessionId runId } }",
    "createToken": "tokenId secret expiresAt",
}


class Snapshot(dict):
    """By table, its rows as JSON."""

    def changed_tables(self, earlier):
        return {name for name in self if self[name] != earlier[name]}

    def new_rows(self, table, earlier):
        return [json.loads(row) for row in self[table] - earlier[table]]


class Product:
    def __init__(self, database, api, sql):
        self.database, self.api, self.sql = database, api, sql
        self._claims = itertools.count()

    @classmethod
    @asynccontextmanager
    async def open(cls, empty_database_url):
        await databases.execute(empty_database_url, _CLOCK)
        await migrate(empty_database_url)
        sql = await connections.connect(empty_database_url)
        try:
            # Only `restore` writes to the product's tables here, and its rows need no trigger or foreign key.
            await sql.execute("SET session_replication_role = replica")
            async with Database.open(empty_database_url, pool_size=4) as database, Api.open(database) as api:
                yield cls(database, api, sql)
        finally:
            await sql.close()

    async def issue(self, token):
        """As the command line does."""
        token.secret = await tokens.create(
            self.database, token.name, token.role, token.tenant and Scope(token.tenant, None)
        )

    async def execute(self, token, query, /, **variables):
        # A new Access each time, since a server remembers a token for a moment of real time.
        try:
            actor = await Access(self.database).identify(f"Bearer {token.secret}".encode())
        except Refusal as refusal:
            return {"errors": [{"extensions": refusal.extensions}]}
        return await self.api.execute(query, variables, actor)

    async def read(self, token, query, /, **variables):
        answer = await self.execute(token, query, **variables)
        assert "errors" not in answer, answer["errors"]
        return answer["data"]

    async def write(self, token, name, /, **input):
        """The outcome, which is `changed` or else the refusal's code, and the payload."""
        answer = await self.execute(
            token, clients.mutation(name, _SELECTIONS.get(name, "changed")), input=input
        )
        if "errors" in answer:
            return answer["errors"][0]["extensions"]["code"], {}
        payload = answer["data"][name]
        return payload.get("changed", True), payload

    async def claim_all(self, token, **filters):
        claim_id = f"look-ahead-{next(self._claims)}"
        outcome, payload = await self.write(token, "claimWakes", claimId=claim_id, limit=100, **filters)
        assert payload, outcome
        return payload["wakes"]

    async def set_clock(self, moment):
        await self.sql.execute("UPDATE model_clock SET moment = $1", moment)

    async def watch(self):
        await self._work_off(recovery.fail_lapsed, chores.check_idleness)

    async def tidy(self):
        await self._work_off(purge.step, chores.remove_expired)

    async def _work_off(self, *jobs):
        async with asyncio.timeout(60):
            for job in jobs:
                while await job(self.database):
                    pass

    async def snapshot(self):
        return Snapshot(zip(_TABLES, map(frozenset, await self.sql.fetchrow(_SNAPSHOT)), strict=True))

    async def restore(self, snapshot):
        """Throws away all that has happened since."""
        present = await self.snapshot()
        for name in present.changed_tables(snapshot):
            if surplus := present[name] - snapshot[name]:
                await self.sql.execute(f"DELETE FROM {name} t WHERE row_to_json(t)::text = ANY($1)", surplus)
            if missing := snapshot[name] - present[name]:
                await self.sql.execute(
                    f"INSERT INTO {name} SELECT * FROM json_populate_recordset(NULL::{name}, $1::text::json)",
                    f"[{','.join(missing)}]",
                )

    async def vacuum(self):
        await self.sql.execute(f"VACUUM model_clock, {', '.join(_TABLES)}")
