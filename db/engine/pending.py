"""The changes that a write has asked for and not yet sent, packed into as few statements as is safe.

The parts of one statement share a snapshot, and of two that update the same row one is silently lost. So a
change joins a statement only if it uses no table that the statement already writes to.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

from .statements import Call, Statement
from .vectors import Change

# The changes that one statement makes, each with the arguments of its calls.
type Stage = dict[Change[...], list[tuple[Any, ...]]]


class Pending:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        # The tables that any stage writes to, and those that the last one does.
        self.written: set[str] = set()
        self._written_last: set[str] = set()

    def add(self, calls: Sequence[Call[None]]) -> None:
        """Calls of one change, which must touch different rows."""
        change = cast(Change[...], calls[0].statement)
        sql = change.compiled
        joins = self.stages and (
            self._written_last.isdisjoint(sql.tables) or (change.only_adds and change in self.stages[-1])
        )
        if not joins:
            self.stages.append({})
            self._written_last = set()
        self.stages[-1].setdefault(change, []).extend([call.arguments for call in calls])
        self._written_last |= sql.written
        self.written |= sql.written


def bound(stage: Stage, call: Call[Any] | None = None) -> list[Any]:
    """The SQL and arguments of one statement that makes the stage's changes, and gives the rows of `call`."""
    main, *arguments = call.bound() if call else ("SELECT",)
    text = _combined(tuple(stage), main, len(arguments))
    for change, calls in stage.items():
        arguments += change.encode(calls)
    return [text, *arguments]


@lru_cache(maxsize=1024)
def _combined(changes: tuple[Statement[..., Any], ...], main: str, parameters: int) -> str:
    parts = []
    for number, change in enumerate(changes):
        text = re.sub(r"\$(\d+)", lambda found, by=parameters: f"${int(found[1]) + by}", change.compiled.text)
        parts.append(f"change_{number} AS ({text})")
        parameters += len(change.types)
    # PostgreSQL runs the main statement, and then these from last to first. tests/db/engine/test_writes.py holds that.
    parts.reverse()
    opening = re.match("WITH (RECURSIVE )?", main)
    if opening is None:
        return f"WITH {', '.join(parts)} {main}"
    return f"{opening[0]}{', '.join(parts)}, {main[opening.end() :]}"


def merged(stages: Iterable[Stage]) -> Stage:
    """One stage for those of several writes, which must touch different rows."""
    whole: Stage = {}
    for stage in stages:
        for change, calls in stage.items():
            whole.setdefault(change, []).extend(calls)
    # In one order, so that there are few different statements to prepare.
    return dict(sorted(whole.items(), key=lambda item: id(item[0])))
