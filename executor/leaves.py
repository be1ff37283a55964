"""Serialising a whole vector of scalars or enum values at once.

A serialiser returns the serialised vector and the bytes it adds to the answer. It handles only
the regular case, with loops that run in C, and returns None or raises for any other vector.
That vector then goes through `serialise_one`, which is graphql-core's behaviour.
"""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

from graphql import (
    GRAPHQL_MAX_INT,
    GRAPHQL_MIN_INT,
    GraphQLBoolean,
    GraphQLEnumType,
    GraphQLID,
    GraphQLInt,
    GraphQLLeafType,
    GraphQLString,
    Undefined,
)
from msgspec import Raw, json

type Serialised = tuple[Sequence[Any], int] | None
type Serialiser = Callable[[Sequence[Any]], Serialised]

_TEXT = frozenset({str, Raw})


def serialiser(leaf: GraphQLLeafType, required: bool) -> Serialiser:
    null = frozenset() if required else frozenset({NoneType})
    if leaf is GraphQLString or leaf is GraphQLID:
        return _required_strings if required else _optional_strings
    if leaf is GraphQLInt:
        return _integers(null | {int})
    if leaf is GraphQLBoolean:
        allowed = null | {bool}
        return lambda vector: (vector, 0) if allowed.issuperset(map(type, vector)) else None
    if isinstance(leaf, GraphQLEnumType):
        return _enum_values(leaf, required)
    return _custom(leaf.coerce_output_value, required)


def serialise_one(leaf: GraphQLLeafType, value: Any) -> Any:
    """The serialised value, or the exception that fails its position."""
    try:
        result = leaf.coerce_output_value(value)
    except Exception as error:
        return error
    if result is None or result is Undefined:
        return TypeError(f"{leaf.name} serialised a value as null.")
    return result


def size(value: Any) -> int:
    return len(value) if type(value) in _TEXT else len(str(value))


def size_of_escapes(values: Sequence[Any]) -> int:
    """By how many bytes the JSON of these values' texts is longer than their count of characters."""
    texts = [value for value in values if type(value) is str]
    return len(json.encode("".join(texts))) - 2 - sum(map(len, texts))


def _required_strings(vector: Sequence[Any]) -> Serialised:
    # Null, numbers and exceptions have no length, so measuring a vector of text also checks it.
    return (vector, sum(map(len, vector))) if type(vector[0]) is str else None


def _optional_strings(
    vector: Sequence[Any], allowed: frozenset[type] = frozenset({str, NoneType})
) -> Serialised:
    return (vector, sum(map(len, filter(None, vector)))) if allowed.issuperset(map(type, vector)) else None


def _integers(allowed: frozenset[type]) -> Serialiser:
    def serialise(vector: Sequence[Any]) -> Serialised:
        if not allowed.issuperset(map(type, vector)):
            return None
        numbers = [0, *filter(None, vector)]
        return (vector, 0) if min(numbers) >= GRAPHQL_MIN_INT and max(numbers) <= GRAPHQL_MAX_INT else None

    return serialise


def _enum_values(enum: GraphQLEnumType, required: bool) -> Serialiser:
    names = {name for name, member in enum.values.items() if member.value == name}
    longest = max(map(len, enum.values))
    allowed = names if required else {*names, None}
    return lambda vector: (vector, longest * len(vector)) if allowed.issuperset(vector) else None


def _custom(coerce: Callable[[Any], Any], required: bool) -> Serialiser:
    def serialise(vector: Sequence[Any]) -> Serialised:
        kinds = set(map(type, vector))
        for kind in kinds:
            if issubclass(kind, Exception):
                return None
        if NoneType not in kinds:
            results = present = [*map(coerce, vector)]
        elif required:
            return None
        else:
            present = [coerce(value) for value in vector if value is not None]
            take = iter(present).__next__
            results = [None if value is None else take() for value in vector]
        if _TEXT.issuperset(map(type, present)):
            return results, sum(map(len, present))
        return None if None in present else (results, sum(map(size, present)))

    return serialise
