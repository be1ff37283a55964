"""Settling a finished answer that holds failures: errors get their paths, and nulls move up."""

from collections.abc import Mapping
from typing import Any

from graphql import GraphQLError, SourceLocation

from .errors import MOST_LOCATIONS, shorten
from .plans import Selection, Step
from .shapes import LEAF, LIST, Shape

# One outage fails every position of a vector. Past this many, nested positions are nulled silently.
_MOST_ERRORS = 1_000

_Path = tuple[str | int, ...]


class Failures:
    def __init__(
        self, failed: set[Step], concrete: Mapping[int, Selection], errors: list[GraphQLError]
    ) -> None:
        self._failed = failed
        self._suspects: dict[Selection, list[Step]] = {}
        self._concrete = concrete
        self.errors = errors

    def settle(self, step: Step, parent: Any, path: _Path = ()) -> bool:
        """Settle one key of an object. False means that the object itself must become null."""
        value = self._value(step, step.shape, step.layout.read(parent, step.slot), (*path, step.key))
        step.layout.write(parent, step.slot, value)
        return value is not None or not step.shape.required

    def _value(self, step: Step, shape: Shape, value: Any, path: _Path) -> Any:
        if value is None and shape.required:
            field = f"{step.parent.name}.{step.nodes[0].name.value}"
            value = TypeError(f"Cannot return null for non-nullable field {field}.")
        if isinstance(value, Exception):
            if len(self.errors) < _MOST_ERRORS or len(path) == 1:
                self.errors.append(locate(value, step, path))
            return None
        if value is None or shape.kind is LEAF:
            return value
        if shape.kind is LIST:
            for index, item in enumerate(value):
                value[index] = self._value(step, shape.item, item, (*path, index))
                if value[index] is None and shape.item.required:
                    return None
            return value
        selection = step.selections.get(shape.type.name) or self._concrete[id(value)]
        return value if all(self.settle(child, value, path) for child in self._suspect(selection)) else None

    def _suspect(self, selection: Selection) -> list[Step]:
        """The steps that failed somewhere or have objects below them. The others need no visit."""
        if selection not in self._suspects:
            self._suspects[selection] = [
                step for step in selection.steps if step in self._failed or step.selections
            ]
        return self._suspects[selection]


def locate(cause: Exception, step: Step, path: _Path) -> GraphQLError:
    error = GraphQLError(shorten(str(getattr(cause, "message", cause))), path=path, original_error=cause)
    # Given the nodes, GraphQLError would search the document for each line. The tokens know theirs.
    error.nodes = (isinstance(cause, GraphQLError) and cause.nodes) or [*step.nodes[:MOST_LOCATIONS]]
    tokens = [node.loc.start_token for node in error.nodes if node.loc]
    error.locations = [SourceLocation(token.line, token.column) for token in tokens]
    return error
