"""Limits on documents, variables, answers and the cache."""

import cProfile
import gc
import json
import tracemalloc
from contextlib import suppress

import pytest

from runroster.executor import Engine, Limits, RequestError
from support import documents
from support.toy_schema import Context, in_dicts, schema

MIB = 1024 * 1024


def repeat(template, count):
    return " ".join(template.replace("#", str(n)).replace("+", str(n + 1)) for n in range(count))


def nested(depth):
    return "{ book " + "{ related " * (depth - 2) + "{ id }" + " }" * (depth - 1)


def chain(template, count):
    return "{ book { ...F0 } } " + repeat(template, count) + f" fragment F{count} on Book {{ id }}"


def refusal(text, variables=None, **limits):
    with pytest.raises(RequestError) as raised:
        Engine(schema, Limits(**limits)).prepare(text).bind(variables)
    return raised.value.errors


async def answer(text, context=None, **limits):
    return await in_dicts(Engine(schema, Limits(**limits)).prepare(text).bind().execute(context or Context()))


OVERSIZED = {
    "tokens": ("{ " + "__typename " * 10_000 + "}", "more than 10000 tokens"),
    "comments": ("#\n" * 20_000 + "{ __typename }", "more than 10000 tokens"),
    "depth": (nested(21), "more than 20 fields deep"),
    "depth through fragments": (chain("fragment F# on Node { related { ...F+ } }", 19), "20 fields deep"),
    "parser stack": (nested(3000), "nested too deeply"),
    "nested literal": ("{ echo(ids: " + "[" * 4000 + "]" * 4000 + ") }", "nested too deeply"),
    "fragment chain": (chain("fragment F# on Book { ...F+ }", 1000), "more than 100 deep"),
    "fragment doubling": (chain("fragment F# on Book { ...F+ ...F+ }", 60), "10,000 selections"),
    "aliased doubling": (
        chain("fragment F# on Node { a: related { ...F+ } b: related { ...F+ } }", 17),
        "10,000 selections",
    ),
    "same-name fields": ("{ " + "book { id } " * 2000 + "}", "too complex to validate"),
    "sibling fragments": (
        "{ book { " + repeat("...F#", 1000) + " } } " + repeat("fragment F# on Book { id }", 1000),
        "too complex to validate",
    ),
    "operations": (repeat("query Q# { __typename }", 51), "more than 50 operations"),
    "string": ('{ echo(ids: "' + "x" * 4 * MIB + '") }', "Send long values as variables"),
    "comment": ("{ __typename } #" + "x" * 4 * MIB, "longer than 524,288 characters"),
    "introspection": (
        "{ __schema { types { " + "fields { type { " * 3 + "name" + " }" * 9,
        "Maximum introspection depth",
    ),
    "mutations": ("mutation { " + repeat("m#: write(number: 1) { __typename }", 51) + " }", "50 mutations"),
}


@pytest.mark.parametrize(("text", "message"), OVERSIZED.values(), ids=OVERSIZED)
def test_an_oversized_document_is_refused_before_anything_runs(text, message):
    (error,) = refusal(text)
    assert error.extensions == {"code": "LIMIT_EXCEEDED"}
    assert message in error.message


@pytest.mark.parametrize(
    "text",
    [
        nested(20),
        chain("fragment F# on Node { related { ...F+ } }", 18),
        "mutation { " + repeat("m#: write(number: 1) { __typename }", 50) + " }",
        '{ echo(ids: "' + "x" * 200_000 + '") }',
    ],
    ids=["depth", "depth through fragments", "mutations", "long text"],
)
async def test_a_document_at_a_limit_runs(text):
    assert (await answer(text)).data


def test_a_fragment_cycle_is_invalid():
    (error,) = refusal(
        "{ book { ...A } } fragment A on Node { ...B } fragment B on Node { related { ...A } }"
    )
    assert error.message == "Cannot spread fragment 'A' within itself via 'B'."


@pytest.mark.parametrize(
    "value",
    [
        {"genres": ["PROSE"] * 50_000},
        {"pageRanges": [{"atLeast": 1}] * 30_000},
        dict.fromkeys(map(str, range(60_000))),
        {"genres": "X" * MIB},
        {"x" * MIB: 1},
    ],
    ids=["list", "objects", "keys", "enum value", "field name"],
)
def test_oversized_variables_are_refused(value):
    (error,) = refusal("query ($f: Filter) { echo(bookFilter: $f) }", {"f": value})
    assert error.extensions == {"code": "LIMIT_EXCEEDED"}


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("{ " + "x" * 400_000 + " }", None),
        ('{ book(number: "' + "x" * 400_000 + '") { id } }', None),
        ("{ " + repeat("unknown#", 5000) + " }", None),
        ("query ($n: Int!) { book(number: $n) { id } }", {"n": "x" * MIB}),
        ("query ($ids: [ID!]) { echo(ids: $ids) }", {"ids": [None] * 40_000}),
        ("{ book(" + "number: 1 " * 3000 + ") { id } }", None),
    ],
    ids=["name", "literal", "many errors", "variable", "many bad items", "many locations"],
)
def test_errors_stay_small(text, variables):
    assert len(json.dumps([error.formatted for error in refusal(text, variables)])) < 5_000


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("query ($v: Int = 1) { " + repeat("k#: author(number: $v) { id }", 50) + " }", None),
        ("query ($v: Boolean = true) { " + repeat("k#: book { id @skip(if: $v) }", 50) + " }", None),
        ("query ($v: [ID!]) { echo(ids: $v) }", [None] * 10),
    ],
    ids=["arguments", "switches", "variables"],
)
async def test_a_documents_lines_are_searched_once_for_all_its_errors(text, value):
    async def calls(lines):
        operation = Engine(schema, Limits()).prepare("\n" * lines + text)
        with cProfile.Profile() as profile, suppress(RequestError):
            await operation.bind({"v": value}).execute(Context(waits=False))
        return sum(entry.callcount for entry in profile.getstats())

    assert await calls(5000) - await calls(0) < 3 * 5000


async def test_an_argument_fails_once_however_often_its_fragment_is_spread():
    spreads = repeat("k#: author(number: 1) { ...F }", 3)
    text = f"query ($n: Int = 1) {{ {spreads} }} fragment F on Author {{ books(first: $n) {{ id }} }}"
    result = await Engine(schema, Limits()).prepare(text).bind({"n": None}).execute(Context())
    assert [error.path for error in result.errors] == [["k0", "books"], ["k1", "books"], ["k2", "books"]]
    # The message quotes the variable's name, which may be half as long as the document.
    assert len({id(error.original_error) for error in result.errors}) == 1


async def test_the_object_limit_is_exact():
    text = "{ authors(first: 10) { books(first: 9) { id } } }"
    assert (await answer(text, objects=100)).errors is None
    result = await answer(text, objects=99)
    assert result.data is None
    assert [error.extensions for error in result.errors] == [{"code": "LIMIT_EXCEEDED"}]


async def test_nested_pages_stop_before_most_of_them_are_fetched():
    context = Context()
    page = "books(first: 20) { editor { "
    result = await answer("{ authors(first: 20) { " + page * 8 + "id" + " }" * 18, context, objects=20_000)
    assert "more than 20,000 objects" in result.errors[0].message
    # The third level has about 1,600 parents, and the last would have billions.
    assert context.calls == [20, 178, 450, 450]


async def test_an_alias_flood_is_refused_before_its_objects_are_built():
    context = Context()
    flood = repeat("alias#: name", 3000)
    result = await answer("{ authors(first: 1000) { books { id } " + flood + " } }", context)
    assert "more than 16,777,216 bytes" in result.errors[0].message
    assert context.calls == []


@pytest.mark.parametrize(
    "text",
    [
        "{ authors(first: 100) { text(length: 2000) } }",
        "{ authors(first: 100) { books { __typename title inPrint printedAt subtitle notes } } }",
        "{ __schema { types { name description fields { name description } } } }",
    ],
)
async def test_the_byte_limit_follows_the_size_of_the_answer(text):
    size = len(json.dumps((await answer(text)).data, separators=(",", ":"), ensure_ascii=False))
    assert (await answer(text, answer_bytes=int(size * 1.15))).errors is None
    assert (await answer(text, answer_bytes=int(size * 0.85))).data is None


async def test_an_alias_flood_of_introspection_is_refused():
    result = await answer("{ __schema { types { fields { " + repeat("k#: name", 2000) + " } } } }")
    assert result.data is None
    assert "more than 100,000 values of introspection" in result.errors[0].message


async def test_a_limit_keeps_finished_mutations_and_starts_no_more():
    context = Context()
    writes = [f"m{n}: write(number: {n if n != 2 else -1}) {{ effectsSoFar }}" for n in (1, 3, 2, 4)]
    result = await answer("mutation { " + " ".join(writes) + " }", context)
    assert result.data == {"m1": {"effectsSoFar": 1}, "m3": None, "m2": None, "m4": None}
    assert [(error.path, error.extensions["code"]) for error in result.errors] == [
        (["m3"], "BROKEN"),
        (["m2"], "LIMIT_EXCEEDED"),
    ]
    assert context.effects == [1, 3, -1]


async def test_a_flood_of_failures_reports_a_thousand_and_every_root_field():
    result = await answer(
        "mutation { a: write(number: 1) { author { books(first: 3000) { editor { agent } } } }"
        " b: write(number: 3) { effectsSoFar } }"
    )
    assert len(result.errors) == 1001
    assert result.errors[-1].path == ["b"]


def test_the_cache_keeps_what_is_in_use():
    engine = Engine(schema, Limits(cache_bytes=100_000))
    used, unused = engine.prepare("{ book { id } }"), engine.prepare("{ book { title } }")
    for number in range(100):
        engine.prepare(f"{{ k{number}: __typename }}")
        assert engine.prepare("{ book { id } }") is used
    engine.prepare("{ " + repeat("k#: __typename", 500) + " }")
    assert engine.prepare("{ book { id } }") is used
    assert engine.prepare("{ book { title } }") is not unused


def small_documents():
    return [(f"{{ k{number}: book {{ id author {{ name }} }} }}", {}) for number in range(150)]


def generated_documents():
    made = [documents.generate(schema._schema, seed, depth=2) for seed in range(60)]
    return [(document.text, document.variables) for document in made]


def long_literals():
    return [(f'{{ k{number}: echo(ids: "{"😀" * 4000}") }}', {}) for number in range(20)]


def switch_combinations():
    text = f"query ({repeat('$s#: Boolean!', 8)}) {{ book {{ {repeat('k#: id @skip(if: $s#)', 8)} }} }}"
    return [(text, {f"s{bit}": bool(number >> bit & 1) for bit in range(8)}) for number in range(256)]


@pytest.mark.parametrize("make", [small_documents, generated_documents, long_literals, switch_combinations])
async def test_documents_and_plans_keep_no_more_memory_than_the_cache_allows(make):
    engine = Engine(schema, Limits(cache_bytes=500_000))
    requests = make()
    tracemalloc.start()
    try:
        for text, variables in requests:
            # A copy, so that the text the cache keeps is traced too.
            await engine.prepare(text + " ").bind(variables).execute(Context(waits=False))
            assert engine.cached_bytes <= 500_000
        estimate = engine.cached_bytes
        gc.collect()
        with_cache = tracemalloc.get_traced_memory()[0]
        del engine
        gc.collect()
        kept = with_cache - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert estimate / 4 <= kept <= estimate
