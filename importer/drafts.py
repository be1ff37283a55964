"""A draft is what importing one unit would write and report. Making it touches no database."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sqlalchemy import Table

from . import findings
from .cells import Unreadable
from .findings import Finding
from .reports import Adjustment, Reason, Tally
from .rows import Cell, LegacyRow

# A row of one of our tables. All the records of a table have the same keys.
type Record = dict[str, Any]


class Draft:
    def __init__(self, root: Cell) -> None:
        self.root = root
        self.columns: dict[Table, list[str]] = {}
        # Records are kept as tuples, since a dict takes three times the memory.
        self.values: defaultdict[Table, list[tuple[Any, ...]]] = defaultdict(list)
        self.session_ids: list[str] = []
        self.findings: dict[str, Finding] = {}
        self.tally = Tally()
        # Whether the Conversation is here already, and is to be emptied first.
        self.replaces = False
        # The Sessions that are here as orphans, and are to be removed first.
        self.moved_orphans: list[str] = []
        # The ids of the findings that are to be open even if they were resolved before.
        self.reopens: list[str] = []

    def add(self, table: Table, record: Record, source: LegacyRow | None = None) -> None:
        if table not in self.columns:
            # One COPY takes the values of many drafts, so all of them must have the columns in one order.
            self.columns[table] = sorted(record)
        self.values[table].append(tuple(map(record.__getitem__, self.columns[table])))
        if source is not None:
            self.count(source)

    def count(self, imported: LegacyRow) -> None:
        for name in imported.tables:
            self.tally.imported[name] += 1

    def leave(self, rows: Iterable[LegacyRow], reason: Reason) -> None:
        for row in rows:
            for name in row.tables:
                self.tally.left_behind[name, reason] += 1

    def adjust(self, adjustment: Adjustment) -> None:
        self.tally.adjusted[adjustment] += 1

    def report(self, *found: Finding) -> None:
        self.findings.update((finding.anomaly_id, finding) for finding in found)

    def reject(self, row: LegacyRow, why: str) -> None:
        self.report(findings.unreadable(self.root, row, why))
        self.leave([row], Reason.UNREADABLE)

    def readable[SomeRow: LegacyRow, Parsed](
        self, rows: Iterable[SomeRow], read: Callable[[SomeRow], Parsed]
    ) -> Iterator[Parsed]:
        """What `read` makes of each row. The rows that it cannot read are reported and left behind."""
        keys: set[tuple[Cell, ...]] = set()
        for row in rows:
            try:
                if (key := row.key) in keys:
                    raise Unreadable("another row has the same id")
                result = read(row)
            except Unreadable as error:
                self.reject(row, str(error))
            else:
                keys.add(key)
                yield result


def nothing(root: Cell, rows: Iterable[LegacyRow], reason: Reason, *found: Finding) -> Draft:
    """The draft that leaves all of `rows` behind."""
    draft = Draft(root)
    draft.leave(rows, reason)
    draft.report(*found)
    return draft
