"""SQLAlchemy Core expressions, compiled once to SQL that asyncpg prepares."""

from functools import cached_property
from typing import Any, TypeAlias

from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Delete,
    Insert,
    Select,
    Text,
    Update,
    any_,
    bindparam,
    func,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.dialects.postgresql.asyncpg import PGCompiler_asyncpg, dialect
from sqlalchemy.sql.selectable import TableValuedAlias

from ..tables import Time

# An asyncpg Record, or a dict of the same shape.
Row: TypeAlias = Any
Query: TypeAlias = Select[*tuple[Any, ...]] | Insert | Update | Delete
Expression: TypeAlias = ColumnElement[Any]

_DIALECT = dialect()


def param(name: str, type_: Any = Text) -> BindParameter[Any]:
    return bindparam(name, type_=type_, required=True)


def among(column: Expression, name: str) -> Expression:
    """Whether `column` is in the array parameter `name`."""
    return column == any_(param(name, ARRAY(Text)))


def unnested(alias: str, /, **types: Any) -> TableValuedAlias:
    """Array parameters named `alias_column`, side by side as a table. Its column `n` counts from 1."""
    arrays = (param(f"{alias}_{name}", ARRAY(type_)) for name, type_ in types.items())
    return func.unnest(*arrays).table_valued(*types, with_ordinality="n").render_derived(alias)


def arrays(alias: str, table: TableValuedAlias, rows: list[Any]) -> dict[str, list[Any]]:
    """The parameters that make `unnested` yield `rows`, which are dicts. A missing key is null."""
    return {f"{alias}_{name}": [row.get(name) for row in rows] for name in table.c.keys()[:-1]}


NOW = param("now", Time)
CONVERSATION_ID = param("conversation_id")
RUN_ID = param("run_id")
SESSION_ID = param("session_id")


class _Compiler(PGCompiler_asyncpg):
    """Numbers the parameters and inlines the constants, which a generic plan needs to use a partial index."""

    def __init__(self, query: Query) -> None:
        self.parameters: dict[str, int] = {}
        super().__init__(_DIALECT, query)

    def visit_bindparam(self, bindparam: BindParameter[Any], *args: Any, **options: Any) -> str:
        if not bindparam.required:
            constant = self.render_literal_bindparam(bindparam, **options)
            return f"({constant})" if bindparam.expanding else constant
        number = self.parameters.setdefault(bindparam.key, len(self.parameters) + 1)
        return f"${number}::{bindparam.type.compile(_DIALECT)}"


class Statement:
    def __init__(self, query: Query) -> None:
        self.query = query

    @cached_property
    def compiled(self) -> tuple[str, tuple[str, ...]]:
        """The SQL, and the names of its parameters in order."""
        compiler = _Compiler(self.query)
        return compiler.string, tuple(compiler.parameters)

    def without(self, columns: frozenset[str]) -> "Statement":
        """A SELECT less these columns, which PostgreSQL then does not compute. It is not compiled again."""
        names = self.query.exported_columns.keys()
        if columns.isdisjoint(names):
            return self
        sql, parameters = self.compiled
        kept = ", ".join(f"whole.{name}" for name in names if name not in columns)
        narrower = Statement(self.query)
        narrower.compiled = f"SELECT {kept} FROM ({sql}) AS whole", parameters
        return narrower

    def bind(self, values: dict[str, Any]) -> tuple[Any, ...]:
        """The SQL and its arguments, as asyncpg takes them."""
        sql, names = self.compiled
        return sql, *map(values.__getitem__, names)
