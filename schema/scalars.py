"""The two custom scalars."""

from datetime import datetime
from typing import Any, NewType

import msgspec
import strawberry
from graphql import (
    FloatValueNode,
    GraphQLError,
    ListValueNode,
    ObjectValueNode,
    ValueNode,
    value_from_ast_untyped,
)

from ..db import times
from ..resolvers import json

JSON = NewType("JSON", object)


def _json_literal(node: ValueNode, variables: dict[str, Any] | None = None) -> Any:
    """As graphql-core reads a literal, but without rounding fractions."""
    if isinstance(node, FloatValueNode):
        return json.fraction(node.value)
    if isinstance(node, ListValueNode):
        return [_json_literal(item, variables) for item in node.values]
    if isinstance(node, ObjectValueNode):
        return {item.name.value: _json_literal(item.value, variables) for item in node.fields}
    return value_from_ast_untyped(node, variables)


def _time(text: object) -> times.Time:
    try:
        moment = datetime.fromisoformat(text.strip().upper()) if isinstance(text, str) else None
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise GraphQLError(
            "A DateTime is text with a date, a time and an offset, such as 2027-01-02T15:04:05Z."
        )
    return times.of(moment)


SCALARS: dict[Any, Any] = {
    datetime: strawberry.scalar(
        name="DateTime",
        description="A time in UTC, as RFC 3339 to the microsecond: `2027-01-02T15:04:05.000000+00:00`. As "
        "input it may have any offset, but needs one.",
        serialize=times.rfc3339,
        parse_value=_time,
    ),
    # The stored text goes into the answer unparsed.
    JSON: strawberry.scalar(
        name="JSON",
        description="A JSON object of at most 256 KiB and 32 levels. Numbers come back exactly, big integers too.",
        serialize=msgspec.Raw,
        parse_value=lambda value: value,
        parse_literal=_json_literal,
    ),
}
