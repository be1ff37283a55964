"""Building a Strawberry schema that runs on the planned executor and on graphql-core's alike."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from inspect import isawaitable
from typing import Any

import strawberry
from graphql import (
    ExecutionResult,
    GraphQLArgument,
    GraphQLField,
    GraphQLInputField,
    GraphQLInputObjectType,
    GraphQLInterfaceType,
    GraphQLObjectType,
    GraphQLResolveInfo,
    GraphQLUnionType,
    Undefined,
    get_named_type,
    is_introspection_type,
)
from strawberry.schema.config import StrawberryConfig
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext
from strawberry.schema.schema_converter import GraphQLCoreConverter

from . import executions, fields, layouts, limits, meters, plans, variables, vectors

_DEFINITION = GraphQLCoreConverter.DEFINITION_BACKREF
_UNLIMITED = limits.Limits(objects=sys.maxsize, answer_bytes=sys.maxsize)


class PlannedExecutor(StrawberryGraphQLCoreExecutionContext):
    """Runs `schema.execute` and `schema.subscribe`. Caches, limits and Structs are the Engine's alone."""

    def execute_operation(self, serially: bool | None = None) -> Awaitable[ExecutionResult]:
        values = self.variable_values
        plan = plans.Plan(
            self.schema, self.operation, self.fragment_definitions, values.coerced, lay_out=layouts.of_dicts
        )
        given = variables.Variables(values.coerced, lambda: values.sources)
        return executions.Execution(
            plan, given, _UNLIMITED, self.context_value, self.root_value, meters.UNMETERED
        ).run()


def build_schema(
    *,
    query: type,
    mutation: type | None = None,
    subscription: type | None = None,
    types: Iterable[Any] = (),
    scalar_map: Mapping[Any, Any] | None = None,
) -> strawberry.Schema:
    schema = strawberry.Schema(
        query=query,
        mutation=mutation,
        subscription=subscription,
        types=types,
        config=StrawberryConfig(scalar_map=dict(scalar_map or {})),
        execution_context_class=PlannedExecutor,
    )
    core = schema._schema
    # Strawberry's own resolver of this field fails on list and non-null types.
    described: Any = core.type_map["__Type"]
    described.fields["isOneOf"].resolve = lambda kind, _: getattr(kind, "is_one_of", None)
    for named in core.type_map.values():
        if isinstance(named, GraphQLInputObjectType):
            _name_inputs(named.fields.values())
        if isinstance(named, GraphQLInterfaceType | GraphQLUnionType):
            named.resolve_type = lambda value, *_: value.type_name
        if isinstance(named, GraphQLObjectType | GraphQLInterfaceType) and not is_introspection_type(named):
            for field in named.fields.values():
                _wire(field, streams=named is core.subscription_type)
        if isinstance(named, GraphQLObjectType):
            named.is_type_of = None
    return schema


def _name_inputs(inputs: Iterable[GraphQLArgument | GraphQLInputField]) -> None:
    for value in inputs:
        value.out_name = value.extensions[_DEFINITION].python_name
        # `= None` says "optional". As a GraphQL default it would turn "omitted" into "null".
        if value.default_value is None:
            value.default_value = Undefined


def _wire(field: GraphQLField, *, streams: bool) -> None:
    definition = field.extensions[_DEFINITION]
    resolver = definition.metadata.get(fields.RESOLVER)
    if resolver is None and definition.base_resolver:
        _check_ordinary(field, definition.python_name)
        return
    if definition.permission_classes or definition.extensions:
        raise TypeError(
            f"{definition.python_name} has permission classes or extensions, which Strawberry runs only around its "
            "own resolvers. This field is resolved for all its parents at once, so put the check in its resolver."
        )
    _name_inputs(field.args.values())
    if resolver is None:
        resolver = vectors.plain(definition.python_name)
    elif streams:
        subscribe = field.extensions[fields.SOURCE] = resolver.function
        field.subscribe = lambda _root, info, /, **arguments: _one_by_one(
            subscribe(info.context, **arguments)
        )
        resolver = fields.Resolver(lambda events, _context, /, **_: events)
    field.extensions[fields.RESOLVER] = resolver
    field.resolve = _for_one_parent(resolver)


async def _one_by_one(source: Any) -> AsyncIterator[Any]:
    async with aclosing(await source if isawaitable(source) else source) as events:
        async for item in events:
            for event in item if isinstance(item, fields.Several) else [item]:
                yield event


def _check_ordinary(field: GraphQLField, name: str) -> None:
    """Strawberry's own conversion looks for GraphQL names, and input objects here have Python ones."""
    if any(isinstance(get_named_type(value.type), GraphQLInputObjectType) for value in field.args.values()):
        raise TypeError(f"{name} takes an input object, so it must be a vector_field or a root_field.")


def _for_one_parent(resolver: fields.Resolver) -> Callable[..., Any]:
    function, deferred = resolver.function, resolver.deferred

    async def refetched(row: Any, context: Any) -> Any:
        assert deferred is not None
        return function(await deferred.fetch([row], context), context)[0]

    def resolve(parent: Any, info: GraphQLResolveInfo, /, **arguments: Any) -> Any:
        if resolver.is_root:
            return function(info.context, **arguments)
        row = parent.row if isinstance(parent, fields.Typed) else parent
        if deferred and row[deferred.size]:
            return refetched(row, info.context)
        vector = function([row], info.context, **arguments)
        return _only_awaited(vector) if isawaitable(vector) else vectors.checked(vector, 1)[0]

    return resolve


async def _only_awaited(vector: Awaitable[Any]) -> Any:
    return vectors.checked(await vector, 1)[0]
