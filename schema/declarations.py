"""Short ways to declare the kinds of field that recur."""

from inspect import Parameter, signature
from typing import Annotated, Any

import strawberry
from strawberry.types.fields.resolver import Signature

from ..db import enums
from ..db.enums import Role
from ..db.tables import TableColumn
from ..executor import Resolver, root_field, vector_attribute
from ..resolvers import global_ids, mutations, nodes, relations
from ..resolvers.context import Context

for _enum, _descriptions in enums.DESCRIPTIONS.items():
    for _value in strawberry.enum(_enum, description=_enum.__doc__).__strawberry_definition__.values:  # pyright: ignore[reportAttributeAccessIssue]
        _value.description = _descriptions[_value.name]


def field(description: str, **options: Any) -> Any:
    """The parent's column of the same name, or a required input field."""
    return strawberry.field(description=description, **options)


def optional(description: str) -> Any:
    """An input field that may be left out."""
    return field(description, default=None)


def resolved(resolver: Resolver, description: str) -> Any:
    return vector_attribute(resolver, description=description)


def stored(column: TableColumn, description: str) -> Any:
    """A column that may be deferred, or that has another name in its record."""
    return resolved(relations.stored(column), description)


def global_id(type_name: str) -> Any:
    return resolved(nodes.ids(type_name), "Relay's opaque global id, for `node(id:)` and client caches.")


def argument(description: str) -> Any:
    return strawberry.argument(description=description)


def mutation(
    rule: mutations.Rule,
    roles: tuple[Role, ...],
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
    names = {each.python_name for each in input_type.__strawberry_definition__.fields} - {"as_turn"}
    # An input that the rule does not take, or one that it needs and the input lacks, fails here.
    signature(rule).bind(None, **dict.fromkeys([*names, *conditions]))
    result_name = payload_type.__strawberry_definition__.fields[0].python_name

    async def resolve(context: Context, input: Any, **given: Any) -> Any:
        result, changed = await mutations.perform(context, roles, rule, input | given)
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
