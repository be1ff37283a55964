"""The sweep refuses to run while there is an operation, a field, a filter or a command that it does not time."""

from collections import defaultdict
from collections.abc import Iterator

import click
from graphql import FieldNode, TypeInfo, TypeInfoVisitor, Visitor, parse, visit

from runroster.cli.main import main as runroster
from runroster.schema.root import schema

from . import commands, feeds, mutations, queries
from .timing import require

_SCHEMA = schema._schema
_PAGING = {"first", "after", "last", "before"}


def _offered() -> Iterator[str]:
    nodes = _SCHEMA.get_possible_types(_SCHEMA.type_map["Node"])
    for type_ in (_SCHEMA.query_type, *nodes):
        for name, field in type_.fields.items():
            yield f"{type_.name}.{name}"
            yield from (f"{type_.name}.{name}({argument}:)" for argument in field.args.keys() - _PAGING)
    yield from (*_SCHEMA.mutation_type.fields, *_SCHEMA.subscription_type.fields)
    for name, command in runroster.commands.items():
        inner = command.commands if isinstance(command, click.Group) else [""]
        yield from (f"runroster {name} {word}".strip() for word in inner if name not in commands.UNTIMED)


def _timed() -> set[str]:
    timed = {row.name.split()[0] for row in (*mutations.ROWS, *feeds.ROWS)}
    timed |= {f"runroster {row.name.partition(' (')[0]}" for row in commands.ROWS}
    types = TypeInfo(_SCHEMA)

    class Fields(Visitor):
        def enter_field(self, node: FieldNode, *_: object) -> None:
            field = f"{types.get_parent_type()}.{node.name.value}"
            timed.update([field], (f"{field}({argument.name.value}:)" for argument in node.arguments or ()))

    for row in queries.ROWS:
        visit(parse(row.document(defaultdict(int))), TypeInfoVisitor(types, Fields()))
    return timed


def check() -> None:
    missing = sorted(set(_offered()) - _timed())
    require(not missing, f"The sweep does not time {', '.join(missing)}.")
