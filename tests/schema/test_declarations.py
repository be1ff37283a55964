"""The obvious ways to extend the schema work, or fail at once with their reason."""

import subprocess
import sys
from datetime import datetime

import pytest
import strawberry
from strawberry.extensions import FieldExtension
from strawberry.permission import BasePermission

from runroster.db.ownership import runs
from runroster.executor import Engine, Limits, Value, build_schema, root_field
from runroster.resolvers import fields, relations
from runroster.resolvers.context import Context, Services
from runroster.resolvers.json import decode, encode
from runroster.resolvers.mutations import ADMIN
from runroster.schema.declarations import field, mutation, resolved
from runroster.schema.inputs import TurnInput
from runroster.schema.payloads import RunPayload
from runroster.schema.scalars import SCALARS
from support import histories
from support import local as local_api


@strawberry.type
class Ending:
    run_id: str = field("Its id.")
    completed_at: datetime | None = field("A column.")
    has_ended: bool = resolved(relations.computed(lambda run: run["completed_at"] is not None), "Undeclared.")


@strawberry.type
class EndingQuery:
    @root_field()
    @staticmethod
    def run(context: Context) -> Value[Ending]:
        return fields.by_id(runs.BY_ID, context, "r", "runId")


async def test_a_new_field_gets_the_column_that_it_reads_when_asked_for_alone(local):
    await histories.conversation(local)
    await histories.ended_run(local, "r")
    engine = Engine(build_schema(query=EndingQuery, scalar_map=SCALARS), Limits())
    async with Services.open(local.database) as services:
        for name in ("hasEnded", "completedAt"):
            bound = engine.prepare(f"{{ run {{ {name} }} }}").bind()
            result = await bound.execute(local_api.context(services))
            assert result.errors is None
            assert decode(encode(result.data).decode())["run"][name]


async def test_a_run_may_gain_a_column_that_a_session_has_too(local, sql, database_url):
    await histories.conversation(local, title="The Session's")
    await histories.live_run(local, "r")
    await sql.execute("ALTER TABLE agent_org_runs ADD title text DEFAULT 'The Run''s'")
    program = """
from sqlalchemy import Column
from runroster.db import tables
tables.runs.append_column(Column("title", tables.DeferredText))
from runroster.cli import client
query = '{ session(sessionId: "c") { title ownerRun { runId } } }'
print(client.run(lambda api: api.execute(query)))"""
    environment = {"RUNROSTER_DATABASE_URL": database_url}
    output = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment, text=True)
    assert output == str({"session": {"title": "The Session's", "ownerRun": {"runId": "r"}}}) + "\n"


class Nobody(BasePermission):
    def has_permission(self, source, info):
        return False


class Blank(FieldExtension):
    def resolve(self, next_, source, info):
        return ""


@pytest.mark.parametrize(
    "guard", [{"permission_classes": [Nobody]}, {"extensions": [Blank()]}], ids=["permission", "extension"]
)
def test_a_guard_that_would_not_run_is_refused_when_the_schema_is_built(guard):
    @strawberry.type
    class Query:
        secret: str = strawberry.field(**guard)

    with pytest.raises(
        TypeError, match=r"secret has permission classes or extensions.*put the check in its resolver"
    ):
        build_schema(query=Query)


def test_a_mutation_whose_rule_does_not_take_its_input_is_refused_when_it_is_declared():
    async def rule(write, session_id, turn):
        pass

    with pytest.raises(TypeError, match="turn"):
        mutation(rule, ADMIN, TurnInput, RunPayload, "", "")
