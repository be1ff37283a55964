"""What statements cost PostgreSQL, in rows and pages."""

import asyncio
import json

from runroster.db.engine.database import Database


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


def _rows_read(node):
    """The most rows that any step of a plan went through."""
    rows = node["Actual Rows"] + sum(count for name, count in node.items() if name.startswith("Rows Removed"))
    return max([rows * node["Actual Loops"], *map(_rows_read, node.get("Plans", ()))])


def _cost(plan):
    """Pages show what rows cannot: an index that is scanned on a column other than its first."""
    return _rows_read(plan["Plan"]), plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]


def _indexes(node):
    return [
        *filter(None, [node.get("Index Name")]),
        *(name for n in node.get("Plans", ()) for name in _indexes(n)),
    ]


def above(plans, rows, pages):
    """A description of each plan that went through more rows or pages than these."""
    return {
        f"{_cost(plan)} {_indexes(plan['Plan'])} {' '.join(plan['Query Text'].split())[:300]}"
        for plan in plans
        if _cost(plan)[0] > rows or _cost(plan)[1] > pages
    }
