"""Declaring Strawberry fields whose resolvers take a column of parents."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import strawberry
from strawberry.types.fields.resolver import Signature

Rows: TypeAlias = Sequence[Any]

if TYPE_CHECKING:
    _T = TypeVar("_T")
    Column: TypeAlias = _T | Any
    Value: TypeAlias = _T | Any
else:

    class Column:
        """`Column[T]` is the GraphQL type T, returned as one row or value for each parent."""

        def __class_getitem__(cls, graphql_type: Any) -> Any:
            return graphql_type

    class Value(Column):
        """`Value[T]` is the GraphQL type T, returned as one row or value."""


class Typed(NamedTuple):
    """A value of an interface or union: the row, and the object type to read it as."""

    type_name: str
    row: Any


class Resolver(NamedTuple):
    """Kept under `RESOLVER` in a Strawberry field's metadata and a graphql-core field's extensions."""

    function: Callable[..., Any]
    is_root: bool = False


RESOLVER = "column-resolver"
# The extension of a subscription field that holds the function giving its events.
SOURCE = "event-source"


def column_attribute(function: Callable[[Rows, Any], Any], *, description: str | None = None) -> Any:
    """A field without arguments, typed by its annotation and resolved by `function(parents, context)`."""
    return strawberry.field(description=description, metadata={RESOLVER: Resolver(function)})


def column_field(*, description: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a field of `function(parents, context, **arguments)`.

    It returns a sequence as long as `parents`, or an awaitable of one. An item that is an
    exception fails that position; raising fails them all. It must not change its arguments.
    """
    return lambda function: _declare(function, description, is_root=False)


def root_field(*, description: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a root field of `function(context, **arguments)`: an async generator for a subscription."""
    return lambda function: _declare(function, description, is_root=True)


def _declare(function: Any, description: str | None, *, is_root: bool) -> Any:
    if isinstance(function, staticmethod):
        function = function.__func__
    signature = Signature.from_callable(function)
    arguments = list(signature.parameters.values())[1 if is_root else 2 :]

    # Strawberry reads a field's arguments and type from its resolver, so it gets one with only those.
    def declaration() -> None:
        raise TypeError(f"{function.__name__} needs a schema made by build_schema.")

    declaration.__name__ = function.__name__
    declaration.__module__ = function.__module__
    declaration.__dict__["__signature__"] = signature.replace(parameters=arguments)
    return strawberry.field(
        declaration, description=description, metadata={RESOLVER: Resolver(function, is_root)}
    )
