"""Statements that are written for one call and run for many. Each argument travels as an array."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import eq
from types import NoneType
from typing import Any

from sqlalchemy import BinaryExpression, FromClause, Table, Text, func, literal_column, select, type_coerce
from sqlalchemy.dialects.postgresql import ARRAY, Insert, insert
from sqlalchemy.sql.visitors import replacement_traverse

from ..plans import is_only
from ..tables import Expression, Texts
from .statements import Query, Statement

# PostgreSQL has no arrays of uneven arrays, so a list of ids travels as one text. Ids hold no control characters.
SEPARATOR = "\n"


class Vectorised[**P, R](Statement[P, R]):
    """Its body gets the columns of a table that has a row for each call."""

    @cached_property
    def _lists(self) -> list[int]:
        return [index for index, kind in enumerate(self.types.values()) if isinstance(kind, ARRAY)]

    def encode(self, calls: Sequence[tuple[Any, ...]]) -> Sequence[Any]:
        arrays: list[Sequence[Any]] = [*zip(*calls, strict=True)]
        for index in self._lists:
            arrays[index] = [None if ids is None else SEPARATOR.join(ids) for ids in arrays[index]]
        return arrays

    def _calls(self, *, detached: bool = False) -> tuple[FromClause, list[Expression]]:
        """That table, whose column `n` counts from 1, and the arguments for the body.

        A detached argument brings no table into the FROM of a subquery that uses it. SQLAlchemy would otherwise add
        the table of calls again where it cannot correlate, and the subquery would see every call's values.
        """
        kinds = {name: Text() if isinstance(kind, ARRAY) else kind for name, kind in self.types.items()}
        arrays = func.unnest(*(self._parameter(name, ARRAY(kind)) for name, kind in kinds.items()))
        calls = arrays.table_valued(*kinds, with_ordinality="n").render_derived("given")
        arguments: list[Expression] = [
            literal_column(f"given.{name}", kind) if detached else calls.c[name]
            for name, kind in kinds.items()
        ]
        for index in self._lists:
            arguments[index] = func.string_to_array(arguments[index], SEPARATOR, type_=Texts)
        return calls, arguments


class Change[**P](Vectorised[P, None]):
    """An INSERT, UPDATE or DELETE that returns nothing, for `Write.apply`."""

    def query(self) -> Query:
        calls, arguments = self._calls()
        query = self.build(*arguments)
        if isinstance(query, Insert):
            return query
        first_of_key = next(iter(query.table.primary_key))

        def as_probe(element: Any, **kw: Any) -> Any:
            """Joined by `=`, a table that seems small would be read whole, along its primary key."""
            is_equality = isinstance(element, BinaryExpression) and element.operator is eq
            return (
                is_only(first_of_key, element.right) if is_equality and element.left is first_of_key else None
            )

        return replacement_traverse(query, {"stop_on": [calls]}, as_probe)

    @cached_property
    def only_adds(self) -> bool:
        """Whether its calls can never touch the same row, and so may always share a statement."""
        return self.compiled.text.startswith("INSERT") and "DO UPDATE" not in self.compiled.text


def change[**P](build: Callable[P, Query]) -> Change[P]:
    return Change(build, NoneType)


def insert_rows(table: Table, values: Mapping[str, object]) -> Insert:
    """An INSERT of one row for each call. A value that is no SQL expression is a constant."""
    labelled = (type_coerce(value, table.c[name].type).label(name) for name, value in values.items())
    return insert(table).from_select(list(values), select(*labelled))
