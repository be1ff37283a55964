"""Running a plan in waves: start the resolvers that are ready, await them together, repeat."""

import asyncio
from collections.abc import Awaitable
from types import CoroutineType
from typing import Any

from graphql import ExecutionResult, GraphQLError, GraphQLResolveInfo, OperationType, default_field_resolver
from graphql.pyutils import Path, is_awaitable

from . import failures, vectors
from .arguments import Arguments
from .completions import MOST_PARENTS, Completion, Objects
from .errors import LimitExceeded
from .fields import Parents
from .limits import Limits
from .meters import Meter
from .plans import Plan, Selection, Step
from .variables import Variables

# What a wave fetches is counted only when it arrives, so its size bounds the overshoot of a limit.
_MOST_CALLS = 64
_BYTES_BETWEEN_PAUSES = 8_000
# Objects take at most about so many times the memory of their JSON.
_MEMORY_PER_BYTE = 5
_MUTATION = OperationType.MUTATION

_Wave = list[tuple[Step, Objects, Awaitable[Any]]]


class Execution(Completion):
    __slots__ = (
        "_coerced",
        "_context",
        "_long_text_bytes",
        "_meter",
        "_narrow",
        "_noted",
        "_ordinary_calls",
        "_pause_at",
        "_root",
        "_variables",
    )

    def __init__(
        self, plan: Plan, variables: Variables, limits: Limits, context: Any, root: Any, meter: Meter
    ) -> None:
        Completion.__init__(self, plan, limits)
        self._variables = variables
        self._context = context
        self._narrow = getattr(context, "for_field", None)
        self._root = root
        self._meter = meter
        self._ordinary_calls = self._long_text_bytes = 0
        # What `bytes_left` was when the meter was last told, and what it is when the meter is told next.
        self._noted = self.bytes_left
        self._pause_at = self.bytes_left - _BYTES_BETWEEN_PAUSES
        self._coerced: dict[Arguments, dict[str, Any] | GraphQLError] = {}

    async def run(self) -> ExecutionResult:
        try:
            selection = self.plan.root()
        except GraphQLError as error:
            return ExecutionResult(None, [error])
        data = selection.template.copy()
        self.bytes_left -= selection.size
        if self.plan.operation.operation is _MUTATION:
            return await self._run_in_order(selection, data)
        parents, objects = [self._root], [data]
        for step in selection.steps:
            self.jobs.append((step, parents, objects))
        try:
            await self._drain()
        except LimitExceeded as error:
            return ExecutionResult(None, [error.with_traceback(None)])
        return self._settled(selection, data) if self.failed else ExecutionResult(data)

    async def run_for_each(self, events: Parents) -> list[ExecutionResult]:
        """Answers a subscription's events as one vector. Raises LimitExceeded if together they are over a limit."""
        selection = self.plan.root()
        objects = [selection.template.copy() for _ in events]
        self.jobs.extend((step, events, objects) for step in selection.steps)
        await self._drain()
        return [self._settled(selection, data) if self.failed else ExecutionResult(data) for data in objects]

    def _settled(self, selection: Selection, data: dict[str, Any]) -> ExecutionResult:
        failed = failures.Failures(self.failed, self.concrete, [])
        survives = all(failed.settle(step, data) for step in selection.steps)
        return ExecutionResult(data if survives else None, failed.errors or None)

    async def _run_in_order(self, selection: Selection, data: dict[str, Any]) -> ExecutionResult:
        errors: list[GraphQLError] = []
        for step in selection.steps:
            self.jobs.append((step, [self._root], [data]))
            try:
                await self._drain()
            except LimitExceeded as error:
                # The earlier mutations have happened, so the caller must get their results.
                data[step.key] = None
                error.path = [step.key]
                kept = None if step is selection.steps[0] else data
                return ExecutionResult(kept, [*errors, error.with_traceback(None)])
            if self.failed and not failures.Failures(self.failed, self.concrete, errors).settle(step, data):
                return ExecutionResult(None, errors)
            self.failed.clear()
        return ExecutionResult(data, errors or None)

    async def _drain(self) -> None:
        jobs, meter = self.jobs, self._meter
        wave: _Wave = []
        try:
            while jobs:
                room = MOST_PARENTS
                while jobs and len(jobs[0][1]) <= room and len(wave) < _MOST_CALLS:
                    step, parents, objects = jobs.popleft()
                    result = self._call(step, parents)
                    if type(result) is not list and hasattr(result, "__await__"):
                        wave.append((step, objects, result))
                        room -= len(parents)
                        continue
                    self._accept(step, result, objects)
                    if self.bytes_left < self._pause_at:
                        await self._pause()
                if len(wave) > 1:
                    _start(wave)
                while wave:
                    step, objects, awaitable = wave.pop()
                    try:
                        result = await awaitable
                    except Exception as error:
                        result = error
                    # Many executions' rows may have arrived together.
                    if meter.held and meter.must_pause():
                        await meter.pause()
                    self._accept(step, result, objects)
                    if self.bytes_left < self._pause_at:
                        await self._pause()
        except BaseException:
            jobs.clear()
            await _abandon(wave)
            raise
        finally:
            # An error's traceback refers to this frame, which must not refer back.
            result = awaitable = None

    async def _pause(self) -> None:
        """Lets other requests run, if it is their turn."""
        built, self._noted = self._noted - self.bytes_left, self.bytes_left
        # A long text's JSON takes no more than itself, and its row has been counted.
        self._meter.note(built + (_MEMORY_PER_BYTE - 1) * max(0, built - self._long_text_bytes))
        self._long_text_bytes = 0
        if self._meter.must_pause():
            await self._meter.pause()
        self._pause_at = self.bytes_left - _BYTES_BETWEEN_PAUSES

    def _call(self, step: Step, parents: Parents) -> Any:
        """What the step's resolver returns or raises."""
        try:
            if step.arguments is None:
                arguments = {}
            elif (arguments := step.arguments.fill_in(self._variables)) is None:
                arguments = self._coerce(step.arguments)
            context = self._narrow(step.below, step.is_root) if self._narrow else self._context
            if step.is_root:
                return step.resolve(context, **arguments)
            if step.resolve is not None:
                return step.resolve(parents, context, **arguments)
            return self._call_ordinary(step, parents, arguments)
        except Exception as error:
            return error

    def _call_ordinary(self, step: Step, parents: Parents, arguments: dict[str, Any]) -> Any:
        # A call for each value costs about what an object does elsewhere, so it has the same limit.
        self._ordinary_calls += len(parents)
        if self._ordinary_calls > self.limits.objects:
            most = self.limits.objects
            raise LimitExceeded(f"The answer would have more than {most:,} values of introspection.")
        resolve = step.field.resolve or default_field_resolver
        return vectors.one_by_one(resolve, parents, self._info(step), arguments)

    def _accept(self, step: Step, result: Any, objects: Objects) -> None:
        if step.refills is not None and not isinstance(result, Exception):
            before = self.bytes_left
            self.fill(step.refills, result, objects)
            self._long_text_bytes += before - self.bytes_left
            return
        if step.refills is not None:
            for child in step.refills.steps:
                self.store(child, [result] * len(objects), objects)
            return
        if step.is_root or isinstance(result, Exception):
            result = [result] * len(objects)
        elif type(result) is not list or len(result) != len(objects):
            try:
                result = vectors.checked(list(result), len(objects))
            except Exception as error:
                result = [error] * len(objects)
        self.store(step, result, objects)
        # Keys were charged in advance, so a job that adds no bytes must still count as work.
        self._pause_at += 8 * len(objects) + 64

    def _coerce(self, arguments: Arguments) -> dict[str, Any]:
        """Coerce or refuse them once, however many places their fragment is spread in."""
        if arguments not in self._coerced:
            try:
                self._coerced[arguments] = arguments.coerce(self._variables)
            except GraphQLError as error:
                self._coerced[arguments] = error
        values = self._coerced[arguments]
        if isinstance(values, GraphQLError):
            raise values.with_traceback(None)
        return values

    def _info(self, step: Step) -> GraphQLResolveInfo:
        """For ordinary resolvers. One serves a whole vector, so its path holds only the key."""
        plan = self.plan
        unsupported: Any = None
        return GraphQLResolveInfo(
            step.nodes[0].name.value,
            step.nodes,
            step.field.type,
            step.parent,
            Path(None, step.key, step.parent.name),
            plan.schema,
            plan.fragments,
            self._root,
            plan.operation,
            self._variables.with_sources(),
            self._context,
            is_awaitable,
            abort_signal=None,
            async_helpers=unsupported,
        )


def _start(wave: _Wave) -> None:
    """Set a wave running, and order it for `pop`. Its first member is awaited in the caller's task."""
    for index in range(1, len(wave)):
        step, objects, awaitable = wave[index]
        wave[index] = step, objects, asyncio.ensure_future(awaitable)
    wave.reverse()


async def _abandon(wave: _Wave) -> None:
    """Stop what is left of a wave and wait for it, so that no work outlives its request."""
    futures = []
    for _, _, awaitable in wave:
        if isinstance(awaitable, CoroutineType):
            awaitable.close()
        elif asyncio.isfuture(awaitable):
            awaitable.cancel()
            futures.append(awaitable)
    if futures:
        await asyncio.gather(*futures, return_exceptions=True)
