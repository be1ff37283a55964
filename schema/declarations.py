"""Short ways to declare the kinds of field that recur."""

from collections.abc import Awaitable, Callable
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
from ..resolvers.mutations import Kind, Permit

# What any write as a Turn can be refused with.
TURN_REFUSALS = ["TURN_ENDED", "INVALID_TRANSITION", "SESSION_NOT_IN_RUN"]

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
    *,
    kind: Kind | None = None,
    shared: bool = False,
    payload: Callable[[Any, bool], Any] | None = None,
    **conditions: Any,
) -> Any:
    """A mutation that runs `rule` as one write. Its result is the payload's first field, unless `payload` makes that.

    Its `kind` is IN_RUN if its input has `asTurn`, and otherwise PLAIN. With `shared` it may share a transaction with
    concurrent writes. `conditions` are the types of optional arguments beside `input`.
    """
    names = {each.python_name for each in input_type.__strawberry_definition__.fields}
    # An input that the rule does not take, or one that it needs and the input lacks, fails here.
    signature(rule).bind(None, **dict.fromkeys([*names - {"as_turn"}, *conditions]))
    permit = Permit(roles, kind or (Kind.IN_RUN if "as_turn" in names else Kind.PLAIN))

    def perform(context: Context, given: dict[str, Any]) -> Awaitable[tuple[Any, bool]]:
        return mutations.perform(context, permit, rule, shared, given)

    return mutation_field(
        perform, permit, input_type, payload_type, description, refusals, payload, conditions
    )


def deletion_of(type_name: str) -> Callable[[str, bool], Any]:
    return lambda own_id, changed: {"deleted_id": global_ids.encode(type_name, own_id), "changed": changed}


def mutation_field(
    perform: Callable[[Context, dict[str, Any]], Awaitable[tuple[Any, bool]]],
    permit: Permit,
    input_type: Any,
    payload_type: Any,
    description: str,
    refusals: str,
    payload: Callable[[Any, bool], Any] | None = None,
    conditions: dict[str, Any] | None = None,
) -> Any:
    result_name = payload_type.__strawberry_definition__.fields[0].python_name

    async def resolve(context: Context, input: Any, **given: Any) -> Any:
        result, changed = await perform(context, input | given)
        return payload(result, changed) if payload else {result_name: result, "changed": changed}

    kind = Parameter.KEYWORD_ONLY
    parameters = [
        Parameter("context", kind),
        Parameter(
            "input", kind, annotation=Annotated[input_type, argument("What to do, and to which object.")]
        ),
        *(
            Parameter(name, kind, annotation=type_, default=None)
            for name, type_ in (conditions or {}).items()
        ),
    ]
    resolve.__dict__["__signature__"] = Signature(parameters, return_annotation=payload_type | None)
    as_turn = TURN_REFUSALS if permit.kind is Kind.IN_RUN else []
    codes = ", ".join(f"`{code}`" for code in dict.fromkeys(refusals.split() + as_turn))
    return root_field(
        description=f"{description}\n\nRoles: {', '.join(permit.roles)}.\n\nRefusals: {codes}."
    )(resolve)
