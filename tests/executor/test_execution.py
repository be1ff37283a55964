"""What resolvers and callers can rely on."""

import asyncio
import gc

import pytest
import strawberry

from runroster.executor import (
    Engine,
    LimitExceeded,
    Limits,
    Parents,
    RequestError,
    Value,
    Vector,
    build_schema,
    layouts,
    root_field,
    vector_field,
)
from support import toy_schema
from support.toy_schema import Broken, Context


@strawberry.type
class Item:
    @vector_field()
    @staticmethod
    def call(items: Parents, context, name: str) -> Vector[str | None]:
        return context[name](items)


@strawberry.type
class Query:
    @root_field()
    @staticmethod
    def items(context, count: int = 1) -> Value[list[Item]]:
        return [{}] * count


SCRIPTED = build_schema(query=Query)


def run(text, context, variables=None, schema=toy_schema.schema):
    return toy_schema.in_dicts(Engine(schema, Limits()).prepare(text).bind(variables).execute(context))


def call(*names, count=1, **resolvers):
    fields = " ".join(f'k{index}: call(name: "{name}")' for index, name in enumerate(names))
    return run(f"{{ items(count: {count}) {{ {fields} }} }}", resolvers, schema=SCRIPTED)


class Hang:
    def __init__(self, expected):
        self.expected = expected
        self.running = 0
        self.all_started = asyncio.Event()

    async def __call__(self, items):
        self.running += 1
        if self.running == self.expected:
            self.all_started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)  # as a rollback would
            self.running -= 1


@pytest.fixture
async def loop_reports():
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda _, report: reports.append(report["message"]))
    return reports


async def test_a_field_is_resolved_once_for_all_the_parents_at_its_level():
    context = Context()
    await run("{ authors(first: 4) { books(first: 5) { author { books { id } } } } }", context)
    assert context.calls == [4, 20]


async def test_inputs_arrive_with_python_names_and_omitted_differs_from_null():
    text = "query ($f: Filter) { echo(bookFilter: $f) }"
    result = await run(text, Context(), {"f": {"titlePrefix": None, "pageRanges": [{"atLeast": 1}]}})
    assert result.data["echo"] == {
        "book_filter": {"title_prefix": None, "page_ranges": [{"at_least": 1}], "in_print": True},
        "ids": None,
        "genre": "PROSE",
        "page_size": 50,
    }
    assert "= null" not in str(toy_schema.schema)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "Variable '$n' has invalid value: Expected a value of non-null type 'Int!' to be provided."),
        ({"n": "1"}, "Variable '$n' has invalid value: Int cannot represent non-integer value: '1'"),
    ],
)
def test_a_bad_variable_refuses_the_request(variables, message):
    with pytest.raises(RequestError) as refusal:
        run("query ($n: Int!) { author(number: $n) { id } }", Context(), variables)
    assert [error.message for error in refusal.value.errors] == [message]


def test_the_operation_is_chosen_by_name():
    engine = Engine(toy_schema.schema, Limits())
    text = "query A { __typename } mutation B { __typename }"
    assert [engine.prepare(text, name).kind for name in "AB"] == ["query", "mutation"]
    with pytest.raises(RequestError, match="Must provide operation name"):
        engine.prepare(text, None)
    with pytest.raises(RequestError, match="Unknown operation named 'C'"):
        engine.prepare(text, "C")


async def test_a_null_switch_fails_the_object_whose_fields_it_governs():
    text = "query ($s: Boolean = true) { author(number: 1) { name @skip(if: $s) } book { id } }"
    result = await run(text, Context(), {"s": None})
    assert result.data == {"author": None, "book": {"id": "b1"}}
    assert [error.path for error in result.errors] == [["author"]]


async def test_an_error_keeps_its_cause_and_extensions():
    cause = Broken("second")
    result = await call("mixed", count=2, mixed=lambda _: ["first", cause])
    assert result.data == {"items": [{"k0": "first"}, {"k0": None}]}
    (error,) = result.errors
    assert (error.original_error, error.extensions) == (cause, {"code": "BROKEN"})


async def test_a_vector_of_the_wrong_length_fails_every_position():
    result = await call("short", count=2, short=lambda _: ["only"])
    assert result.data == {"items": [{"k0": None}, {"k0": None}]}
    assert [error.message for error in result.errors] == ["A resolver returned 1 values for 2 parents."] * 2


@pytest.mark.parametrize(
    ("aliases", "count", "most"), [(3, 1, 3), (200, 1, 64), (5, 400, 800), (1, 2500, 1000)]
)
async def test_siblings_start_together_up_to_the_size_of_a_wave(aliases, count, most):
    in_flight = []
    peaks = []

    async def load(items):
        in_flight.append(len(items))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        peaks.append(sum(in_flight))
        in_flight.remove(len(items))
        return ["x"] * len(items)

    result = await call(*["load"] * aliases, count=count, load=load)
    assert result.data == {"items": [{f"k{index}": "x" for index in range(aliases)}] * count}
    assert max(peaks) == most


async def test_long_synchronous_work_lets_other_tasks_run():
    turns = 0
    request = asyncio.ensure_future(call(*["now"] * 200, count=1000, now=lambda items: [None] * len(items)))
    while not request.done():
        turns += 1
        await asyncio.sleep(0)
    assert request.result().errors is None
    assert turns > 10


async def test_cancelling_a_request_ends_all_its_work(loop_reports):
    def failed(_):
        future = asyncio.get_running_loop().create_future()
        future.set_exception(Broken("unseen"))
        return future

    hang = Hang(3)
    before = asyncio.all_tasks()
    request = asyncio.ensure_future(call("hang", "failed", "hang", "hang", hang=hang, failed=failed))
    await hang.all_started.wait()
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request
    assert hang.running == 0
    assert asyncio.all_tasks() == before
    del request
    gc.collect()
    assert loop_reports == []


@pytest.mark.parametrize("names", [("later", "hang", "hang"), ("hang", "hang", "now"), ("hang", "item")])
async def test_a_limit_raised_by_a_resolver_ends_everything(names, loop_reports):
    hang = Hang(2)

    def now(_):
        raise LimitExceeded("Too much.")

    async def later(items):
        await hang.all_started.wait()
        now(items)

    result = await call(*names, hang=hang, now=now, later=later, item=lambda _: [LimitExceeded("Too much.")])
    assert result.formatted == {
        "data": None,
        "errors": [{"message": "Too much.", "extensions": {"code": "LIMIT_EXCEEDED"}}],
    }
    gc.collect()
    assert (hang.running, loop_reports) == (0, [])


async def test_a_request_leaves_nothing_for_the_cycle_collector():
    engine = Engine(toy_schema.schema, Limits())
    operation = engine.prepare("query ($n: Int!) { authors(first: $n) { age books { id author { name } } } }")
    await operation.bind({"n": 2}).execute(Context())
    gc.collect()
    gc.disable()
    try:
        assert (await operation.bind({"n": 2}).execute(Context())).errors is None
        assert gc.collect() == 0
    finally:
        gc.enable()


async def test_ever_new_keys_make_only_so_many_classes_and_any_name_can_be_a_key(monkeypatch):
    monkeypatch.setattr(layouts, "_structs", {})
    monkeypatch.setattr(layouts, "MOST_CLASSES", 5)
    for key in ("__class__", "slot_1", "None", *(f"k{number}" for number in range(10))):
        result = await run(f"{{ author(number: 1) {{ {key}: __typename own: __typename }} }}", Context())
        assert result.data == {"author": {key: "Author", "own": "Author"}}
    assert len(layouts._structs) == 5
