"""Oversized requests against a real server process that has little memory to spare."""

import asyncio
import json
import resource

import httpx
import psutil
import pytest

from runroster.executor import Limits
from runroster.resolvers import limits
from support import clients, commands

SPARE_BYTES = 300 * 2**20
PAGE = "runs(first: 100) { nodes { conversation { %s } } }"


def body(query, **variables):
    return json.dumps({"query": query, "variables": variables})


def doubling(levels, spread):
    fragments = " ".join(
        f"fragment F{n} on Conversation {{ {spread.replace('NEXT', f'...F{n + 1}')} }}" for n in range(levels)
    )
    last = f"fragment F{levels} on Conversation {{ id }}"
    return f'{{ conversation(conversationId: "c") {{ ...F0 }} }} {fragments} {last}'


def aliases(count, field):
    return " ".join(f"a{number}: {field}" for number in range(count))


def in_conversation(selection):
    return body(f'{{ conversation(conversationId: "c") {{ {selection} }} }}')


def repeated(value):
    given = f'conversationId: "c", metadata: {{a: [{"$v " * 3000}]}}'
    return body(f"mutation($v: JSON) {{ updateConversation(input: {{{given}}}) {{ changed }} }}", v=value)


def oversized():
    """Each input's name, its body and the code of its refusal."""
    many = "query($ids: [String!]!) { sessions(sessionIds: $ids) { id } }"
    pause = 'pauseRun(input: {runId: "r0"}) { changed }'
    wide = aliases(6, "latestRun { conversation { NEXT } }")
    by_id = aliases(800, "run(runId: $v) { id }")
    over = {
        "a huge body": " " * 50_000_000,
        "a deeply nested body": '{"variables": ' + "[" * 2_000_000,
        "a deeply nested document": body("{ a " * 4000 + "}" * 4000),
        "a deeply nested literal": body("{ sessions(sessionIds: " + "[" * 4000 + "]" * 4000 + ") { id } }"),
        "too deep": in_conversation("latestRun { conversation { " * 10 + "id" + "} }" * 10),
        "one endless name": body("{ " + "a" * 4_000_000 + " }"),
        "a flood of variables": body(many, ids=["a"] * 800_000),
        "a flood of objects in variables": body(many, ids=[{}] * 1_000_000),
        "fragment doubling": body(doubling(60, "NEXT NEXT")),
        "fragment doubling under aliases": body(doubling(8, wide)),
        "an alias flood": body("{" + aliases(20_000, "__typename") + "}"),
        "an alias flood of pages": in_conversation(aliases(600, "runs(first: 100) { nodes { goal } }")),
        "a long alias on many rows": in_conversation(PAGE % PAGE % ("a" * 100_000 + ": id")),
        "a flood of mutations": body(f"mutation {{ {aliases(Limits().mutations + 1, pause)} }}"),
        "nested pages": in_conversation(PAGE % PAGE % PAGE % PAGE % "id"),
        "100 Runs of maximal text": in_conversation("runs(first: 100) { nodes { goal endReason } }"),
        "a long text named many times in metadata": repeated("x" * 1_000_000),
        "a long key named many times in metadata": repeated({"x" * 1_000_000: 1}),
        "a long list named many times in metadata": repeated([1] * 500_000),
        "a long id under many aliases": body(f"query($v: String!) {{ {by_id} }}", v="é" * 600_000),
    }
    cycle = "{ ...A } fragment A on Query { ...B } fragment B on Query { ...A }"
    paged = "query($v: String) { runs(first: 100) { nodes { turns(after: $v) { nodes { id } } } } }"
    return [
        *((name, content, "LIMIT_EXCEEDED") for name, content in over.items()),
        ("a fragment cycle", body(cycle), "INVALID_INPUT"),
        ("a long cursor for many parents", body(paged, v="." * 3 + "x" * 4_000_000), "INVALID_CURSOR"),
        ("an endless number", '{"query": "{ __typename }", "n": ' + "9" * 4_000_000 + "}", "INVALID_INPUT"),
    ]


async def record_maximal_runs(api):
    text = "x" * limits.MAX_TEXT_CHARACTERS
    await api.do("createConversation", conversationId="c")
    for number in range(100):
        await api.do("createRun", conversationId="c", runId=f"r{number}", goal=text)
        await api.do("cancelRun", runId=f"r{number}")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit to cap a running process")
async def test_each_oversized_input_is_refused_while_other_requests_are_served(database_url, api):
    await record_maximal_runs(api)
    with commands.Commands(database_url=database_url, log_level="error").serving() as server:
        cap = psutil.Process(server.process.pid).memory_info().data + SPARE_BYTES
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
        headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"}
        async with httpx.AsyncClient(trust_env=False, timeout=20, headers=headers) as http:
            bystander = clients.Client(http, server.url, api.token)
            for name, content, code in oversized():
                response, served = await asyncio.gather(
                    http.post(server.url, content=content), bystander.run("r0", "number")
                )
                answer = response.json()
                assert {error["extensions"]["code"] for error in answer.get("errors", [])} == {code}, name
                assert len(response.content) < 100_000, name
                assert served == {"number": 1}
    assert server.process.returncode == 0
