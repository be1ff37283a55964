"""Vectors from the sources that are not vector resolvers: row keys and ordinary resolvers."""

import asyncio
from collections.abc import Callable, Sequence
from inspect import isawaitable
from operator import itemgetter
from typing import Any

from graphql import GraphQLResolveInfo

from .fields import Deferred, Parents, Resolver


class Key:
    """The resolver of a plain field."""

    __slots__ = ("get",)

    def __init__(self, name: str) -> None:
        self.get = itemgetter(name)

    def __call__(self, parents: Parents, _context: Any) -> list[Any]:
        try:
            return [*map(self.get, parents)]
        except Exception:
            return [_attempt(self.get, parent) for parent in parents]


def plain(key: str, deferred: Deferred | None = None, *also_reads: str) -> Resolver:
    """The resolver of a field that is one key of its parent."""
    return Resolver(Key(key), reads=frozenset({key, *also_reads}), shares_row=True, deferred=deferred)


def one_by_one(
    resolve: Callable[..., Any], parents: Parents, info: GraphQLResolveInfo, arguments: dict[str, Any]
) -> Any:
    """Call an ordinary resolver for each parent. Gives the vector, or an awaitable of it."""
    vector = []
    for parent in parents:
        try:
            vector.append(resolve(parent, info, **arguments))
        except Exception as error:
            vector.append(error)
    if any(hasattr(kind, "__await__") for kind in set(map(type, vector))):
        return asyncio.gather(*map(_as_future, vector), return_exceptions=True)
    return vector


def checked(vector: Sequence[Any], length: int) -> Sequence[Any]:
    if len(vector) != length:
        raise ValueError(f"A resolver returned {len(vector)} values for {length} parents.")
    return vector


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
