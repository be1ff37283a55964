"""A field's arguments, coerced as far as they can be without the variables."""

from collections.abc import Iterator
from typing import Any

from graphql import (
    FieldNode,
    GraphQLField,
    GraphQLNonNull,
    ListValueNode,
    ObjectValueNode,
    StringValueNode,
    Undefined,
    ValueNode,
    VariableNode,
    get_argument_values,
)
from graphql.utilities.coerce_input_value import coerce_default_value, coerce_input_literal

from .variables import Variables

# Memory kept for a coerced value, of which a dict is the largest.
_VALUE_BYTES = 250


class Arguments:
    __slots__ = ("_constants", "_field", "_is_mixed", "_node", "_variables")

    def __init__(self, field: GraphQLField, node: FieldNode) -> None:
        self._field = field
        self._node = node
        self._constants: dict[str, Any] = {}
        self._variables: list[tuple[str, str, bool]] = []
        # Whether a literal has a variable inside, which leaves real work for each request.
        self._is_mixed = False
        given = {argument.name.value: argument.value for argument in node.arguments or ()}
        for name, argument in field.args.items():
            python_name = argument.out_name or name
            literal = given.get(name)
            if literal is None or isinstance(literal, VariableNode):
                value = coerce_default_value(argument)
            else:
                value = Undefined if _has_variable(literal) else coerce_input_literal(literal, argument.type)
                self._is_mixed |= value is Undefined
            if value is not Undefined:
                self._constants[python_name] = value
            if isinstance(literal, VariableNode):
                required = isinstance(argument.type, GraphQLNonNull)
                self._variables.append((python_name, literal.name.value, required))

    def fill_in(self, variables: Variables) -> dict[str, Any] | None:
        """The values, or None if it takes `coerce` to find them or to word their error."""
        if self._is_mixed:
            return None
        if not self._variables:
            return self._constants
        values = self._constants.copy()
        coerced = variables.coerced
        for python_name, variable, required in self._variables:
            if variable in coerced:
                value = values[python_name] = coerced[variable]
                if value is None and required:
                    return None
        return values

    def coerce(self, variables: Variables) -> dict[str, Any]:
        return get_argument_values(self._field, self._node, variables.with_sources())

    def size(self) -> int:
        """Bytes of memory kept. A custom scalar may hold its own copy of a string."""
        parts = [part for given in self._node.arguments or () for part in _parts(given.value)]
        characters = sum(len(part.value) for part in parts if isinstance(part, StringValueNode))
        return _VALUE_BYTES * (2 + len(parts)) + 4 * characters


def _parts(literal: ValueNode) -> Iterator[ValueNode]:
    pending = [literal]
    while pending:
        part = pending.pop()
        yield part
        if isinstance(part, ListValueNode):
            pending.extend(part.values)
        elif isinstance(part, ObjectValueNode):
            pending.extend(field.value for field in part.fields)


def _has_variable(literal: ValueNode) -> bool:
    return any(isinstance(part, VariableNode) for part in _parts(literal))
