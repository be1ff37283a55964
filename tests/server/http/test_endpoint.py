import asyncio
import json
from urllib.parse import urlsplit

import pytest

from runroster.db.access import tokens
from runroster.resolvers import limits
from runroster.server import failures
from runroster.server.http import protocol
from support import clients, node, servers

QUERY = '{"query": "{ __typename }"}'
ANSWER = {"data": {"__typename": "Query"}}
CREATE = 'mutation { createConversation(input: {conversationId: "c"}) { changed } }'
AUDITS = """
import { auditServer } from "graphql-http";
const [url, token] = process.argv.slice(2);
const fetchFn = (input, init = {}) =>
  fetch(input, { ...init, headers: { ...init.headers, authorization: `Bearer ${token}` } });
const results = await auditServer({ url, fetchFn });
console.log(JSON.stringify(results.map(({ name, status }) => [name, status])));
"""


async def request(api, content=QUERY, method="POST", params=None, **headers):
    defaults = {"authorization": f"Bearer {api.token}", "content_type": "application/json"}
    headers = {name.replace("_", "-"): value for name, value in (defaults | headers).items() if value}
    return await api.http.request(method, api.url, content=content, params=params, headers=headers)


def refusal(response):
    assert list(response.json()) == ["errors"]
    return response.status_code, response.json()["errors"][0]["extensions"]["code"]


async def send_raw(api, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(api.url).port)
    writer.write(data.encode())
    return reader, writer


def post_headers(api, length):
    return (
        f"POST /graphql HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )


async def test_all_61_audits_of_graphql_over_http_pass(api):
    folder = node.install("graphql@17.2.0", "graphql-http@1.23.3")
    results = json.loads(await asyncio.to_thread(node.run, folder, AUDITS, api.url, api.token))
    assert [name for name, status in results if status != "ok"] == []
    assert len(results) == 61


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer rr_wrong", "Basic eDp5", b"Bearer \xff"])
async def test_a_request_without_a_good_token_is_401(api, authorization):
    response = await request(api, authorization=authorization)
    assert refusal(response) == (401, "UNAUTHENTICATED")
    assert response.headers["www-authenticate"] == "Bearer"


async def test_requests_as_real_clients_spell_them_get_the_same_answer(api):
    spellings = [
        {"authorization": f"bearer {api.token}"},
        {"authorization": f"BEARER   {api.token}"},
        {"content": b"\xef\xbb\xbf" + QUERY.encode()},
        {"content_type": 'Application/JSON;charset="UTF-8"'},
        {"content_type": "application/json; charset=utf8"},
        {"content_type": "application/json; charset=utf-16", "content": QUERY.encode("utf-16")},
        {"content": '{"query": "{ __typename }", "operationName": "", "variables": null}'},
        {"accept": "text/html, image/gif, *; q=.2, */*; q=.2"},
    ]
    assert [(await request(api, **spelling)).json() for spelling in spellings] == [ANSWER] * len(spellings)


async def test_a_body_is_read_in_the_charset_that_it_declares(api):
    query = 'mutation { createConversation(input: {conversationId: "café"}) { changed } }'
    body = json.dumps({"query": query}, ensure_ascii=False).encode("latin-1")
    assert refusal(await request(api, body)) == (400, "INVALID_INPUT")
    await request(api, body, content_type="application/json; charset=ISO-8859-1")
    assert await api.conversation("café", "runCount") == {"runCount": 0}


async def test_the_answer_has_the_type_that_the_client_prefers(api):
    plain, modern = "application/json", "application/graphql-response+json"
    expected = {
        f"{modern}, {plain};q=0.9": modern,
        f"{modern};q=0.5, {plain}": plain,
        f"*/*, {modern}": modern,
        f"{modern};q=0, */*": plain,
        f"{modern}, {plain}": modern,
        f"{plain}, {modern}": plain,
        f"json, {plain}": plain,
    }
    for accept, media_type in expected.items():
        assert (await request(api, accept=accept)).headers["content-type"] == f"{media_type}; charset=utf-8"
    assert refusal(await request(api, accept="text/csv")) == (406, "INVALID_INPUT")


async def test_no_mutation_runs_by_get_or_form(api):
    response = await request(api, None, "GET", {"query": CREATE})
    assert (refusal(response), response.headers["allow"]) == ((405, "INVALID_INPUT"), "POST")
    for content_type in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data", None):
        response = await request(api, json.dumps({"query": CREATE}), content_type=content_type)
        assert refusal(response) == (415, "INVALID_INPUT")
    assert await api.conversation("c", "id") is None


async def test_every_refusal_at_the_http_level_has_the_error_body(api):
    subscription = json.dumps({"query": 'subscription { conversationEvents(conversationId: "c") { kind } }'})
    for body in ("", "{", f"[{QUERY}]", '{"query": 1}', '{"query": "{a}", "variables": NaN}', subscription):
        assert refusal(await request(api, body)) == (400, "INVALID_INPUT")
    assert refusal(await request(api, method="PUT")) == (405, "INVALID_INPUT")
    assert refusal(await request(api, content_type="application/json; charset=zip")) == (415, "INVALID_INPUT")
    assert refusal(await api.http.get(api.url.replace("graphql", "nowhere"))) == (404, "NOT_FOUND")


async def test_a_content_type_too_long_to_parse_quickly_is_refused(api):
    response = await request(api, content_type='application/json; a="' + ";" * 2000)
    assert refusal(response) == (415, "INVALID_INPUT")


async def test_errors_in_the_document_or_its_variables_are_invalid_input(api):
    requests = [
        ("{", None),
        ("{ nothing }", None),
        ("query($id: String!) { run(runId: $id) { id } }", {"id": 1}),
        ('query($id: String = "r") { run(runId: $id) { id } }', {"id": None}),
        ("query($no: Boolean = true) { __typename @skip(if: $no) }", {"no": None}),
    ]
    for query, variables in requests:
        assert failures.codes((await api.send(query, variables))["errors"]) == {"INVALID_INPUT"}, query


async def test_an_error_may_quote_half_an_emoji(api):
    response = await request(api, json.dumps({"query": "{ __typename }", "operationName": "\ud83d"}))
    assert response.json()["errors"][0]["message"] == "Unknown operation named '\\ud83d'."


async def test_an_answer_holds_a_bounded_number_of_errors(api):
    errors = (await api.send("{" + " ".join(f'a{n}: run(runId: "") {{ id }}' for n in range(250)) + "}"))[
        "errors"
    ]
    assert len(errors) == 100
    assert errors[-1]["extensions"] == {"code": "INVALID_INPUT", "field": "runId", "omittedErrors": 150}


async def test_an_unexpected_error_is_masked_and_carries_the_request_id(api, sql):
    await sql.execute("ALTER TABLE agent_org_runs RENAME TO elsewhere")
    response = await request(api, json.dumps({"query": '{ run(runId: "r") { id } }'}))
    request_id = response.headers["x-request-id"]
    assert response.json()["errors"] == [
        {
            "message": f"Internal error. The server's log has the details under request id {request_id}.",
            "locations": [{"line": 1, "column": 3}],
            "path": ["run"],
            "extensions": {"code": "INTERNAL", "requestId": request_id},
        }
    ]


async def test_only_configured_origins_get_cors_headers(api, database_url):
    async def allowed(client, origin):
        preflight = {
            "access_control_request_method": "POST",
            "access_control_request_headers": "authorization",
        }
        responses = [
            await request(client, None, "OPTIONS", origin=origin, authorization=None, **preflight),
            await request(client, origin=origin),
        ]
        return [response.headers.get("access-control-allow-origin") for response in responses]

    assert await allowed(api, "https://tools.example") == [None, None]
    async with servers.running(database_url, cors_origins=("https://tools.example",)) as server:
        reader = await server.client("reader")
        assert await allowed(reader, "https://tools.example") == ["https://tools.example"] * 2
        assert await allowed(reader, "https://other.example") == [None, None]


async def test_a_body_of_exactly_the_limit_is_served_and_one_byte_more_is_not(api):
    async def chunked(body):
        yield body

    body = QUERY.encode().ljust(limits.MAX_REQUEST_BYTES)
    assert (await request(api, body)).json() == (await request(api, chunked(body))).json() == ANSWER
    assert refusal(await request(api, body + b" ")) == (413, "LIMIT_EXCEEDED")
    assert refusal(await request(api, chunked(body + b" "))) == (413, "LIMIT_EXCEEDED")


async def test_a_body_that_never_arrives_is_408(api, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.2)
    reader, writer = await send_raw(api, post_headers(api, 100) + "{")
    response = await reader.read()
    writer.close()
    assert response.startswith(b"HTTP/1.1 408 ")
    assert response.endswith(b'"extensions":{"code":"LIMIT_EXCEEDED"}}]}')


async def test_headers_that_never_end_are_dropped(api, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.2)
    reader, writer = await send_raw(api, "POST /graphql HTTP/1.1\r\nHost:")
    assert await asyncio.wait_for(reader.read(), 20) == b""
    writer.close()


async def test_a_connection_that_falls_silent_in_a_refused_body_is_dropped(api, monkeypatch):
    reader, writer = await send_raw(api, post_headers(api, limits.MAX_REQUEST_BYTES + 1))
    assert (await reader.readuntil(b"}]}")).startswith(b"HTTP/1.1 413 ")
    # A property, because only that overrides the attribute of a connection that is already open.
    monkeypatch.setattr(
        protocol.BoundedProtocol, "timeout_keep_alive", property(lambda _: 0.1), raising=False
    )
    writer.write(b"more")
    assert await asyncio.wait_for(reader.read(), 20) == b""
    writer.close()


async def test_headers_past_the_limit_are_431(api, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_HEADER_BYTES", 100)
    reader, writer = await send_raw(api, "GET /graphql?query=")
    await request(api)
    writer.write(b"x" * 101)
    assert (await reader.read()).startswith(b"HTTP/1.1 431 ")
    writer.close()


async def test_a_request_out_of_time_is_stopped_and_rolled_back(api, locked, monkeypatch):
    await api.do("createConversation", conversationId="c")
    async with locked():
        monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.3)
        body = {
            "query": clients.mutation("createRun"),
            "variables": {"input": {"conversationId": "c", "runId": "r"}},
        }
        assert refusal(await request(api, json.dumps(body))) == (504, "LIMIT_EXCEEDED")
        monkeypatch.undo()
    assert await api.do("createRun", conversationId="c", runId="r") == {"changed": True}


async def test_requests_past_the_number_in_flight_are_unavailable(database_url, locked):
    async with servers.running(database_url, max_requests=2) as server:
        api = await server.client("admin")
        await api.do("createConversation", conversationId="c")
        async with locked() as waiters:
            writes = asyncio.gather(
                *(api.do("updateConversation", conversationId="c", title=t) for t in "ab")
            )
            await waiters(2)
            response = await request(api)
        assert (refusal(response), response.headers["retry-after"]) == ((503, "UNAVAILABLE"), "1")
        assert await writes == [{"changed": True}] * 2
        assert (await request(api)).json() == ANSWER


async def test_requests_with_one_token_share_its_lookup(api, monkeypatch):
    lookups, fetch = [], tokens.holder.fetch
    monkeypatch.setattr(tokens.holder, "fetch", lambda *arguments: lookups.append(1) or fetch(*arguments))
    monkeypatch.setattr("runroster.server.access.FRESH_SECONDS", 600)
    await api.query("{ __typename }")
    await asyncio.gather(*(api.query("{ __typename }") for _ in range(20)))
    assert lookups == [1]


async def test_an_answer_that_only_its_escapes_make_too_large_is_refused(api):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r1", goal="\x01" * 200_000)

    def copies(count):
        return '{ run(runId: "r1") { ' + " ".join(f"g{number}: goal" for number in range(count)) + " } }"

    assert len((await api.query(copies(13)))["run"]) == 13
    answer = await api.send(copies(14))
    assert (answer["data"], answer["errors"][0]["extensions"]["code"]) == (None, "LIMIT_EXCEEDED")


async def test_too_many_headers_are_431(api):
    reader, writer = await send_raw(api, "GET /healthz HTTP/1.1\r\n" + "a: b\r\n" * 200)
    assert (await asyncio.wait_for(reader.read(), 20)).startswith(b"HTTP/1.1 431 ")
    writer.close()


async def test_a_full_pipeline_is_answered_and_then_closed(api):
    reader, writer = await send_raw(api, (post_headers(api, len(QUERY)) + QUERY) * 30)
    answers = await asyncio.wait_for(reader.read(), 20)
    writer.close()
    assert answers.count(b'{"data":{"__typename":"Query"}}') == 1 + protocol.MAX_PIPELINED
