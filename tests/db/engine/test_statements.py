"""Every statement is valid SQL for the migrated schema, whether or not another test reaches it."""

import importlib
import itertools
import pkgutil

from runroster import db
from runroster.db import records, tables
from runroster.db.engine import listings, lookups, writes
from runroster.db.engine.listings import Listing, Shape
from runroster.db.engine.lookups import Lookup
from runroster.db.engine.statements import Statement


def declared():
    for module in pkgutil.walk_packages(db.__path__, "runroster.db."):
        for name, value in vars(importlib.import_module(module.name)).items():
            for item in value if isinstance(value, list) else [value]:
                yield f"{module.name}.{name}", item


def statements():
    for name, value in declared():
        if isinstance(value, Statement):
            yield name, value
            yield f"{name} with Events", writes._with_log(value)
        elif isinstance(value, Lookup):
            yield name, value.statement
        elif isinstance(value, Listing):
            filters = tuple(column.name for column in (*value.filters, value.any_of) if column is not None)
            for flags in itertools.product([False, True], repeat=3):
                for applied in {(), filters}:
                    yield f"{name} {flags} {applied}", listings.page(value, Shape(*flags, applied)).statement
    for table in tables.schema.tables.values():
        for column in filter(records.is_long, table.c):
            yield str(column), lookups.long_value(column).statement


async def test_every_statement_prepares(sql):
    failures = []
    found = dict(statements())
    for name, statement in found.items():
        try:
            await sql.prepare(statement.compiled[0])
        except Exception as error:
            failures.append(f"{name}: {error}")
    assert len(found) > 300
    assert not failures, "\n".join(failures)
