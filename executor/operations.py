"""A validated operation, and the same with its variables."""

from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from inspect import isawaitable
from typing import Any, Literal

from graphql import ExecutionResult, GraphQLError, GraphQLSchema, OperationDefinitionNode

from . import errors, fields
from .documents import Document
from .executions import Execution
from .limits import Limits
from .meters import UNMETERED, Meter
from .plans import Plan
from .variables import Definitions, Variables

# Each @skip variable doubles the number of possible plans.
_MOST_PLANS = 64


class Bound:
    __slots__ = ("_limits", "_plan", "_variables")

    def __init__(self, plan: Plan, variables: Variables, limits: Limits) -> None:
        self._plan = plan
        self._variables = variables
        self._limits = limits

    def execute(
        self, context: Any, root: Any = None, meter: Meter = UNMETERED
    ) -> Coroutine[Any, Any, ExecutionResult]:
        """Run a query or a mutation, or answer a subscription's event, given as `root`."""
        return Execution(self._plan, self._variables, self._limits, context, root, meter).run()

    def execute_each(
        self, context: Any, events: fields.Parents, limits: Limits, meter: Meter = UNMETERED
    ) -> Coroutine[Any, Any, list[ExecutionResult]]:
        """Answer several events at the cost of one. Raises LimitExceeded if together they are over `limits`."""
        return Execution(self._plan, self._variables, limits, context, None, meter).run_for_each(events)

    async def source(self, context: Any) -> AsyncIterator[Any]:
        """A subscription's events. The caller closes it, and gets whatever the resolver raises."""
        try:
            steps = self._plan.root().steps
            if not steps or fields.SOURCE not in steps[0].field.extensions:
                raise GraphQLError("The operation selects nothing to subscribe to.")
            given = steps[0].arguments
            arguments = given.coerce(self._variables) if given else {}
        except GraphQLError as error:
            raise errors.RequestError([error]) from None
        events = steps[0].field.extensions[fields.SOURCE](context, **arguments)
        return await events if isawaitable(events) else events


class Operation:
    __slots__ = ("_definitions", "_grew", "_limits", "_node", "_plans", "_schema", "document", "kind", "size")

    def __init__(
        self,
        schema: GraphQLSchema,
        document: Document,
        name: str | None,
        limits: Limits,
        grew: Callable[[int], None],
    ) -> None:
        self._schema = schema
        self.document = document
        self._limits = limits
        self._grew = grew
        self._node = _choose(document.operations, name)
        self._definitions = Definitions(schema, self._node.variable_definitions or (), limits.variable_values)
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self.kind: Literal["query", "mutation", "subscription"] = self._node.operation.value
        # About the memory that it keeps once it has run: its plan comes to as much again as its document.
        self.size = 2 * document.size

    def coerce(self, variables: Mapping[str, Any] | None) -> Variables:
        """The slow part of `bind`, which may run in another thread."""
        return self._definitions.coerce(variables or {})

    def bind(self, variables: Mapping[str, Any] | Variables | None = None) -> Bound:
        given = variables if isinstance(variables, Variables) else self._definitions.coerce(variables or {})
        switches = self.document.switches
        # Another operation of the document may use as a switch what is a list or an object in this one.
        choice = tuple(_as_switch(given.coerced.get(name)) for name in switches) if switches else ()
        return Bound(self._plans.get(choice) or self._plan(choice), given, self._limits)

    def _plan(self, choice: tuple[Any, ...]) -> Plan:
        switches = dict(zip(self.document.switches, choice, strict=True))
        plan = Plan(self._schema, self._node, self.document.fragments, switches, self._grew)
        if self.kind == "mutation":
            self._count_mutations(plan)
        if len(self._plans) >= _MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plans[choice] = plan
        return plan

    def _count_mutations(self, plan: Plan) -> None:
        try:
            count = len(plan.root().steps)
        except GraphQLError as error:
            raise errors.RequestError([error]) from None
        if count > self._limits.mutations:
            raise errors.over_limit(f"The document has more than {self._limits.mutations} mutations.")


def _as_switch(value: Any) -> bool | None:
    return value if type(value) is bool else None


def _choose(operations: list[OperationDefinitionNode], name: str | None) -> OperationDefinitionNode:
    if name is None and len(operations) == 1:
        return operations[0]
    for operation in operations:
        if operation.name and operation.name.value == name:
            return operation
    if name is None:
        message = "Must provide operation name if query contains multiple operations."
    else:
        message = f"Unknown operation named '{name}'."
    raise errors.RequestError([GraphQLError(message)])
