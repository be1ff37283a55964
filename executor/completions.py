"""Turning the vector that a resolver returned into values of the answer.

The answer is built from the top. An object is made with the values that its row has, and each
other key is filled in by a job. A position that fails holds its exception until `failures`
settles it, so a request without errors never builds a path.
"""

from collections import deque
from collections.abc import Sequence
from itertools import chain, islice, repeat, starmap
from types import NoneType
from typing import Any

from graphql import GraphQLError, GraphQLObjectType
from graphql.pyutils import is_iterable

from . import leaves
from .errors import LimitExceeded
from .fields import Parents, Typed
from .limits import Limits
from .plans import Plan, Selection, Step
from .shapes import LEAF, LIST, OBJECT, Shape

type Objects = list[Any]
type Job = tuple[Step, Parents, Objects]
"""Resolve the step for these parents, and store the values in these objects."""

MOST_PARENTS = 1_000
# Above this, plain fields become jobs too, so that the event loop gets a turn between them.
_MOST_BYTES_AT_ONCE = 200_000
_ERROR_BYTES = 100
# Escapes can make JSON six times as long as its text. Past this many bytes, an answer's texts are measured as JSON.
_MOST_ESTIMATED_BYTES = 1024 * 1024
_BYTES_MEASURED_AT_ONCE = 64 * 1024

_LISTS = frozenset({list, tuple})
# The classes seen so far whose instances are neither null nor a failure.
_present: set[type] = set()


class Completion:
    __slots__ = (
        "bytes_left",
        "concrete",
        "deferred_bytes",
        "failed",
        "jobs",
        "limits",
        "measures_below",
        "objects_left",
        "plan",
    )

    def __init__(self, plan: Plan, limits: Limits) -> None:
        self.plan = plan
        self.limits = limits
        self.bytes_left = limits.answer_bytes
        self.objects_left = limits.objects
        self.deferred_bytes = 0
        self.measures_below = limits.answer_bytes - _MOST_ESTIMATED_BYTES
        self.jobs: deque[Job] = deque()
        self.failed: set[Step] = set()
        # The selection of each object under an interface or union, by the object's id.
        self.concrete: dict[int, Selection] = {}

    def store(self, step: Step, vector: Sequence[Any], objects: Objects) -> None:
        # Each write returns None, so `any` runs them all, in a loop in C.
        any(map(step.layout.write, objects, repeat(step.slot), self._complete(step, step.shape, vector)))

    def exceeded(self) -> LimitExceeded:
        limits = self.limits
        limit = f"{limits.objects:,} objects" if self.objects_left < 0 else f"{limits.answer_bytes:,} bytes"
        return LimitExceeded(f"The answer would have more than {limit}. Ask for fewer rows or fields.")

    def _complete(self, step: Step, shape: Shape, vector: Sequence[Any]) -> Sequence[Any]:
        """Complete a vector that is not empty. Neither it nor the lists in it are changed."""
        kind = shape.kind
        if kind is LEAF:
            try:
                serialised = shape.serialise(vector)
            except Exception:
                serialised = None
            if serialised is None:
                return self._with_gaps(step, shape, vector)
            self.bytes_left -= serialised[1]
            if self.bytes_left < self.measures_below or self.bytes_left < 0:
                self._spend_on_escapes(*serialised)
            return serialised[0]
        if kind is LIST:
            if _LISTS.issuperset(map(type, vector)):
                return self._lists(step, shape, vector)
        elif kind is OBJECT and _present.issuperset(map(type, vector)):
            return self._objects(step, shape.type, vector)
        return self._with_gaps(step, shape, vector)

    def _with_gaps(self, step: Step, shape: Shape, vector: Sequence[Any]) -> Sequence[Any]:
        """Set nulls and failures aside, and complete the rest as one vector."""
        kinds = set(map(type, vector))
        if kinds == {NoneType} and not shape.required:
            return vector
        for kind in kinds - _present:
            if kind is not NoneType and not issubclass(kind, Exception):
                _present.add(kind)
        positions = [position for position, value in enumerate(vector) if type(value) in _present]
        results = list(vector)
        if positions:
            completed = self._irregular(step, shape, [vector[position] for position in positions])
            for position, value in zip(positions, completed, strict=True):
                results[position] = value
        failures = [
            value for value in results if isinstance(value, Exception) or (value is None and shape.required)
        ]
        for failure in failures:
            if isinstance(failure, LimitExceeded):
                raise failure
        if failures:
            self.failed.add(step)
            self._spend(_ERROR_BYTES * len(failures))
        return results

    def _irregular(self, step: Step, shape: Shape, vector: list[Any]) -> Sequence[Any]:
        if shape.kind is OBJECT:
            return self._objects(step, shape.type, vector)
        if shape.kind is LIST:
            return self._complete(step, shape, [_as_list(step, value) for value in vector])
        if shape.kind is LEAF:
            results = [leaves.serialise_one(shape.type, value) for value in vector]
            self._spend(sum(map(leaves.size, results)))
            return results
        return self._abstract(step, shape, vector)

    def _spend(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise self.exceeded()

    def _spend_on_escapes(self, values: Sequence[Any], counted: int) -> None:
        """Corrects the count for serialised values, a few at a time, so that it stops as soon as they are too many."""
        self._spend(0)
        step = 1 + len(values) * _BYTES_MEASURED_AT_ONCE // (1 + counted)
        for start in range(0, len(values) if counted else 0, step):
            self._spend(leaves.size_of_escapes(values[start : start + step]))

    def _lists(self, step: Step, shape: Shape, vector: Sequence[Any]) -> list[list[Any]]:
        lengths = [*map(len, vector)]
        total = sum(lengths)
        if not total:
            return [[] for _ in vector]
        self._spend(3 * total)
        if len(vector) == 1:
            return [list(self._complete(step, shape.item, vector[0]))]
        items = iter(self._complete(step, shape.item, [*chain.from_iterable(vector)]))
        return [[*islice(items, length)] for length in lengths]

    def _abstract(self, step: Step, shape: Shape, vector: list[Any]) -> list[Any]:
        by_type: dict[str | None, list[int]] = {}
        for position, value in enumerate(vector):
            by_type.setdefault(value.type_name if type(value) is Typed else None, []).append(position)
        schema = self.plan.schema
        results = list(vector)
        for name, positions in by_type.items():
            kind = schema.get_type(name) if name else None
            if isinstance(kind, GraphQLObjectType) and schema.is_sub_type(shape.type, kind):
                objects = self._objects(step, kind, [vector[position].row for position in positions])
                if kind.name in step.selections:
                    self.concrete.update(zip(map(id, objects), repeat(step.selections[kind.name])))
            else:
                error = TypeError(f"A value of {shape.type.name} must be Typed with one of its object types.")
                objects = [error] * len(positions)
            for position, value in zip(positions, objects, strict=True):
                results[position] = value
        return results

    def _objects(self, step: Step, kind: GraphQLObjectType, rows: Parents) -> list[Any]:
        count = len(rows)
        try:
            selection = step.selections.get(kind.name) or self.plan.below(step, kind)
        except GraphQLError as error:
            self.failed.add(step)
            return [error] * count
        size = count * selection.size
        self.objects_left -= count
        self.bytes_left -= size
        if self.objects_left < 0 or self.bytes_left < 0:
            raise self.exceeded()
        deferred = 0
        for size_of in selection.deferred_sizes:
            deferred += sum(filter(None, map(size_of, rows)))
        if selection.plain and not deferred and _is_small(selection, count):
            columns = selection.blank_columns.copy()
            for position, child in selection.plain:
                columns[position] = self._complete(child, child.shape, child.resolve(rows, None))
            objects = [*map(selection.make, *columns, strict=False)]
            for child in selection.resolved:
                self.jobs.append((child, rows, objects))
            return objects
        objects = [*starmap(selection.make, repeat(tuple(selection.template.values()), count))]
        if deferred:
            # Their sizes are known, so an answer that they would make too large is refused before they are read.
            self.deferred_bytes += deferred
            if self.deferred_bytes > self.limits.answer_bytes:
                raise self.exceeded()
            self._in_parts([selection.refetch], rows, objects)
        else:
            self.fill(selection, rows, objects)
        return objects

    def fill(self, selection: Selection, rows: Parents, objects: Objects) -> None:
        if not _is_small(selection, len(rows)):
            self._in_parts(selection.steps, rows, objects)
            return
        for _, child in selection.plain:
            self.store(child, child.resolve(rows, None), objects)
        for child in selection.resolved:
            self.jobs.append((child, rows, objects))

    def _in_parts(self, steps: list[Step], rows: Parents, objects: Objects) -> None:
        for start in range(0, len(rows), MOST_PARENTS):
            part = rows[start : start + MOST_PARENTS], objects[start : start + MOST_PARENTS]
            self.jobs.extend((step, *part) for step in steps)


def _is_small(selection: Selection, count: int) -> bool:
    return count <= MOST_PARENTS and count * selection.size <= _MOST_BYTES_AT_ONCE


def _as_list(step: Step, value: Any) -> list[Any] | Exception:
    if not is_iterable(value):
        field = f"{step.parent.name}.{step.nodes[0].name.value}"
        return GraphQLError(f"Expected Iterable, but did not find one for field '{field}'.")
    try:
        return list(value)
    except Exception as error:
        return error
