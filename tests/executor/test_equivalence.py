"""The planned executor against graphql-core's, on generated documents."""

import json
import random
from inspect import isawaitable

import graphql
import pytest

from runroster.executor import Engine, Limits, RequestError, layouts
from support import documents
from support.toy_schema import Context, in_dicts, schema

VALUES = {"number": range(9), "Json": [1, "a", {"b": [2, None]}]}
CORE = schema._schema


@pytest.fixture(autouse=True)
def few_classes(monkeypatch):
    """So that each test has objects of both layouts."""
    monkeypatch.setattr(layouts, "_structs", {})
    monkeypatch.setattr(layouts, "MOST_CLASSES", 300)
    monkeypatch.setattr(layouts, "MOST_KEYS", 4)


def generated(kind, seeds):
    """Each document with its variables, and again with other switches, for the same cached operation."""
    for seed in seeds:
        document = documents.generate(CORE, seed, kind, values=VALUES)
        chance = random.Random(seed)
        yield document.text, document.variables
        if document.switches:
            flipped = {name: chance.random() < 0.5 for name in document.switches}
            yield document.text, document.variables | flipped


async def stock(text, variables, context):
    result = graphql.execute(CORE, graphql.parse(text), context_value=context, variable_values=variables)
    return await result if isawaitable(result) else result


def described(result):
    return [
        (error.path, error.message, error.locations[0], error.extensions) for error in result.errors or ()
    ]


def nulled(result):
    """The positions that errors made null. Which error under one gets reported depends on timing."""
    positions = set()
    for error in result.errors or ():
        value, path = result.data, []
        while value is not None:
            path.append(error.path[len(path)])
            value = value[path[-1]]
        positions.add(tuple(path))
    return positions


@pytest.mark.parametrize(("kind", "seeds"), [("query", range(250)), ("mutation", range(100))])
async def test_data_key_order_errors_and_effects_equal_the_stock_executors(kind, seeds):
    engine = Engine(schema, Limits())
    outcomes = set()
    for text, variables in generated(kind, seeds):
        bound = engine.prepare(text).bind(variables)
        expected_context = Context(waits=False)
        expected = await stock(text, variables, expected_context)
        for context in (Context(waits=False), Context(waits=True)):
            actual = await in_dicts(bound.execute(context))
            assert json.dumps(actual.data) == json.dumps(expected.data), (text, variables)
            assert described(actual) == described(expected), (text, variables)
            assert context.effects == expected_context.effects, (text, variables)
        outcomes.add((expected.data is None, expected.errors is None))
    assert outcomes == {(False, True), (False, False), (True, False)}


# The stock executor drops coroutines that it has not started when a sibling fails.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_errors_null_the_same_positions_when_the_stock_executor_runs_concurrently():
    engine = Engine(schema, Limits())
    for text, variables in generated("query", range(1000, 1060)):
        actual = await in_dicts(engine.prepare(text).bind(variables).execute(Context()))
        expected = await stock(text, variables, Context())
        assert json.dumps(actual.data) == json.dumps(expected.data), (text, variables)
        assert nulled(actual) == nulled(expected), (text, variables)


async def test_each_event_of_a_subscription_is_answered_as_the_stock_executor_does():
    engine = Engine(schema, Limits())
    compared = 0
    for text, variables in generated("subscription", range(30)):
        context = Context(waits=False)
        stream = graphql.subscribe(CORE, graphql.parse(text), None, context, variables)
        if isinstance(stream, graphql.ExecutionResult):
            continue
        expected = [result async for result in stream]
        bound = engine.prepare(text).bind(variables)
        actual = [
            await in_dicts(bound.execute(context, event)) async for event in await bound.source(context)
        ]
        assert [json.dumps(result.data) for result in actual] == [json.dumps(r.data) for r in expected]
        assert [*map(described, actual)] == [*map(described, expected)]
        compared += len(expected)
    assert compared > 30


@pytest.mark.parametrize(
    "text",
    [
        graphql.get_introspection_query(specified_by_url=True, input_value_deprecation=True),
        "{ authors(first: 2) { books(first: 1200) { id pages editor { name motto } } } }",
        "query ($n: Int = 3) { echo(bookFilter: {extra: {inside: [$n]}}) }",
        "query ($s: Boolean = true) { author(number: 1) { name @skip(if: $s) id } }",
    ],
    ids=["introspection", "sliced vectors", "variable inside a custom scalar", "default switch"],
)
async def test_the_engine_strawberry_and_the_stock_executor_agree(text):
    expected = await stock(text, {}, Context(waits=False))
    planned = await in_dicts(Engine(schema, Limits()).prepare(text).bind({}).execute(Context()))
    through_strawberry = await schema.execute(text, context_value=Context())
    assert expected.data
    for actual in (planned, through_strawberry):
        assert json.dumps(actual.data) == json.dumps(expected.data)
        assert described(actual) == described(expected)


@pytest.mark.parametrize("newline", ["\n", "\r", "\r\n", "\n\r"])
def test_errors_have_graphql_cores_lines_and_vectors(newline):
    text = newline.join(["{ one", "two # é\u2028", "", "  three }", ""])
    with pytest.raises(RequestError) as refusal:
        Engine(schema, Limits()).prepare(text)
    expected = graphql.validate(CORE, graphql.parse(text))
    assert [error.formatted for error in refusal.value.errors] == [error.formatted for error in expected]
