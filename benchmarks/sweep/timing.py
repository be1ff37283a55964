"""The two sizes of input, and how one cell of the table is measured."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

ROUNDS = 5
# A cell stops repeating once it has taken this long, its preparation included.
CELL_SECONDS = 1.0

Call = Callable[[], Any]


class Size(NamedTuple):
    workers: int
    items: int
    board: int
    page: int
    characters: int
    metadata_bytes: int
    runs: int
    history: int
    anomalies: int
    inactive: int


USUAL = Size(4, 4, 8, 10, 80, 40, 20, 20, 4, 4)
LARGE = Size(255, 256, 1000, 100, 200_000, 256 * 1024, 10_000, 10_000, 1000, 1000)
SIZES = (USUAL, LARGE)


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise SystemExit(problem)


def milliseconds(prepare: Callable[[], Call]) -> str:
    """The median time of the calls that `prepare` returns. A star marks fewer than three."""
    deadline = time.perf_counter() + CELL_SECONDS
    times: list[float] = []
    while not times or (len(times) < ROUNDS and time.perf_counter() < deadline):
        call = prepare()
        started = time.perf_counter()
        call()
        times.append((time.perf_counter() - started) * 1000)
    median = statistics.median(times)
    return f"{median:,.{1 if median < 100 else 0}f}{'*' * (len(times) < 3)}"
