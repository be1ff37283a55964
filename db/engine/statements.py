"""SQL as typed functions.

    @statement(RunRow)
    def _read(run_id: str) -> Query:
        return select(*records.RUN).where(runs.c.run_id == run_id)

    run = await write.one(_read("run-1"))

The body runs only once, to build the SQL that asyncpg prepares. It gets a SQL parameter in place of each
argument, so it must not branch on one. The annotations give the parameters their SQL types.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cached_property
from inspect import signature
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from sqlalchemy import (
    BindParameter,
    Boolean,
    ColumnElement,
    Delete,
    Insert,
    Integer,
    LargeBinary,
    Text,
    Update,
    any_,
    bindparam,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.dialects.postgresql.asyncpg import PGCompiler_asyncpg, dialect
from sqlalchemy.types import TypeEngine

from ..tables import Expression, SelectQuery, Timestamp
from ..times import Time

type Query = SelectQuery | Insert | Update | Delete
# A statement's text parameter, or a column that holds text.
type TextValue = str | Expression

_DIALECT = dialect()
_SQL_TYPES = {Time: Timestamp, int: Integer(), bool: Boolean(), bytes: LargeBinary()}


def sql(parameter: object) -> Expression:
    """A parameter as the SQL expression that it is, for methods such as `is_`."""
    assert isinstance(parameter, ColumnElement), "Only a statement's body has SQL parameters."
    return parameter


def among(column: Expression, values: Sequence[str] | None) -> Expression:
    return column == any_(sql(values))


def sql_type(annotation: Any) -> TypeEngine[Any]:
    if isinstance(annotation, UnionType):
        (annotation,) = set(get_args(annotation)) - {NoneType}
    if get_origin(annotation) in (list, Sequence):
        return ARRAY(sql_type(get_args(annotation)[0]))
    return _SQL_TYPES.get(annotation, Text())


class _Compiler(PGCompiler_asyncpg):
    """Numbers the parameters and inlines the constants, which a generic plan needs to use a partial index."""

    def __init__(self, query: Query, names: Iterable[str]) -> None:
        self._numbers = {f"p_{name}": number for number, name in enumerate(names, 1)}
        super().__init__(_DIALECT, query)

    def visit_bindparam(self, bindparam: BindParameter[Any], *args: Any, **options: Any) -> str:
        if bindparam.required:
            return f"${self._numbers[bindparam.key]}::{bindparam.type.compile(_DIALECT)}"
        constant = self.render_literal_bindparam(bindparam, **options)
        return f"({constant})" if bindparam.expanding else constant

    def render_literal_value(self, value: Any, type_: Any) -> str:
        return super().render_literal_value(value, Text() if isinstance(value, StrEnum) else type_)


class Compiled(NamedTuple):
    text: str
    columns: list[str]
    # The names of all the tables in it, and of those that it writes to.
    tables: frozenset[str]
    written: frozenset[str]


class Call[R](NamedTuple):
    """A statement with its arguments."""

    statement: Statement[..., R]
    arguments: tuple[Any, ...]

    def bound(self) -> tuple[Any, ...]:
        """The SQL and its arguments, as asyncpg takes them."""
        return self.statement.compiled.text, *self.statement.encode([self.arguments])


class Statement[**P, R]:
    def __init__(self, build: Callable[P, Any], row: type[R], types: dict[str, Any] | None = None) -> None:
        self.build: Callable[..., Any] = build
        self.row = row
        parameters = signature(build).parameters
        self.types = types or {name: sql_type(given.annotation) for name, given in parameters.items()}
        self._names = list(self.types)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        return Call(self, (*args, *map(kwargs.__getitem__, self._names[len(args) :])) if kwargs else args)

    def encode(self, calls: Sequence[tuple[Any, ...]]) -> Sequence[Any]:
        """The values of the SQL parameters for the arguments of these calls, of which a Statement takes one."""
        return calls[0]

    def query(self) -> Query:
        return self.build(*(self._parameter(name, kind) for name, kind in self.types.items()))

    @staticmethod
    def _parameter(name: str, kind: Any) -> BindParameter[Any]:
        # SQLAlchemy keeps a column's own name for the values of an INSERT or UPDATE.
        return bindparam(f"p_{name}", type_=kind, required=True)

    @cached_property
    def compiled(self) -> Compiled:
        query = self.query()
        text, columns = _Compiler(query, self.types).string, list(map(str, query.exported_columns.keys()))
        if missing := set(getattr(self.row, "__required_keys__", ())).difference(columns):
            raise TypeError(f"{self.build.__qualname__} lacks {sorted(missing)} of {self.row.__name__}.")
        written = re.findall(r"(?:INSERT INTO|UPDATE|DELETE FROM) (agent_org_\w+)", text)
        return Compiled(text, columns, frozenset(re.findall(r"agent_org_\w+", text)), frozenset(written))


def statement[**P, T](row: type[T] = NoneType) -> Callable[[Callable[P, Query]], Statement[P, T]]:
    """`row` is a TypedDict, or a tuple type for rows that are only unpacked."""
    return lambda build: Statement(build, row)
