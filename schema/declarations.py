"""Short ways to declare the kinds of field that recur."""

from collections.abc import Awaitable, Callable
from enum import Enum, StrEnum
from inspect import Parameter
from typing import Annotated, Any, TypeVar

import strawberry
from sqlalchemy import Column
from strawberry.types.fields.resolver import Signature

from ..executor import column_attribute, root_field
from ..resolvers import global_ids, mutations, nodes, relations
from ..resolvers.context import Context

E = TypeVar("E", bound=type[Enum])


def field(description: str, **options: Any) -> Any:
    """The parent's column of the same name, or a required input field."""
    return strawberry.field(description=description, **options)


def optional(description: str) -> Any:
    """An input field that may be left out."""
    return field(description, default=None)


def resolved(resolver: relations.Resolver, description: str) -> Any:
    return column_attribute(resolver, description=description)


def long(column: Column[Any], description: str) -> Any:
    return resolved(relations.long(column), description)


def global_id(type_name: str) -> Any:
    return resolved(nodes.ids(type_name), "Relay's opaque global id, for `node(id:)` and client caches.")


def argument(description: str) -> Any:
    return strawberry.argument(description=description)


def enumeration(description: str) -> Callable[[E], E]:
    """For an Enum whose values are descriptions. In the result, each member's value is its name."""

    def declare(described: Any) -> Any:
        names: Any = StrEnum(described.__name__, {name: name for name in described.__members__})
        declared = strawberry.enum(names, description=description)
        for member in declared.__strawberry_definition__.values:
            member.description = described[member.name].value
        return declared

    return declare


def mutation(
    change: Callable[..., Awaitable[Any]],
    roles: tuple[str, ...],
    input_type: Any,
    payload_type: Any,
    description: str,
    refusals: str,
    deletes: str | None = None,
    **conditions: Any,
) -> Any:
    """A mutation whose result is the payload's first field, or with `deletes` the id of an object of that type.

    `conditions` are the types of optional arguments beside `input`.
    """
    result_name = payload_type.__strawberry_definition__.fields[0].python_name

    async def resolve(context: Context, input: Any, **given: Any) -> Any:
        result, changed = await mutations.perform(context, roles, change, input | given)
        return {result_name: global_ids.encode(deletes, result) if deletes else result, "changed": changed}

    kind = Parameter.KEYWORD_ONLY
    parameters = [
        Parameter("context", kind),
        Parameter(
            "input", kind, annotation=Annotated[input_type, argument("What to do, and to which object.")]
        ),
        *(Parameter(name, kind, annotation=type_, default=None) for name, type_ in conditions.items()),
    ]
    resolve.__dict__["__signature__"] = Signature(parameters, return_annotation=payload_type | None)
    codes = ", ".join(f"`{code}`" for code in refusals.split())
    return root_field(description=f"{description}\n\nRoles: {', '.join(roles)}.\n\nRefusals: {codes}.")(
        resolve
    )
