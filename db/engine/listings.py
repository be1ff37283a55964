"""The one way to page: by keyset, for many parents in one statement."""

import operator
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import Integer, Text, func, select, true, tuple_

from ..rows import Row
from ..tables import Expression, SelectQuery, TableColumn, Texts
from .database import Database
from .lookups import ListLookup


class Filter(NamedTuple):
    """A condition that a page may have, on a value of this SQL type."""

    name: str
    type: Any
    test: Callable[[Expression], Expression]


def equal(*columns: TableColumn) -> tuple[Filter, ...]:
    return tuple(Filter(column.name, column.type, partial(operator.eq, column)) for column in columns)


def period(time: TableColumn) -> tuple[Filter, ...]:
    return Filter("since", time.type, partial(operator.ge, time)), Filter(
        "until", time.type, partial(operator.lt, time)
    )


class AnyOf(NamedTuple):
    """A filter that takes several values of a column. Each is an index read of its own, and they are merged."""

    name: str
    column: TableColumn
    # For indexes that have this column before the order: all its values, and for which other filters they are needed.
    every: tuple[str, ...] = ()
    needed: Callable[[Collection[str]], bool] = lambda filters: True


@dataclass(frozen=True, eq=False)
class Listing:
    """`query` in the order of the `order` columns, which an index must provide after `parent` and the filters.

    One with no parent can be listed by a token with a scope only if it has the filters `tenant` and
    `conversation_id`.
    """

    name: str
    query: SelectQuery
    order: tuple[TableColumn, ...]
    parent: TableColumn | None = None
    newest_first: bool = False
    filters: tuple[Filter, ...] = ()
    any_of: AnyOf | None = None
    # The predicate of a partial index that serves only pages with no filter.
    unfiltered: tuple[Expression, ...] = ()


class PageForm(NamedTuple):
    """What decides the statement for a page. The key is (parent, limit, *after, *before, *filter values)."""

    backward: bool
    after: bool
    before: bool
    filters: tuple[str, ...]
    # Count the rows at the cursors in.
    inclusive: bool = False


@cache
def page(listing: Listing, form: PageForm) -> ListLookup[..., Row]:
    """Rows from the listing's start, or with `form.backward` from its end and in reverse."""
    types: dict[str, Any] = {"parent": Text(), "size": Integer()}
    for side in _sides(form):
        types |= {f"{side}_{column.name}": column.type for column in listing.order}
    filter_types = {each.name: each.type for each in listing.filters}
    types |= {name: filter_types.get(name, Texts) for name in form.filters}
    lookup = ListLookup(
        lambda *key: _page_query(listing, form, dict(zip(types, key, strict=True))), Row, types
    )
    # Cursors are made of these.
    lookup.essential |= {column.name for column in listing.order}
    return lookup


async def every_page(
    database: Database, listing: Listing, size: int, parent: str = "", filters: Mapping[str, object] = {}
) -> AsyncIterator[list[Any]]:
    """For a command that goes through a whole listing which the API does not offer."""
    after: list[object] = []
    while True:
        form = PageForm(backward=False, after=bool(after), before=False, filters=tuple(filters))
        key = (parent, size, *after, *filters.values())
        if not (rows := (await page(listing, form).fetch(database, [key])).get(key)):
            return
        yield rows
        after = [rows[-1][column.name] for column in listing.order]


def _sides(form: PageForm) -> list[str]:
    return [side for side in ("after", "before") if getattr(form, side)]


def _page_query(listing: Listing, form: PageForm, key: dict[str, Any]) -> SelectQuery:
    def first(query: SelectQuery, columns: list[Expression]) -> SelectQuery:
        descending = listing.newest_first != form.backward
        return query.order_by(*(each.desc() if descending else each for each in columns)).limit(key["size"])

    query = listing.query.where(
        *([listing.parent == key["parent"]] if listing.parent is not None else []),
        *(each.test(key[each.name]) for each in listing.filters if each.name in form.filters),
        *(() if form.filters else listing.unfiltered),
        *(_bound(listing, form, side, key) for side in _sides(form)),
    )
    if listing.any_of is None or listing.any_of.name not in form.filters:
        return first(query, list(listing.order))
    # A page for each value, merged: one scan with a filter would grow with the rows that do not match.
    values = func.unnest(key[listing.any_of.name]).table_valued("value").render_derived("wanted")
    each = first(query.where(listing.any_of.column == values.c.value), list(listing.order))
    each = each.correlate(values).lateral("each")
    merged = select(each).join_from(values, each, true())
    return first(merged, [each.c[column.name] for column in listing.order])


def _bound(listing: Listing, form: PageForm, side: str, key: dict[str, Any]) -> Expression:
    if (side == "after") != listing.newest_first:
        compare = operator.ge if form.inclusive else operator.gt
    else:
        compare = operator.le if form.inclusive else operator.lt
    return compare(tuple_(*listing.order), tuple_(*(key[f"{side}_{each.name}"] for each in listing.order)))
