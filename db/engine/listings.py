"""The one way to page: by keyset, for many parents in one statement."""

import operator
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from sqlalchemy import Integer, Text, any_, case, func, select, true, tuple_
from sqlalchemy.dialects.postgresql import array

from ..plans import Index, unindexed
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
    """For the first column of a listing's order."""
    return Filter("since", time.type, partial(operator.ge, time)), Filter(
        "until", time.type, partial(operator.lt, time)
    )


class AnyOf(NamedTuple):
    """A filter that takes several values of a column. Each is an index read of its own, and they are merged."""

    name: str
    column: Expression
    # The values to merge when the filter is not applied and the index has the column all the same.
    every: tuple[object, ...] = ()


@dataclass(frozen=True, eq=False)
class Listing:
    """`query` in the order of the `order` columns, which each of `indexes` has after `parent` and some filters.

    A page reads the index that has the most of its filters, or the first of several such. One with no parent can be
    listed by a token with a scope only if it has the filters `tenant` and `conversation_id`.
    """

    name: str
    query: SelectQuery
    order: tuple[TableColumn, ...]
    indexes: tuple[Index, ...]
    parent: TableColumn | None = None
    newest_first: bool = False
    filters: tuple[Filter, ...] = ()
    any_of: AnyOf | None = None
    # The filter on the primary key, which leaves one row at most and so needs no order.
    key_filter: str | None = None


class PageForm(NamedTuple):
    """What decides the statement for a page. The key is (parent, limit, *after, *before, *filter values)."""

    backward: bool
    after: bool
    before: bool
    filters: tuple[str, ...]
    # Count the rows at the cursors in.
    inclusive: bool = False


class _PageLookup(ListLookup[..., Row]):
    def most_rows(self, keys: Sequence[Any]) -> int:
        return sum(map(_size, filter(None, keys)))


_size = operator.itemgetter(1)


@cache
def page(listing: Listing, form: PageForm) -> ListLookup[..., Row]:
    """Rows from the listing's start, or with `form.backward` from its end and in reverse."""
    types: dict[str, Any] = {"parent": Text(), "size": Integer()}
    for side in _sides(form):
        types |= {f"{side}_{column.name}": column.type for column in listing.order}
    filter_types = {each.name: each.type for each in listing.filters}
    types |= {name: filter_types.get(name, Texts) for name in form.filters}
    lookup = _PageLookup(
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
    any_of = listing.any_of
    tests = {each.name: each.test(key[each.name]) for each in listing.filters if each.name in form.filters}
    if listing.key_filter in tests:
        this = tests.pop(listing.key_filter)
        wanted = [any_of.column == any_(key[any_of.name])] if any_of and any_of.name in key else []
        rest = *tests.values(), *wanted, *_bounds(listing, form, key, listing.order, {})
        return listing.query.where(this, unindexed(true(), *rest)).limit(key["size"])

    values = {name: key[name] for name in tests}
    if listing.parent is not None:
        values[listing.parent.name] = key["parent"]
    merged = None
    if any_of and (any_of.name in key or any_of.every):
        choices = key[any_of.name] if any_of.name in key else array(any_of.every)
        merged = func.unnest(choices).table_valued("value").render_derived("wanted")
        values[any_of.column.name] = merged.c.value
    index, names = _best_index(listing, form, values)

    descending = listing.newest_first != form.backward
    bounds = _bounds(listing, form, key, index.columns[len(names) :], tests)
    unmet = [test for name, test in tests.items() if name not in names]
    query = listing.query.where(*bounds, *([unindexed(*unmet)] if unmet else []))
    query = index.read(query, *map(values.get, names), backward=descending).limit(key["size"])
    if merged is None or any_of is None or any_of.column.name not in names:
        return query
    # A page for each value, merged: one scan with a filter would grow with the rows that do not match.
    each = query.correlate(merged).lateral("each")
    order = (each.c[column.name] for column in listing.order)
    both = select(each).join_from(merged, each, true())
    return both.order_by(*(column.desc() if descending else column for column in order)).limit(key["size"])


def _best_index(listing: Listing, form: PageForm, values: dict[str, Any]) -> tuple[Index, list[str]]:
    """With the names of its columns before the order, each of which has a value."""
    any_of = listing.any_of
    applied = {any_of.column.name if any_of and name == any_of.name else name for name in form.filters}
    named = (
        (index, [each.name for each in index.columns[: -len(listing.order)]]) for index in listing.indexes
    )
    usable = ((index, names) for index, names in named if values.keys() >= set(names))
    return max(usable, key=lambda choice: len(applied.intersection(choice[1])))


def _bounds(
    listing: Listing,
    form: PageForm,
    key: dict[str, Any],
    columns: tuple[Expression, ...],
    tests: dict[str, Expression],
) -> list[Expression]:
    """The cursors and the period, which it takes out of `tests`, as one bound for each end at most.

    Of two bounds for one end, PostgreSQL may start from the farther.
    """
    bounds: list[Expression] = []
    for side in _sides(form):
        position = [key[f"{side}_{column.name}"] for column in listing.order]
        if (side == "after") != listing.newest_first:
            compare, limit, is_nearer = operator.ge if form.inclusive else operator.gt, "since", operator.gt
        else:
            compare, limit, is_nearer = operator.le if form.inclusive else operator.lt, "until", operator.le
        if tests.pop(limit, None) is not None:
            # No id is empty, so this position lies just before all the rows of its time.
            pairs = zip((key[limit], ""), position, strict=True)
            position = [case((is_nearer(key[limit], position[0]), own), else_=given) for own, given in pairs]
        bounds.append(compare(tuple_(*columns), tuple_(*position)))
    return bounds + [tests.pop(limit) for limit in ("since", "until") if limit in tests]
