"""Relay connections over a `Listing`."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from ..db.engine import listings
from ..db.engine.listings import Listing, PageForm
from ..db.errors import Code, Refusal, invalid
from . import cursors, inputs, limits
from .context import Context

_page_size = inputs.within(0, limits.MAX_PAGE_SIZE)


class Paging(NamedTuple):
    """A connection field's four arguments."""

    first: int | None
    after: str | None
    last: int | None
    before: str | None


class Page(TypedDict):
    """The parent of a connection's fields, and of its pageInfo's."""

    nodes: Sequence[Any]
    # Whether rows remain in the direction of paging.
    more: bool
    listing: Listing
    form: PageForm
    key: tuple[Any, ...]


class Filtered(NamedTuple):
    """A listing, and the values of its filters by column name. A filter of None is not applied."""

    listing: Listing
    filters: Mapping[str, object] = {}


async def pages(
    context: Context, wanted: Filtered, parents: list[str], paging: Paging
) -> list[Page | Refusal]:
    """A page for each parent's id."""
    listing, filters = wanted
    first, after, last, before = paging
    if first is not None and last is not None:
        raise invalid("last", "cannot be combined with first")
    backward = last is not None or (first is None and bool(before) and not after)
    size = first if last is None else last
    size = limits.DEFAULT_PAGE_SIZE if size is None else _page_size(size, "last" if backward else "first")
    applied = {name: _filter_value(value) for name, value in filters.items() if value is not None}
    form = PageForm(backward, bool(after), bool(before), tuple(applied))

    keys: list[Any] = []
    refused: dict[str, Refusal] = {}
    for parent in parents:
        try:
            lower = cursors.decode(listing, parent, after, "after") if after else ()
            upper = cursors.decode(listing, parent, before, "before") if before else ()
            # One row more than the page shows whether there is another.
            keys.append((parent, size + 1, *lower, *upper, *applied.values()))
        except Refusal as refusal:
            refused[parent] = refusal.with_traceback(None)
            keys.append(None)
    found = await context.load(listings.page(listing, form), keys)
    return [
        refused[parent]
        if key is None
        else {
            "nodes": nodes[:size][::-1] if backward else nodes[:size],
            "more": len(nodes) > size,
            "listing": listing,
            "form": form,
            "key": key,
        }
        for parent, key, nodes in zip(parents, keys, found, strict=True)
    ]


async def page(context: Context, wanted: Filtered, paging: Paging) -> Page | Refusal:
    """The page of a listing that has no parent, within the token's scope."""
    listing, filters = wanted
    if (scope := context.scope) is not None:
        if not {each.name for each in listing.filters}.issuperset(scope._fields):
            raise Refusal(
                Code.FORBIDDEN, f"{listing.name} needs a token with no scope, from the command line."
            )
        own = {name: value for name, value in scope._asdict().items() if value is not None}
        # No id is empty, so asking for another tenant finds nothing.
        filters = {**filters} | {
            name: value if filters.get(name) in (None, value) else "" for name, value in own.items()
        }
    return (await pages(context.with_scope_checked(False), Filtered(listing, filters), [""], paging))[0]


def _filter_value(value: Any) -> Any:
    return tuple(sorted(set(value))) if isinstance(value, list) else value


def _cursors(page: Page, rows: Sequence[Any]) -> list[str]:
    return cursors.encode(page["listing"], page["key"][0], rows)


def edges(pages: Sequence[Page], context: Context) -> list[list[dict[str, Any]]]:
    return [
        [
            {"cursor": cursor, "node": row}
            for cursor, row in zip(_cursors(page, page["nodes"]), page["nodes"], strict=True)
        ]
        for page in pages
    ]


def start_cursor(pages: Sequence[Page], context: Context) -> list[str | None]:
    return [_cursors(page, page["nodes"][:1])[0] if page["nodes"] else None for page in pages]


def end_cursor(pages: Sequence[Page], context: Context) -> list[str | None]:
    return [_cursors(page, page["nodes"][-1:])[0] if page["nodes"] else None for page in pages]


def has_next_page(pages: Sequence[Page], context: Context) -> list[bool] | Awaitable[list[bool]]:
    return _has_more(pages, context, backward=False)


def has_previous_page(pages: Sequence[Page], context: Context) -> list[bool] | Awaitable[list[bool]]:
    return _has_more(pages, context, backward=True)


def _has_more(pages: Sequence[Page], context: Context, backward: bool) -> list[bool] | Awaitable[list[bool]]:
    # The pages of one vector come from one field, and so share their listing and form.
    form = pages[0]["form"]
    if form.backward == backward:
        return [page["more"] for page in pages]
    if not (form.before if form.backward else form.after):
        return [False] * len(pages)
    return _look_behind(pages, context)


async def _look_behind(pages: Sequence[Page], context: Context) -> list[bool]:
    """Whether any row lies at or behind the cursor that each page started from."""
    listing, form = pages[0]["listing"], pages[0]["form"]
    width = len(listing.order)
    start = 2 + (width if form.backward and form.after else 0)
    filters = 2 + width * (form.after + form.before)
    keys = [
        (key[0], 1, *key[start : start + width], *key[filters:]) for key in (page["key"] for page in pages)
    ]
    behind = PageForm(not form.backward, form.backward, not form.backward, form.filters, inclusive=True)
    return list(map(bool, await context.load(listings.page(listing, behind), keys)))
