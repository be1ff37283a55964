"""How a statement makes sure of its plan, whatever the planner's statistics say.

The planner goes by averages. If most Runs are small, or were when it last looked, it would as soon read all of one
Run's rows as probe for one. So it is given no choice: sorting and sequential scans are switched off
(`database.PLANNING`), and a statement asks for its rows in an order that only one index has.

A lookup by primary key needs none of this, as long as its other conditions are `unindexed`. Every other index that
it could use has a predicate that it does not imply, if only one that is always true, such as `position > 0`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import FromClause, Table, and_, any_, func, literal_column, select, true
from sqlalchemy.dialects.postgresql import array

from .tables import Expression, SelectQuery


@dataclass(frozen=True, eq=False)
class Index:
    name: str
    table: Table
    columns: tuple[Expression, ...]
    # What a statement has to say so that the index's predicate follows. That a compared column is not null does.
    predicate: tuple[Expression, ...] = ()
    # The names of its descending columns.
    descending: tuple[str, ...] = ()
    # No other index has the order of its later columns, so the first may be compared plainly, which is a bit faster.
    is_plain: bool = False

    def read(self, query: SelectQuery, *key: Any, backward: bool = False) -> SelectQuery:
        """The query's rows that have these values in the first columns, in this index's order.

        The planner drops a column from an order when `=` gives it one value. So the first column, and the last of
        a whole key, are compared in ways that mean the same and keep them in the order.
        """
        conditions = [column == value for column, value in zip(self.columns, key, strict=False)]
        if len(key) == len(self.columns):
            conditions[-1] = self.columns[-1].between(key[-1], key[-1])
        if key and not self.is_plain:
            conditions[0] = is_only(self.columns[0], key[0])
        order = (
            column.desc() if backward != (column.key in self.descending) else column
            for column in self.columns
        )
        return query.where(*conditions, *self.predicate).order_by(*order)

    def select(self, *columns: Expression, key: Sequence[Any] = (), backward: bool = False) -> SelectQuery:
        """As `read`, for some columns of its table alone. It may be a subquery, and refer to outer tables."""
        own = select(*columns or [true()]).select_from(self.table).correlate_except(self.table)
        return self.read(own, *key, backward=backward)

    def among(self, values: Any, *columns: Expression) -> SelectQuery:
        """The rows whose first column is in an array."""
        return self.select(*columns).where(self.columns[0] == any_(values))


def is_only(column: Expression, value: Any) -> Expression:
    """As `column = value`, but the planner can neither drop the column from an order nor merge a join on it."""
    return column == any_(array([value]))


def unindexed(*conditions: Expression) -> Expression:
    """All these conditions, in a form that no index and no index's predicate matches."""
    return and_(*conditions).is_(True)


def probe(query: SelectQuery) -> FromClause:
    """To join to each row of the tables that the query refers to. As a plain join it might be read whole."""
    return query.offset(0).lateral()


def any_row(query: SelectQuery) -> Expression:
    """As EXISTS, which would lose the query's order, and which the planner may turn into a join."""
    return query.with_only_columns(true(), maintain_column_froms=True).limit(1).scalar_subquery().is_not(None)


def count_of(query: SelectQuery) -> Expression:
    return select(func.count()).select_from(query.lateral()).scalar_subquery()


def rows_of(query: SelectQuery) -> Expression:
    """For an UPDATE or DELETE, which can have no order: the very rows that a query of its table finds.

    A row that another transaction updates meanwhile may be left out. Under the Conversation's lock none is.
    """
    address = literal_column("ctid")
    addresses = query.with_only_columns(address, maintain_column_froms=True)
    return address == any_(func.array(addresses.scalar_subquery()))
