"""Relay's Node interface and connections."""

from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

import strawberry
from strawberry.types.fields.resolver import Signature

from ..db.engine.listings import Listing
from ..executor import Parents, Resolver, root_field, vector_field
from ..resolvers import paging, relations
from ..resolvers.context import Context
from ..resolvers.paging import Filtered, Paging
from .declarations import argument, field, resolved

_PAGING = {
    "first": Annotated[
        int | None, argument("How many to take from the start, 0 to 100. The default page has 50.")
    ],
    "after": Annotated[str | None, argument("Only what follows this cursor of the same connection.")],
    "last": Annotated[
        int | None, argument("How many to take from the end, 0 to 100. Not together with `first`.")
    ],
    "before": Annotated[str | None, argument("Only what precedes this cursor of the same connection.")],
}


def _of_page(resolve: Callable[[Parents, Context], Any], description: str) -> Any:
    """A page always has the columns that its cursors are made of."""
    return resolved(Resolver(resolve, reads=frozenset(), shares_row=True), description)


@strawberry.interface(description="An object that `node(id:)` can fetch again.")
class Node:
    id: strawberry.ID = field("Relay's opaque global id, for `node(id:)` and client caches.")


@strawberry.type(description="Where a page lies in its connection.")
class PageInfo:
    has_next_page: bool = _of_page(paging.has_next_page, "Whether anything follows this page.")
    has_previous_page: bool = _of_page(paging.has_previous_page, "Whether anything precedes this page.")
    start_cursor: str | None = _of_page(paging.start_cursor, "The first edge's cursor, to pass as `before`.")
    end_cursor: str | None = _of_page(paging.end_cursor, "The last edge's cursor, to pass as `after`.")


@strawberry.type(description="An object with its place in a connection.")
class Edge[T]:
    cursor: str = field("This place. It stays valid when objects are added, and when this one is deleted.")
    node: T = field("The object at this place.")


@strawberry.type(description="One page of a list. It costs the same at any depth.")
class Connection[T]:
    edges: list[Edge[T]] = _of_page(paging.edges, "The page's objects, each with its cursor.")
    nodes: list[T] = field("The page's objects, without cursors.")
    page_info: PageInfo = resolved(relations.ITSELF, "How to get the neighbouring pages.")


def connection(
    node: Any, description: str, parent: str | None = None
) -> Callable[[Callable[..., Filtered]], Any]:
    """Makes a connection field of a function that takes its filters, and says what to list.

    `parent` is the column that has the parent's id. Without one it is a root field, whose function may
    also take the `context` first.
    """

    def declare(choose: Callable[..., Filtered]) -> Any:
        filters = dict(Signature.from_callable(choose).parameters)
        needs_context = filters.pop("context", None) is not None

        def of_root(context: Context, **given: Any) -> Any:
            bounds = Paging(*(given.pop(name, None) for name in _PAGING))
            return paging.page(
                context, choose(context, **given) if needs_context else choose(**given), bounds
            )

        def of_parents(rows: Parents, context: Context, **given: Any) -> Any:
            bounds = Paging(*(given.pop(name, None) for name in _PAGING))
            return paging.pages(context, choose(**given), [row[parent] for row in rows], bounds)

        resolve, kind = of_root if parent is None else of_parents, Parameter.POSITIONAL_OR_KEYWORD
        *leading, _ = Signature.from_callable(resolve).parameters.values()
        bounds = [Parameter(name, kind, annotation=type_, default=None) for name, type_ in _PAGING.items()]
        parameters = [*leading, *bounds, *filters.values()]
        resolve.__dict__["__signature__"] = Signature(parameters, return_annotation=Connection[node])
        if parent is None:
            return root_field(description=description)(resolve)
        return vector_field(description=description, reads=frozenset({parent}))(resolve)

    return declare


def paged(listing: Listing, node: Any, description: str) -> Any:
    """A connection field that has no filter."""
    assert listing.parent is not None
    return connection(node, description, listing.parent.name)(lambda: Filtered(listing))
