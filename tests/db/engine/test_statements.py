"""Every statement is valid SQL for the migrated schema, whether or not another test reaches it."""

import itertools

import pytest
from sqlalchemy import select

from runroster.db import tables
from runroster.db.control import due
from runroster.db.engine import lookups, pending, scopes, writes
from runroster.db.engine.lookups import Lookup
from runroster.db.engine.statements import Statement, statement
from runroster.db.rows import RunRow
from support.statements import declared


def statements():
    for name, value in declared():
        if isinstance(value, Statement):
            text = value.compiled.text
            yield name, text
            if type(value) is Lookup and value.home:
                yield f"{name} in a scope", scopes.scoped(value).compiled.text
            yield f"{name} with Events", pending._combined((writes._append_event,), text, len(value.types))
    for parts in itertools.product(["t", None], ["c", None], ["r", None], [("a",), None]):
        interest = due.Interest(*parts, roots=True)
        for call in (interest.oldest(1), interest.lock_oldest(1, ())):
            yield f"{interest} {call.statement.row}", call.statement.compiled.text
    for table in tables.schema.tables.values():
        if table.primary_key:
            yield table.name, lookups.undeferred(table).compiled.text


async def test_every_statement_prepares(sql):
    failures = []
    found = dict(statements())
    for name, text in found.items():
        if text.count(" AS given(") > 1 and "with Events" not in name:
            failures.append(f"{name}: a subquery sees the arguments of all calls")
        try:
            await sql.prepare(text)
        except Exception as error:
            failures.append(f"{name}: {error}")
    assert len(found) > 300
    assert not failures, "\n".join(failures)


def test_a_statement_that_lacks_a_column_of_its_row_type_says_so():
    @statement(RunRow)
    def partial():
        return select(*tables.runs.c["run_id", "conversation_id", "paused_by", "approval_policy"])

    with pytest.raises(TypeError, match=r"lacks \['status'\] of RunRow"):
        partial().bound()
