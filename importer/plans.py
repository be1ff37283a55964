"""What importing one unit would write, and what it would report."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from sqlalchemy import Table

from . import findings
from .cells import Unreadable
from .findings import Finding
from .reports import Adjustment, Reason, Tally
from .rows import Cell, Row

R = TypeVar("R", bound=Row)
T = TypeVar("T")
# A row of one of our tables. All the records of a table have the same keys.
Record: TypeAlias = dict[str, Any]


class Plan:
    def __init__(self, root: Cell) -> None:
        self.root = root
        self.columns: dict[Table, list[str]] = {}
        # Only the values, since a dict takes three times the memory of a tuple.
        self.values: defaultdict[Table, list[tuple[Any, ...]]] = defaultdict(list)
        self.session_ids: list[str] = []
        self.findings: dict[str, Finding] = {}
        self.tally = Tally()

    def add(self, table: Table, record: Record, source: Row | None = None) -> None:
        if table not in self.columns:
            # Sorted, so that all plans agree: one COPY takes the values of many.
            self.columns[table] = sorted(record)
        self.values[table].append(tuple(map(record.__getitem__, self.columns[table])))
        for name in source.tables if source else ():
            self.tally.imported[name] += 1

    def leave(self, rows: Iterable[Row], reason: Reason) -> None:
        for row in rows:
            for name in row.tables:
                self.tally.left_behind[name, reason] += 1

    def adjust(self, adjustment: Adjustment) -> None:
        self.tally.adjusted[adjustment] += 1

    def report(self, *found: Finding) -> None:
        self.findings.update((finding.anomaly_id, finding) for finding in found)

    def reject(self, row: Row, why: str) -> None:
        self.report(findings.unreadable(self.root, row, why))
        self.leave([row], Reason.UNREADABLE)

    def readable(self, rows: Iterable[R], read: Callable[[R], T]) -> Iterator[T]:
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


def nothing(root: Cell, rows: Iterable[Row], reason: Reason, *found: Finding) -> Plan:
    """The plan that leaves all of `rows` behind."""
    plan = Plan(root)
    plan.leave(rows, reason)
    plan.report(*found)
    return plan
