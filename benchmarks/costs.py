"""What statements cost PostgreSQL, in rows and pages. Unlike times, these do not depend on the machine."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import asyncpg

from runroster.db.engine.database import Database

# A plan as auto_explain gives it, or one of its steps.
Plan = dict[str, Any]

_EXPLAIN = "LOAD 'auto_explain';" + "".join(
    f"SET auto_explain.log_{name} = {value};"
    for name, value in {
        "min_duration": 0,
        "analyze": "on",
        "buffers": "on",
        "nested_statements": "on",
        "timing": "off",
        "format": "json",
        "level": "notice",
    }.items()
)


class ExplainedDatabase(Database):
    """Keeps the EXPLAIN ANALYZE of each statement as it really ran, those of triggers and foreign keys too."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._plans: list[Plan] = []

    async def _connect(self, *arguments: Any, **options: Any) -> asyncpg.Connection:
        connection = await super()._connect(*arguments, **options)
        await connection.execute(_EXPLAIN)
        return connection

    def _keep(self, _: object, notice: Any) -> None:
        plan = json.loads(notice.message.partition("plan:")[2])
        # The driver also asks for the types that it meets.
        if "agent_org_" in plan["Query Text"]:
            self._plans.append(plan)

    async def _use(self, work: Callable[[asyncpg.Connection], Awaitable[Any]]) -> Any:
        async def listening(connection: asyncpg.Connection) -> Any:
            connection.add_log_listener(self._keep)
            try:
                return await work(connection)
            finally:
                await asyncio.sleep(0)
                connection.remove_log_listener(self._keep)

        return await super()._use(listening)

    def take_plans(self) -> list[Plan]:
        plans, self._plans = self._plans, []
        return plans


def steps(plan: Plan) -> Iterator[Plan]:
    step = plan.get("Plan", plan)
    yield step
    for child in step.get("Plans", ()):
        yield from steps(child)


def rows_read(step: Plan) -> float:
    """Those that it passed on and those that it threw away, in all its loops."""
    removed = sum(count for name, count in step.items() if name.startswith("Rows Removed"))
    return (step["Actual Rows"] + removed) * step["Actual Loops"]


def pages_read(step: Plan) -> int:
    """With those of the steps below it."""
    return step["Shared Hit Blocks"] + step["Shared Read Blocks"]


def excesses(plan: Plan, most_rows: int) -> Iterator[str]:
    """The scans that went through more rows than these, or through more pages than their rows account for.

    Pages show what rows cannot: an index that is searched on a column other than its first.
    """
    for step in steps(plan):
        if "Scan" in step["Node Type"] and (source := step.get("Index Name") or step.get("Relation Name")):
            rows = rows_read(step)
            pages = pages_read(step) - sum(map(pages_read, step.get("Plans", ())))
            if rows > most_rows or pages > 20 * step["Actual Loops"] + 2 * rows:
                yield f"{rows:.0f} rows and {pages} pages of {source}"
