"""The one way to page: by keyset, for many parents in one statement."""

import operator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Column, FromClause, Integer, Text, func, select, true, tuple_

from .lookups import ListLookup, Selection
from .statements import Expression

# No status holds it, and it lets a set of statuses travel as one element of an array parameter.
SEPARATOR = ","


@dataclass(frozen=True, eq=False)
class Listing:
    """`query` in the order of the `order` columns, which an index must provide after `parent` and `filters`."""

    name: str
    query: Selection
    order: tuple[Column[Any], ...]
    parent: Column[Any] | None = None
    newest_first: bool = False
    # Optional filters by equality, and one that takes several values.
    filters: tuple[Column[Any], ...] = ()
    any_of: Column[Any] | None = None
    # The predicate of a partial index that serves only pages with no filter.
    unfiltered: tuple[Expression, ...] = ()


class Shape(NamedTuple):
    """What decides the statement for a page. The key is (parent, limit, *after, *before, *filter values)."""

    backward: bool
    after: bool
    before: bool
    filters: tuple[str, ...]
    # Count the rows at the cursors in.
    inclusive: bool = False


@cache
def page(listing: Listing, shape: Shape) -> ListLookup:
    """Rows from the listing's start, or with `shape.backward` from its end and in reverse."""
    key_types: dict[str, Any] = {"parent": Text, "size": Integer}
    for side in _sides(shape):
        key_types |= {f"{side}_{column.name}": column.type for column in listing.order}
    filter_types = {column.name: column.type for column in listing.filters}
    key_types |= {name: filter_types.get(name, Text) for name in shape.filters}
    lookup = ListLookup(lambda key: _page_query(listing, shape, key), **key_types)
    # Cursors are made of these.
    lookup.essential = frozenset(column.name for column in listing.order)
    return lookup


def _sides(shape: Shape) -> list[str]:
    return [side for side in ("after", "before") if getattr(shape, side)]


def _page_query(listing: Listing, shape: Shape, key: Any) -> Selection:
    def first(query: Selection, columns: list[Expression]) -> Selection:
        descending = listing.newest_first != shape.backward
        return query.order_by(*(column.desc() if descending else column for column in columns)).limit(
            key.size
        )

    query = listing.query.where(
        *([listing.parent == key.parent] if listing.parent is not None else []),
        *(column == key[column.name] for column in listing.filters if column.name in shape.filters),
        *(() if shape.filters else listing.unfiltered),
        *(_bound(listing, shape, side, key) for side in _sides(shape)),
    )
    keys: FromClause = key.size.table
    if listing.any_of is None or listing.any_of.name not in shape.filters:
        return first(query, list(listing.order)).correlate(keys)
    # A page for each value, merged: one scan with a filter would grow with the rows that do not match.
    values = (
        func.string_to_table(key[listing.any_of.name], SEPARATOR)
        .table_valued("value")
        .render_derived("wanted")
    )
    each = first(query.where(listing.any_of == values.c.value), list(listing.order))
    each = each.correlate(keys, values).lateral("each")
    merged = select(each).join_from(values, each, true()).correlate(keys)
    return first(merged, [each.c[column.name] for column in listing.order])


def _bound(listing: Listing, shape: Shape, side: str, key: Any) -> Expression:
    if (side == "after") != listing.newest_first:
        compare = operator.ge if shape.inclusive else operator.gt
    else:
        compare = operator.le if shape.inclusive else operator.lt
    return compare(
        tuple_(*listing.order), tuple_(*(key[f"{side}_{column.name}"] for column in listing.order))
    )
