"""Parsing and validating a document, at a cost that the limits bound."""

from typing import Any, NamedTuple

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLSchema,
    NoFragmentCyclesRule,
    OperationDefinitionNode,
    OverlappingFieldsCanBeMergedRule,
    SelectionSetNode,
    ValidationContext,
    VariableNode,
    parse,
    specified_rules,
    validate,
)

from . import errors, sources
from .limits import Limits

# Memory kept for a token and the nodes made of it, measured with tracemalloc and rounded up.
_TOKEN_BYTES = 480
# How deep selection sets may nest, fragments included. This keeps the code that walks them within Python's stack.
_MAX_NESTING = 100
_MAX_COMPARISONS = 50_000
# graphql-core gives a document over its limits the same error classes as an invalid one, so only the message tells
# LIMIT_EXCEEDED from INVALID_INPUT. tests/executor/test_limits.py fails if a new version words one differently.
_LIMIT_WORDS = ("Parsing aborted", "Maximum introspection depth")


class Document(NamedTuple):
    operations: list[OperationDefinitionNode]
    fragments: dict[str, FragmentDefinitionNode]
    switches: tuple[str, ...]
    """The names of the variables that @skip and @include read."""
    size: int
    """Bytes of memory kept."""


class _BoundedOverlapRule(OverlappingFieldsCanBeMergedRule):
    """The rule is quadratic, and its own budget lets it block the event loop for too long."""

    def __init__(self, context: ValidationContext) -> None:
        super().__init__(context)
        self.rule_context.remaining_complexity_budget = _MAX_COMPARISONS


_RULES = [
    _BoundedOverlapRule if rule is OverlappingFieldsCanBeMergedRule else rule
    for rule in specified_rules
    # @defer and @stream are unknown directives here, so their own rules would only take time.
    if "Stream" not in rule.__name__
]


def read(schema: GraphQLSchema, text: str, limits: Limits) -> Document:
    tree = _parse(text, limits)
    operations = [node for node in tree.definitions if isinstance(node, OperationDefinitionNode)]
    fragments = {
        node.name.value: node for node in tree.definitions if isinstance(node, FragmentDefinitionNode)
    }
    if len(operations) > limits.operations:
        raise errors.over_limit(f"The document has more than {limits.operations} operations.")
    measurer = _Measurer(fragments, limits)
    for node in tree.definitions:
        if isinstance(node, OperationDefinitionNode | FragmentDefinitionNode):
            measurer.measure(node.selection_set, 0)
    # For an error about several nodes, graphql-core scans the whole text for each one's line, so a long text gets few.
    max_errors = 20 if len(text) < 50_000 else 1
    rules = [NoFragmentCyclesRule] if measurer.has_cycle else _RULES
    if problems := validate(schema, tree, rules, max_errors, allow_empty_selection_sets=False):
        raise errors.RequestError(map(_mark_if_limit, problems))
    size = _TOKEN_BYTES * _unlink_tokens(tree) + sources.size(text)
    return Document(operations, fragments, tuple(measurer.switches), size)


def _parse(text: str, limits: Limits) -> DocumentNode:
    if len(text) > limits.characters:
        raise errors.over_limit(
            f"The document is longer than {limits.characters:,} characters. Send long values as variables."
        )
    try:
        return parse(sources.IndexedSource(text), max_tokens=limits.tokens)
    except GraphQLError as error:
        raise errors.RequestError([_mark_if_limit(error)]) from None


def _mark_if_limit(error: GraphQLError) -> GraphQLError:
    if error.message == "Validation aborted.":
        return errors.LimitExceeded(
            "The document is too complex to validate. Repeat fewer fields and fragments."
        )
    # What follows a quote may be the client's own words.
    own_words = error.message.partition("'")[0]
    if any(words in own_words for words in _LIMIT_WORDS):
        return errors.LimitExceeded(error.message.removeprefix("Syntax Error: "))
    return error


def _unlink_tokens(tree: DocumentNode) -> int:
    """Count the tokens and undo their two-way list, so that eviction frees them without the collector."""
    count = 0
    token = tree.loc.start_token if tree.loc else None
    while token:
        count += 1
        following = token.next
        token.prev = token.next = None
        token = following
    return count


class _Extent(NamedTuple):
    depth: int
    nesting: int
    selections: int


class _Measurer:
    """Measures a document as if its fragments were written out, but visits each node once."""

    def __init__(self, fragments: dict[str, FragmentDefinitionNode], limits: Limits) -> None:
        self._fragments = fragments
        self._limits = limits
        self._extents: dict[int, _Extent | None] = {}
        self.switches: dict[str, None] = {}
        self.has_cycle = False

    def measure(self, selection_set: SelectionSetNode, level: int) -> _Extent:
        if id(selection_set) in self._extents:
            extent = self._extents[id(selection_set)]
            self.has_cycle |= extent is None
            return extent or _Extent(0, 0, 0)
        self._extents[id(selection_set)] = None
        self._check(_Extent(0, level, 0))
        depth = nesting = selections = 0
        for node in selection_set.selections:
            self._note_switches(node)
            inner = self._inner(node)
            below = self.measure(inner, level + 1) if inner else _Extent(0, 0, 0)
            depth = max(depth, below.depth + isinstance(node, FieldNode))
            nesting = max(nesting, below.nesting + 1)
            selections += below.selections + 1
        extent = self._extents[id(selection_set)] = _Extent(depth, nesting, selections)
        self._check(extent)
        return extent

    def _inner(self, node: Any) -> SelectionSetNode | None:
        holder = self._fragments.get(node.name.value) if isinstance(node, FragmentSpreadNode) else node
        return holder.selection_set if holder else None

    def _note_switches(self, node: Any) -> None:
        for directive in node.directives or ():
            for argument in directive.arguments or ():
                if isinstance(argument.value, VariableNode):
                    self.switches[argument.value.name.value] = None

    def _check(self, extent: _Extent) -> None:
        limits = self._limits
        if extent.depth > limits.depth:
            raise errors.over_limit(f"The document is more than {limits.depth} fields deep.")
        if extent.nesting > _MAX_NESTING:
            raise errors.over_limit(f"The document nests fields and fragments more than {_MAX_NESTING} deep.")
        if extent.selections > limits.tokens:
            raise errors.over_limit(
                f"With its fragments written out, the document has more than {limits.tokens:,} selections."
            )
