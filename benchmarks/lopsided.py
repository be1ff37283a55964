"""Data on which a wrong plan is slow: very many small Conversations and one large, and filters that seldom match.

The Conversation `name`, of the tenant `name`, has half of all ended Runs. Its Run `{name}-live` has a long past of
every kind, and its Run `{name}-past` ended with much unread mail. Beside it are small Conversations with two ended
Runs, and others with a live Run.

Each list's rows lie in layers around its middle, which is at MIDDLE or MIDDLE_TIME. The outermost match none of the
values that `pages.py` filters by, and the innermost all. The bits of `matches` in the SQL say which. So from either
end, an index that leaves out any one filter passes a whole layer before it finds a row.
"""

from datetime import UTC, datetime
from pathlib import Path

import asyncpg

MIDDLE = 1_000_000
MIDDLE_TIME = datetime(2025, 1, 1, tzinfo=UTC)


async def fill(connection: asyncpg.Connection, name: str, runs: int) -> None:
    """That many ended Runs, and a quarter as many of everything else. With none, only `name` and its two Runs."""
    script = Path(__file__).with_suffix(".sql").read_text("utf-8")
    async with connection.transaction():
        await connection.execute(
            script.format(name=name, runs=runs, others=runs // 4, middle=MIDDLE, middle_time=MIDDLE_TIME)
        )
