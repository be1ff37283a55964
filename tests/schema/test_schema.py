import itertools
from inspect import isawaitable
from pathlib import Path

import graphql
import pytest
from strawberry.utils.str_converters import to_snake_case

from runroster.db.ownership import runs
from runroster.executor import Engine, Limits
from runroster.migrations import runner
from runroster.resolvers import global_ids, inputs
from runroster.resolvers.context import Services
from runroster.resolvers.json import decode, encode
from runroster.schema.root import schema
from support import documents, histories
from support import local as local_api

CORE = schema._schema
OWN_TYPES = [
    named
    for named in CORE.type_map.values()
    if not graphql.is_introspection_type(named) and not graphql.is_specified_scalar_type(named)
]


def test_every_element_has_a_description():
    elements = {}
    for named in OWN_TYPES:
        elements[named.name] = named
        for name, member in (getattr(named, "fields", None) or getattr(named, "values", {})).items():
            elements[f"{named.name}.{name}"] = member
            elements |= {
                f"{named.name}.{name}({key})": arg for key, arg in getattr(member, "args", {}).items()
            }
    assert len(elements) > 500
    assert [name for name, element in elements.items() if not element.description] == []


def test_every_input_field_has_a_check():
    names = {name for named in OWN_TYPES if graphql.is_input_object_type(named) for name in named.fields}
    names |= {name for field in CORE.mutation_type.fields.values() for name in field.args} - {"input"}
    assert {to_snake_case(name): name for name in names} == {
        key: field for key, (field, _) in inputs._CHECKS.items()
    }


def test_the_committed_schema_is_the_served_one():
    committed = (Path(__file__).parents[2] / "docs/schema.graphql").read_text("utf-8")
    assert committed == schema.as_str() + "\n", "Run: runroster schema > docs/schema.graphql"


def failed(result):
    """The positions that errors made null. Which error under one gets reported depends on timing."""
    positions = set()
    for error in result.errors or ():
        assert error.extensions.get("code") or isinstance(
            error.original_error, graphql.GraphQLError | None
        ), error
        value, path = result.data, []
        while value is not None:
            path.append(error.path[len(path)])
            value = value[path[-1]]
        positions.add(tuple(path))
    return positions


async def compare(engine, document, ours, theirs):
    actual = await engine.prepare(document.text).bind(document.variables).execute(local_api.context(ours))
    expected = graphql.execute(
        CORE, graphql.parse(document.text), None, local_api.context(theirs), document.variables
    )
    expected = await expected if isawaitable(expected) else expected
    assert encode(actual.data) == encode(expected.data), document
    actual.data = decode(encode(actual.data).decode())
    assert failed(actual) == failed(expected), document
    return actual


# The stock executor drops coroutines that it has not started when a sibling fails.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_generated_queries_get_the_stock_executors_answers_on_real_data(local, sql):
    await histories.conversation(local, title="T" * 600, labels=["l"], metadata={"n": 10**30})
    await histories.busy_run(local, "r1", goal="G" * 600)
    await local.do("cancelRun", runId="r1")
    await histories.busy_run(local, "r2", continuedFromRunId="r1")
    await local.do("startTurn", runId="r2", sessionId="r2-w", turnId="open")
    await histories.conversation(local, "other")
    await histories.unmapped(sql, {"legacy": "r1-s"})
    await sql.execute(
        "INSERT INTO agent_org_anomalies (anomaly_id, kind, explanation) VALUES ('n', 'ROOT_MISSING', '')"
    )
    cursor = (await local.conversation("c", "runs { pageInfo { startCursor } }"))["runs"]["pageInfo"][
        "startCursor"
    ]
    sessions = ["c", "r1-w", "r2-w", "r2-s", "legacy", "unknown"]
    nodes = [
        "Conversation c",
        "Run r1",
        "Session r2-w",
        "Turn c r1-t",
        "Message r2 m",
        "Task r2 t",
        "Approval r2 a",
        "Anomaly n",
    ]
    values = {
        "id": [global_ids.encode(*node.split()) for node in nodes],
        "conversationId": ["c", "c", "other"],
        "runId": ["r1", "r2"],
        "selectedRunId": ["r1", "r2", "unknown"],
        "sessionId": sessions,
        "sessionIds": sessions,
        "first": [1, 2, 5],
        "last": [None, None, None, 2],
        **dict.fromkeys(("after", "before"), [""] * 9 + [cursor]),
        "label": ["l"],
        "taskId": ["t"],
        "messageId": ["m"],
        "approvalId": ["a"],
        "toMemberId": ["coordinator"],
    }
    engine, clean, refused, size = Engine(schema, Limits()), 0, 0, 0
    async with Services.open(local.database) as services:
        for seed in range(150):
            document = documents.generate(CORE, seed, depth=5, values=values)
            actual = await compare(engine, document, services, services)
            clean, refused = clean + (not actual.errors), refused + bool(actual.errors)
            size += len(encode(actual.data))
    assert clean > 50
    assert refused > 10
    assert size > 20_000


MUTATIONS = [
    "createConversation",
    "updateConversation",
    "createRun",
    "mapWorkerSessions",
    "mapSubagentSession",
    "startRun",
    "pauseRun",
    "resumeRun",
    "completeRun",
    "cancelRun",
    "queueTurn",
    "startTurn",
    "finishTurn",
    "deleteRun",
]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_generated_mutations_get_the_stock_executors_answers_on_a_twin_database(
    local, empty_database_url, monkeypatch
):
    exclude = [f"Mutation.{name}" for name in CORE.mutation_type.fields if name not in MUTATIONS]
    exclude += [
        f"{named.name}.{name}"
        for named in OWN_TYPES
        for name in getattr(named, "fields", ())
        if name.endswith("At")
    ]
    await runner.migrate(empty_database_url)
    engine = Engine(schema, Limits())
    async with (
        local_api.client(empty_database_url) as twin,
        Services.open(local.database) as ours,
        Services.open(twin.database) as theirs,
    ):
        for seed in range(60):
            monkeypatch.setattr(runs, "uuid4", itertools.repeat(f"generated{seed}").__next__)
            conversation_id, run_id, worker = f"c{seed}", f"r{seed}", f"w{seed}"
            for api in (local, twin):
                await histories.conversation(api, conversation_id)
                await histories.live_run(api, run_id, conversation_id, **{worker: "a"})
            values = {
                "conversationId": [conversation_id],
                "runId": [run_id],
                "sessionId": [conversation_id, worker, f"new{seed}"],
                "parentSessionId": [worker],
                "String": ["a", "é"],
                "JSON": [{"a": [1, None]}],
                **dict.fromkeys(("after", "before", "last"), (None,)),
            }
            document = documents.generate(CORE, seed, "mutation", values=values, exclude=exclude)
            await compare(engine, document, ours, theirs)
        logs = "{ conversations(first: 100) { nodes { title labels metadata events { nodes { kind details } } } } }"
        logged = await local.query(logs)
        assert logged == await twin.query(logs)
    assert sum(len(node["events"]["nodes"]) - 3 for node in logged["conversations"]["nodes"]) > 20
