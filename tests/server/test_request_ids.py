"""A client's X-Request-Id and the trace id of its traceparent tie the server's logs to its own."""

import json
import logging
import re

import pytest
from websockets.exceptions import InvalidStatus

from runroster.server import logs
from support import sockets

TRACE = "7d1f0c5e92ab4e6f8a3b5c7d9e0f1a2b"
PARENT = "1c2d3e4f5a6b7c8d"
TRACED = {"X-Request-Id": "given", "traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
def logged(caplog):
    """`logged()` is the request id and trace id of each line since the last call."""
    caplog.set_level(logging.INFO, "runroster")

    def take():
        lines = [json.loads(logs.JsonFormatter().format(record)) for record in caplog.records]
        caplog.clear()
        return [(line["requestId"], line.get("traceId")) for line in lines if line["message"] != "Answered"]

    return take


async def refused(api, headers, path="graphql"):
    """Sends a request that is refused, and so logged. Returns the id in the answer."""
    response = await api.http.post(api.url.replace("graphql", path), headers=headers)
    return response.headers["x-request-id"]


async def test_a_valid_request_id_is_answered_and_logged(api, logged):
    for given in ("3f2b8c1e-77aa-4c0d-9e51-0a6d2f4b8c13", "aB3+/x==", "Root=1-67a:b_c.d@e", "x" * 200):
        assert await refused(api, {"X-Request-Id": given}) == given
        assert logged() == [(given, None)]


async def test_any_other_request_id_is_replaced(api, logged):
    for given in ("", "x" * 201, "two words", "a,b", 'a"b', "<b>", "tab\there", "café".encode()):
        request_id = await refused(api, {"X-Request-Id": given})
        assert re.fullmatch(r"[0-9a-f]{12}-\d+", request_id)
        assert logged() == [(request_id, None)]


async def test_only_a_valid_traceparent_is_logged_and_only_for_its_own_request(api, logged):
    expected = {
        f"00-{TRACE}-{PARENT}-01": TRACE,
        "": None,
        f"00-{TRACE}-{PARENT}-00": TRACE,
        f"00-{TRACE}-{PARENT}-01-more": None,
        f"01-{TRACE}-{PARENT}-01-more": TRACE,
        f"01-{TRACE}-{PARENT}-01more": None,
        f"ff-{TRACE}-{PARENT}-01": None,
        f"00-{'0' * 32}-{PARENT}-01": None,
        f"00-{TRACE}-{'0' * 16}-01": None,
        f"00-{TRACE.upper()}-{PARENT}-01": None,
        f"00-{TRACE[1:]}-{PARENT}-01": None,
    }
    for traceparent, trace_id in expected.items():
        request_id = await refused(api, {"traceparent": traceparent})
        assert logged() == [(request_id, trace_id)], traceparent


async def test_an_unknown_path_keeps_both_ids(api, logged):
    assert await refused(api, TRACED, "nowhere") == "given"
    assert logged() == [("given", TRACE)]


async def test_an_internal_error_names_the_clients_id(api, sql, logged):
    await sql.execute("ALTER TABLE agent_org_tasks RENAME TO elsewhere")
    headers = TRACED | {"Authorization": f"Bearer {api.token}"}
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r")
    query = '{ run(runId: "r") { task(taskId: "t") { id } } }'
    answer = (await api.http.post(api.url, json={"query": query}, headers=headers)).json()
    assert answer["errors"][0]["extensions"] == {"code": "INTERNAL", "requestId": "given"}
    assert logged() == [("given", TRACE)] * 2


async def test_a_sockets_operations_are_numbered_under_the_ids_of_its_handshake(api, logged):
    async with sockets.connect(api.url, api.token, additional_headers=TRACED) as socket:
        assert socket.connection.response.headers["x-request-id"] == "given"
        await socket.execute("{ nothing }")
        await socket.execute('{ run(runId: "") { id } }')
    assert logged() == [("given.1", TRACE), ("given.2", TRACE)]


async def test_a_refused_socket_keeps_both_ids(api, logged):
    with pytest.raises(InvalidStatus) as denied:
        async with sockets.connect(api.url, subprotocols=None, additional_headers=TRACED):
            pass
    assert denied.value.response.headers["x-request-id"] == "given"
    async with sockets.connect(api.url, additional_headers=TRACED) as socket:
        await socket.send({"type": "connection_init"})
        assert await socket.closed() == 4403
    assert logged() == [("given", TRACE)] * 2
