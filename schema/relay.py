"""Relay's Node interface and connections."""

from typing import Annotated, Any, Generic, TypeVar

import strawberry

from ..db.engine.listings import Listing
from ..executor import Rows, column_field
from ..resolvers import paging, relations
from ..resolvers.context import Context
from ..resolvers.paging import Paging
from .declarations import argument, field, resolved

T = TypeVar("T")

First = Annotated[int | None, argument("How many to take from the start, 0 to 100. The default page has 50.")]
After = Annotated[str | None, argument("Only what follows this cursor of the same connection.")]
Last = Annotated[int | None, argument("How many to take from the end, 0 to 100. Not together with `first`.")]
Before = Annotated[str | None, argument("Only what precedes this cursor of the same connection.")]


@strawberry.interface(description="An object that `node(id:)` can fetch again.")
class Node:
    id: strawberry.ID = field("Relay's opaque global id, for `node(id:)` and client caches.")


@strawberry.type(description="Where a page lies in its connection.")
class PageInfo:
    has_next_page: bool = resolved(paging.has_next_page, "Whether anything follows this page.")
    has_previous_page: bool = resolved(paging.has_previous_page, "Whether anything precedes this page.")
    start_cursor: str | None = resolved(paging.start_cursor, "The first edge's cursor, to pass as `before`.")
    end_cursor: str | None = resolved(paging.end_cursor, "The last edge's cursor, to pass as `after`.")


@strawberry.type(description="An object with its place in a connection.")
class Edge(Generic[T]):
    cursor: str = field("This place. It stays valid when objects are added, and when this one is deleted.")
    node: T = field("The object at this place.")


@strawberry.type(description="One page of a list. It costs the same at any depth.")
class Connection(Generic[T]):
    edges: list[Edge[T]] = resolved(paging.edges, "The page's objects, each with its cursor.")
    nodes: list[T] = field("The page's objects, without cursors.")
    page_info: PageInfo = resolved(relations.itself, "How to get the neighbouring pages.")


def paged(listing: Listing, connection_type: Any, description: str) -> Any:
    """A connection field that has no filter."""

    def resolve(
        rows: Rows,
        context: Context,
        first: First = None,
        after: After = None,
        last: Last = None,
        before: Before = None,
    ) -> Any:
        return paging.pages(context, listing, rows, Paging(first, after, last, before))

    resolve.__annotations__["return"] = connection_type
    return column_field(description=description)(resolve)
