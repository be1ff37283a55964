"""Plans: which fields to resolve for an object of a given type at a given place in a document.

A plan grows only where data reaches it, and places that select the same nodes share one
`Selection`, so neither fragments nor interfaces multiply it.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from itertools import repeat
from operator import itemgetter
from typing import Any

from graphql import (
    BooleanValueNode,
    DirectiveNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLField,
    GraphQLObjectType,
    GraphQLSchema,
    InlineFragmentNode,
    NamedTypeNode,
    OperationDefinitionNode,
    SelectionSetNode,
    VariableNode,
    default_field_resolver,
    get_named_type,
    is_abstract_type,
    is_leaf_type,
)

from . import fields, layouts, shapes, vectors
from .arguments import Arguments

# Memory kept, measured with tracemalloc and rounded up.
_PLAN_BYTES = 1_000
_SELECTION_BYTES = 1_400
_STEP_BYTES = 1_050
_NODE_BYTES = 32

# Quotes, colon and comma around a key, and the quotes or digits of a short value.
_ENTRY_BYTES = 6
_SHAPE = "vector-shape"


class Step:
    """One key of an object in the answer."""

    __slots__ = (
        "arguments",
        "below",
        "field",
        "is_root",
        "key",
        "layout",
        "nodes",
        "parent",
        "refills",
        "resolve",
        "selections",
        "shape",
        "slot",
    )

    # Its `Selection` sets these: how the objects that have this key are made, and its slot in them.
    layout: layouts.Layout
    slot: str

    def __init__(
        self,
        key: str,
        nodes: list[FieldNode],
        parent: GraphQLObjectType,
        field: GraphQLField,
        given: Arguments | None,
        below: fields.Reads,
    ) -> None:
        # What the fields beneath this one read of its values, skipped ones included.
        self.below = below
        self.key = key
        self.nodes = nodes
        self.parent = parent
        self.field = field
        self.arguments = given
        self.selections: dict[str, Selection] = {}
        if _SHAPE not in field.extensions:
            field.extensions[_SHAPE] = shapes.Shape(field.type)
        self.shape: shapes.Shape = field.extensions[_SHAPE]
        # No vector resolver means an ordinary one, as in introspection.
        self.resolve: Any
        self.resolve, self.is_root, *_ = field.extensions.get(fields.RESOLVER, (None, False))
        # Set on the one step that is no key, and instead reads a selection's rows again with their deferred values.
        self.refills: Selection | None = None


class Selection:
    """The steps for objects of one type."""

    __slots__ = (
        "blank_columns",
        "deferred_sizes",
        "make",
        "plain",
        "refetch",
        "resolved",
        "size",
        "steps",
        "template",
    )

    def __init__(
        self, template: dict[str, Any], steps: list[Step], reads: fields.Reads, layout: layouts.Layout
    ) -> None:
        # Every object starts with these values: it fixes the order of keys and holds __typename.
        self.template = template
        self.blank_columns: list[Iterable[Any]] = [repeat(value) for value in template.values()]
        self.make = layout.make
        self.steps = steps
        self.size = 2 + sum(len(key) + len(value or "") + _ENTRY_BYTES for key, value in template.items())
        # The steps whose values the rows already have, each with the position of its key.
        self.plain: list[tuple[int, Step]] = []
        self.resolved: list[Step] = []
        positions = {key: position for position, key in enumerate(template)}
        for step in steps:
            step.layout, step.slot = layout, layout.slots[positions[step.key]]
            if type(step.resolve) is vectors.Key and step.shape.kind is shapes.LEAF:
                self.plain.append((positions[step.key], step))
            else:
                self.resolved.append(step)
        deferring = {deferred: step for step in steps if (deferred := _resolver(step.field).deferred)}
        self.deferred_sizes = [itemgetter(deferred.size) for deferred in deferring]
        if deferring:
            deferred, step = deferring.popitem()
            self.refetch = copy(step)
            self.refetch.resolve, self.refetch.below, self.refetch.refills = deferred.fetch, reads, self


def _resolver(field: GraphQLField) -> fields.Resolver:
    return field.extensions.get(fields.RESOLVER) or fields.Resolver(default_field_resolver)


class Plan:
    """An operation under one choice of the variables that @skip and @include read."""

    __slots__ = (
        "_arguments",
        "_grew",
        "_lay_out",
        "_reads",
        "_root",
        "_selections",
        "_switches",
        "fragments",
        "operation",
        "schema",
    )

    def __init__(
        self,
        schema: GraphQLSchema,
        operation: OperationDefinitionNode,
        fragments: dict[str, FragmentDefinitionNode],
        switches: Mapping[str, Any],
        grew: Callable[[int], None] = lambda _: None,
        lay_out: Callable[[tuple[str, ...]], layouts.Layout] = layouts.quickest,
    ) -> None:
        self._lay_out = lay_out
        self.schema = schema
        self.operation = operation
        self.fragments = fragments
        self._switches = switches
        self._grew = grew
        self._root: Selection | None = None
        # Keyed by identity: nodes hash by value, which takes as long as they are large.
        self._selections: dict[tuple[Any, ...], Selection] = {}
        self._arguments: dict[tuple[str, int], Arguments] = {}
        self._reads: dict[tuple[str, int], fields.Reads] = {}
        grew(_PLAN_BYTES + 100 * len(switches))

    def root(self) -> Selection:
        if self._root is None:
            kind = self.operation.operation
            root_type = self.schema.get_root_type(kind)
            if root_type is None:
                raise GraphQLError(f"The schema has no {kind.value} type.", self.operation)
            self._root = self._select(root_type, [self.operation.selection_set])
        return self._root

    def below(self, step: Step, kind: GraphQLObjectType) -> Selection:
        """Plan the objects of one type under a step, for `step.selections`."""
        sets = [node.selection_set for node in step.nodes if node.selection_set]
        selection = step.selections[kind.name] = self._select(kind, sets)
        return selection

    def _select(self, kind: GraphQLObjectType, sets: list[SelectionSetNode]) -> Selection:
        identity = (kind.name, *map(id, sets))
        if identity in self._selections:
            return self._selections[identity]
        grouped: dict[str, list[FieldNode]] = {}
        spread: set[str] = set()
        for selection_set in sets:
            self._collect(kind, selection_set, grouped, spread)
        template: dict[str, Any] = dict.fromkeys(grouped)
        steps = []
        for key, nodes in grouped.items():
            if nodes[0].name.value == "__typename":
                template[key] = kind.name
            else:
                steps.append(self._step(kind, key, nodes))
        reads = fields.union(self._reads_of(each, kind) for each in sets)
        # An answer's `data` is always a dict.
        lay_out = layouts.of_dicts if sets[0] is self.operation.selection_set else self._lay_out
        selection = self._selections[identity] = Selection(template, steps, reads, lay_out(tuple(template)))
        merged = sum(map(len, grouped.values()))
        self._grew(_SELECTION_BYTES + _STEP_BYTES * len(grouped) + _NODE_BYTES * merged)
        return selection

    def _step(self, kind: GraphQLObjectType, key: str, nodes: list[FieldNode]) -> Step:
        node = nodes[0]
        field = self.schema.get_field(kind, node.name.value)
        if field is None:
            raise GraphQLError(f"{kind.name} has no field '{node.name.value}'.", node)
        identity = (kind.name, id(node))
        if field.args and identity not in self._arguments:
            self._arguments[identity] = Arguments(field, node)
            self._grew(self._arguments[identity].size())
        sets, named = (each.selection_set for each in nodes), get_named_type(field.type)
        below = (
            None
            if is_leaf_type(named)
            else fields.union(self._reads_of(each, named) for each in sets if each)
        )
        return Step(key, nodes, kind, field, self._arguments.get(identity), below)

    def _reads_of(self, selection_set: SelectionSetNode, kind: Any) -> fields.Reads:
        """What a selection set reads of a row of this type. Each is walked once."""
        identity = (kind.name, id(selection_set))
        if identity not in self._reads:
            kinds = self.schema.get_possible_types(kind) if is_abstract_type(kind) else None
            parts = (
                [self._reads_of(selection_set, each) for each in kinds]
                if kinds
                else [self._reads_of_node(node, kind) for node in selection_set.selections]
            )
            self._reads[identity] = fields.union(parts)
            self._grew(_NODE_BYTES * 5 + sys.getsizeof(self._reads[identity]))
        return self._reads[identity]

    def _reads_of_node(self, node: Any, kind: Any) -> fields.Reads:
        if not isinstance(node, FieldNode):
            fragment = self.fragments[node.name.value] if isinstance(node, FragmentSpreadNode) else node
            applies = self._applies(fragment.type_condition, kind)
            return self._reads_of(fragment.selection_set, kind) if applies else frozenset()
        field = kind.fields.get(node.name.value)
        if field is None:
            return frozenset()
        resolver = _resolver(field)
        if resolver.shares_row and node.selection_set:
            return fields.union(
                [resolver.reads, self._reads_of(node.selection_set, get_named_type(field.type))]
            )
        return resolver.reads

    def _collect(
        self,
        kind: GraphQLObjectType,
        selection_set: SelectionSetNode,
        grouped: dict[str, list[FieldNode]],
        spread: set[str],
    ) -> None:
        for node in selection_set.selections:
            if node.directives and not self._is_included(node.directives):
                continue
            if isinstance(node, FieldNode):
                grouped.setdefault((node.alias or node.name).value, []).append(node)
            elif isinstance(node, InlineFragmentNode):
                if self._applies(node.type_condition, kind):
                    self._collect(kind, node.selection_set, grouped, spread)
            elif isinstance(node, FragmentSpreadNode) and node.name.value not in spread:
                spread.add(node.name.value)
                fragment = self.fragments[node.name.value]
                if self._applies(fragment.type_condition, kind):
                    self._collect(kind, fragment.selection_set, grouped, spread)

    def _applies(self, condition: NamedTypeNode | None, kind: GraphQLObjectType) -> bool:
        if condition is None or condition.name.value == kind.name:
            return True
        named = self.schema.get_type(condition.name.value)
        return is_abstract_type(named) and self.schema.is_sub_type(named, kind)

    def _is_included(self, directives: Iterable[DirectiveNode]) -> bool:
        conditions = {directive.name.value: directive for directive in directives}
        if "skip" in conditions and self._holds(conditions["skip"]):
            return False
        return "include" not in conditions or self._holds(conditions["include"])

    def _holds(self, directive: DirectiveNode) -> bool:
        (condition,) = (argument.value for argument in directive.arguments or ())
        if isinstance(condition, BooleanValueNode):
            return condition.value
        # A nullable variable with a default passes validation here, and can still be given as null.
        value = self._switches.get(condition.name.value) if isinstance(condition, VariableNode) else None
        if value is None:
            raise GraphQLError(f"Argument 'if' of @{directive.name.value} must not be null.", condition)
        return value
