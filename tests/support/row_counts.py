"""A Database that has PostgreSQL explain each statement, with the plan that its connection keeps."""

import json
from typing import NamedTuple

from runroster.db.database import Database


class Cost(NamedTuple):
    rows: float
    # Pages also show index entries that a scan steps over.
    pages: int
    sql: str
    scans: list[str]


def _scans(node):
    if node["Node Type"].endswith("Scan") and ("Relation Name" in node or "Index Name" in node):
        rows = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
        yield node.get("Index Name") or node["Relation Name"], rows * node["Actual Loops"]
    for child in node.get("Plans", ()):
        yield from _scans(child)


class _Explaining:
    def __init__(self, connection, database):
        self._connection, self._database = connection, database

    def __getattr__(self, name):
        return getattr(self._connection, name)

    async def fetch(self, sql, *arguments):
        connection = self._connection
        command = await self._execute_command(sql, arguments)
        nested = connection.is_in_transaction()
        await connection.execute("SAVEPOINT explained" if nested else "BEGIN")
        explained = await connection.fetchval(
            f"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) {command}"
        )
        await connection.execute("ROLLBACK TO explained" if nested else "ROLLBACK")
        plan = json.loads(explained)[0]["Plan"]
        scans = list(_scans(plan))
        pages = plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
        described = [f"{name}: {rows}" for name, rows in scans if rows > 10]
        self._database.costs.append(Cost(sum(rows for _, rows in scans), pages, sql, described))
        return await connection.fetch(sql, *arguments)

    async def _execute_command(self, sql, arguments):
        """EXPLAIN shows a generic plan only for EXECUTE, which takes literals."""
        connection, prepared = self._connection, self._database.prepared
        if sql not in prepared:
            name = f"explained_{len(prepared)}"
            await connection.execute(f"PREPARE {name} AS {sql}")
            types = "SELECT parameter_types::text[] FROM pg_prepared_statements WHERE name = $1"
            prepared[sql] = name, await connection.fetchval(types, name)
        name, types = prepared[sql]
        if not types:
            return f"EXECUTE {name}"
        quoted = ", ".join(f"quote_nullable(${number}::{type_})" for number, type_ in enumerate(types, 1))
        return f"EXECUTE {name}({', '.join(await connection.fetchrow(f'SELECT {quoted}', *arguments))})"


class ExplainingDatabase(Database):
    """Open it with a pool of 1, as a prepared statement belongs to its connection."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.costs = []
        self.prepared = {}

    async def _use(self, work):
        return await super()._use(lambda connection: work(_Explaining(connection, self)))
