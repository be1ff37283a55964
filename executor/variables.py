"""Coercing an operation's variables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from graphql import (
    GraphQLEnumType,
    GraphQLError,
    GraphQLID,
    GraphQLInputObjectType,
    GraphQLList,
    GraphQLNonNull,
    GraphQLScalarType,
    GraphQLSchema,
    GraphQLString,
    Undefined,
    VariableDefinitionNode,
    coerce_input_value,
    get_nullable_type,
    get_variable_values,
)
from graphql.execution.get_variable_signature import GraphQLVariableSignature, get_variable_signature
from graphql.execution.values import VariableValues, VariableValueSource
from graphql.utilities.coerce_input_value import coerce_default_value

from . import errors

_MOST_ERRORS = 10
# graphql-core looks for names similar to an unknown one, at a cost that grows with its length.
_LONGEST_NAME = 1_000
_ONLY_TEXT = frozenset({str})


class Variables:
    """Coerced values. Their sources are needed only for literals that have a variable inside."""

    __slots__ = ("_sources", "_values", "coerced")

    def __init__(
        self, coerced: dict[str, Any], sources: Callable[[], dict[str, VariableValueSource]]
    ) -> None:
        self.coerced = coerced
        self._sources = sources
        self._values: VariableValues | None = None

    def with_sources(self) -> VariableValues:
        if self._values is None:
            self._values = VariableValues(self._sources(), self.coerced)
        return self._values


class Definitions:
    """The variables that an operation declares, with their types looked up once."""

    __slots__ = ("_most_values", "_nodes", "_schema", "_signatures", "_structured", "_variables")

    def __init__(
        self, schema: GraphQLSchema, nodes: Sequence[VariableDefinitionNode], most_values: int
    ) -> None:
        self._schema = schema
        self._nodes = nodes
        self._most_values = most_values
        self._signatures: list[GraphQLVariableSignature] = []
        self._variables: list[tuple[str, Any, type | None, Any]] = []
        self._structured: list[tuple[str, Any]] = []
        for node in nodes:
            signature = get_variable_signature(schema, node)
            if isinstance(signature, GraphQLError):
                raise errors.RequestError([signature])
            nullable = get_nullable_type(signature.type)
            self._signatures.append(signature)
            default = coerce_default_value(signature)
            self._variables.append((signature.name, signature.type, _type_if_text(nullable), default))
            if not isinstance(nullable, GraphQLScalarType):
                self._structured.append((signature.name, nullable))

    def coerce(self, inputs: Mapping[str, Any]) -> Variables:
        if self._structured:
            _check_size([(inputs.get(name), kind) for name, kind in self._structured], self._most_values)
        coerced: dict[str, Any] = {}
        for name, kind, as_text, default in self._variables:
            value = inputs.get(name, Undefined)
            if type(value) is as_text and (as_text is str or _ONLY_TEXT.issuperset(map(type, value))):
                coerced[name] = value
            elif value is Undefined and default is not Undefined:
                coerced[name] = default
            elif value is not Undefined or type(kind) is GraphQLNonNull:
                try:
                    coerced[name] = value = coerce_input_value(value, kind)
                except RecursionError:
                    raise errors.over_limit("The variables are nested too deeply.") from None
                if value is Undefined:
                    return self._coerce_with_reasons(inputs)
        return Variables(coerced, partial(self._sources, inputs))

    def _coerce_with_reasons(self, inputs: Mapping[str, Any]) -> Variables:
        values = get_variable_values(self._schema, self._nodes, dict(inputs), max_errors=_MOST_ERRORS)
        if isinstance(values, list):
            raise errors.RequestError(values)
        return Variables(values.coerced, partial(self._sources, inputs))

    def _sources(self, inputs: Mapping[str, Any]) -> dict[str, VariableValueSource]:
        return {
            signature.name: VariableValueSource(signature, inputs.get(signature.name, Undefined))
            for signature in self._signatures
        }


def _type_if_text(kind: Any) -> type | None:
    """`str` for a type that takes text as it is, and `list` for a list of such."""
    is_list = type(kind) is GraphQLList
    named = get_nullable_type(kind.of_type) if is_list else kind
    return (list if is_list else str) if named is GraphQLString or named is GraphQLID else None


def _check_size(pending: list[tuple[Any, Any]], most: int) -> None:
    """Count what coercion would visit, at a fraction of its cost."""
    count = 0
    while pending:
        value, kind = pending.pop()
        if type(kind) is GraphQLNonNull:
            kind = kind.of_type
        if type(kind) is GraphQLList:
            items = value if isinstance(value, list) else (value,)
            count += len(items)
            if count <= most and type(get_nullable_type(kind.of_type)) is not GraphQLScalarType:
                pending.extend([(item, kind.of_type) for item in items])
        elif type(kind) is GraphQLInputObjectType and isinstance(value, dict):
            count += len(value)
            if count <= most:
                _add_fields(pending, value, kind)
        elif isinstance(kind, GraphQLEnumType):
            _check_name(value)
        if count > most:
            raise errors.over_limit(f"The variables hold more than {most:,} values.")


def _add_fields(pending: list[tuple[Any, Any]], value: dict[str, Any], kind: GraphQLInputObjectType) -> None:
    fields = kind.fields
    for name, item in value.items():
        if name not in fields:
            _check_name(name)
        elif type(item) is not str or len(item) > _LONGEST_NAME:
            pending.append((item, fields[name].type))


def _check_name(name: Any) -> None:
    if isinstance(name, str) and len(name) > _LONGEST_NAME:
        raise errors.over_limit(f"A name in the variables is longer than {_LONGEST_NAME:,} characters.")
