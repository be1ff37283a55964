"""Loading rows within an operation's memory: room is found first, for the most that the load can bring."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import chain
from random import randrange
from sys import getsizeof
from typing import Any

from ...db.engine.lookups import Lookup, Wanted
from ...executor import LimitExceeded
from .accounts import Account

# A column of the longest ids or texts that a row can carry takes twice this, and a usual one a fifth.
COLUMN_BYTES = 400
COLUMNS_OF_WHOLE_ROW = 12
# Up to this much in all, an operation's loads simply count as the most that they can bring.
UNWEIGHED_BYTES = 2 * 1024 * 1024
# Past it they run one part at a time, and are weighed.
PART_BYTES = 4 * 1024 * 1024
MOST_WEIGHED_BYTES = 96 * 1024 * 1024
ROWS_PER_SAMPLE = 16

Fetch = Callable[[Sequence[Any]], Awaitable[list[Any]]]


class _Reading:
    __slots__ = ("one_at_a_time", "weighed")

    def __init__(self) -> None:
        self.one_at_a_time = asyncio.Lock()
        self.weighed = 0


def row_bytes(columns: Wanted) -> int:
    return COLUMN_BYTES * (COLUMNS_OF_WHOLE_ROW if columns is None else 1 + len(columns))


async def in_parts(
    account: Account, fetch: Fetch, lookup: Lookup[..., Any], keys: Sequence[Any], sizes: Sequence[int]
) -> list[Any]:
    """A value for each key, where `sizes` has the most bytes that each can bring."""
    reading = account.reading = account.reading or _Reading()
    found: dict[Any, Any] = {}
    async with reading.one_at_a_time:
        for part, size in _parts(dict(zip(keys, sizes, strict=True))):
            await account.use(size)
            values = await fetch(part)
            found.update(zip(part, values, strict=True))
            weight = _weight(
                [*chain.from_iterable(values)] if lookup.missing == () else [*filter(None, values)]
            )
            reading.weighed += weight
            if reading.weighed > MOST_WEIGHED_BYTES:
                raise LimitExceeded(
                    f"The answer would need more than {MOST_WEIGHED_BYTES >> 20} MiB of rows. Ask for fewer."
                )
            account.note(weight - size)
            account.keep(account.used)
    return list(map(found.get, keys))


def _parts(sizes: dict[Any, int]) -> Iterator[tuple[list[Any], int]]:
    if (total := sum(sizes.values())) <= PART_BYTES:
        yield list(sizes), total
        return
    part, total = [], 0
    for key, size in sizes.items():
        if part and total + size > PART_BYTES:
            yield part, total
            part, total = [], 0
        part.append(key)
        total += size
    yield part, total


def _weight(rows: list[Any]) -> int:
    """Weighing a row costs more than reading it, so of many rows a random sample stands for all."""
    sample = rows if len(rows) <= 4 * ROWS_PER_SAMPLE else rows[randrange(ROWS_PER_SAMPLE) :: ROWS_PER_SAMPLE]
    values = filter(None, chain(sample, *sample))
    return sum(map(getsizeof, values)) * len(rows) // len(sample) if rows else 0
