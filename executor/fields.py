"""Declaring Strawberry fields whose resolvers take a vector of parents: all those at one level."""

from annotationlib import Format
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import strawberry
from strawberry.types.fields.resolver import Signature

type Parents = Sequence[Any]

if TYPE_CHECKING:
    type Vector[T] = T | Any
    type Value[T] = T | Any
else:

    class Vector:
        """`Vector[T]` is the GraphQL type T, returned as one row or value for each parent."""

        def __class_getitem__(cls, graphql_type: Any) -> Any:
            return graphql_type

    class Value(Vector):
        """`Value[T]` is the GraphQL type T, returned as one row or value."""


class Typed(NamedTuple):
    """A value of an interface or union: the row, and the object type to read it as."""

    type_name: str
    row: Any


class Several(list[Any]):
    """Events that a subscription's source gives at once, so that their fields can be resolved together."""


# The keys of a row that some fields read. None stands for any.
type Reads = frozenset[str] | None


class Deferred(NamedTuple):
    """For a plain field whose value a row may lack for its size. The key `size` then has that size."""

    size: str
    # Reads such rows again, whole. An object's fields all come from the new row, and so agree with each other.
    fetch: Callable[[Parents, Any], Any]


class Resolver(NamedTuple):
    """Kept under `RESOLVER` in a Strawberry field's metadata and a graphql-core field's extensions."""

    function: Callable[..., Any]
    is_root: bool = False
    # A context with the method `for_field` is told what will be read of the rows that it loads.
    reads: Reads = None
    # Whether its values are rows that came with the parent, so that what is read of them counts for the parent.
    shares_row: bool = False
    deferred: Deferred | None = None


def union(parts: Iterable[Reads]) -> Reads:
    distinct = set(parts)
    return None if None in distinct else frozenset().union(*filter(None, distinct))


RESOLVER = "vector-resolver"
# The extension of a subscription field that holds the function giving its events.
SOURCE = "event-source"


def vector_attribute(
    function: Callable[[Parents, Any], Any] | Resolver, *, description: str | None = None
) -> Any:
    """A field without arguments, typed by its annotation and resolved by `function(parents, context)`."""
    resolver = function if isinstance(function, Resolver) else Resolver(function)
    return strawberry.field(description=description, metadata={RESOLVER: resolver})


def vector_field(
    *, description: str | None = None, reads: Reads = None, shares_row: bool = False
) -> Callable[[Callable[..., Any]], Any]:
    """Make a field of `function(parents, context, **arguments)`.

    It returns a sequence as long as `parents`, or an awaitable of one. An item that is an
    exception fails that position; raising fails them all. It must not change its arguments.
    """
    return lambda function: _declare(function, description, False, reads, shares_row)


def root_field(*, description: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a root field of `function(context, **arguments)`: an async generator for a subscription."""
    return lambda function: _declare(function, description, True)


def _declare(
    function: Any, description: str | None, is_root: bool, reads: Reads = None, shares_row: bool = False
) -> Any:
    if isinstance(function, staticmethod):
        function = function.__func__
    signature = Signature.from_callable(function, annotation_format=Format.FORWARDREF)
    arguments = list(signature.parameters.values())[1 if is_root else 2 :]

    # Strawberry reads a field's arguments and type from its resolver, so it gets one with only those.
    def declaration() -> None:
        raise TypeError(f"{function.__name__} needs a schema made by build_schema.")

    declaration.__name__ = function.__name__
    declaration.__module__ = function.__module__
    declaration.__dict__["__signature__"] = signature.replace(parameters=arguments)
    return strawberry.field(
        declaration,
        description=description,
        metadata={RESOLVER: Resolver(function, is_root, reads, shares_row)},
    )
