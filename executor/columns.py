"""Columns from the sources that are not column resolvers: row keys and ordinary resolvers."""

import asyncio
from collections.abc import Callable, Sequence
from inspect import isawaitable
from operator import itemgetter
from typing import Any

from graphql import GraphQLResolveInfo

from .fields import Rows


class Key:
    """The resolver of a plain field."""

    __slots__ = ("get",)

    def __init__(self, name: str) -> None:
        self.get = itemgetter(name)

    def __call__(self, parents: Rows, _context: Any) -> list[Any]:
        try:
            return [*map(self.get, parents)]
        except Exception:
            return [_attempt(self.get, parent) for parent in parents]


def one_by_one(
    resolve: Callable[..., Any], parents: Rows, info: GraphQLResolveInfo, arguments: dict[str, Any]
) -> Any:
    """Call an ordinary resolver for each parent. Gives the column, or an awaitable of it."""
    column = []
    for parent in parents:
        try:
            column.append(resolve(parent, info, **arguments))
        except Exception as error:
            column.append(error)
    if any(hasattr(kind, "__await__") for kind in set(map(type, column))):
        return asyncio.gather(*map(_as_future, column), return_exceptions=True)
    return column


def checked(column: Sequence[Any], length: int) -> Sequence[Any]:
    if len(column) != length:
        raise ValueError(f"A resolver returned {len(column)} values for {length} parents.")
    return column


def _attempt(function: Callable[[Any], Any], value: Any) -> Any:
    try:
        return function(value)
    except Exception as error:
        return error


def _as_future(value: Any) -> asyncio.Future[Any]:
    if isawaitable(value):
        return asyncio.ensure_future(value)
    future = asyncio.get_running_loop().create_future()
    future.set_result(value)
    return future
