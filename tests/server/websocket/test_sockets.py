import asyncio
import json
import socket as raw_sockets
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus

from runroster.db.access import tokens
from runroster.resolvers import limits
from runroster.server.websocket import inbox, transport
from support import clients, databases, servers, sockets

FEED = 'subscription { conversationEvents(conversationId: "c", afterSequence: 0) { sequence } }'
ANSWER = {"data": {"__typename": "Query"}}


def event(sequence, **fields):
    return {"data": {"conversationEvents": {"sequence": sequence, **fields}}}


async def denial(url, **options):
    with pytest.raises(InvalidStatus) as denied:
        async with sockets.connect(url, **options):
            pass
    response = denied.value.response
    return response.status_code, json.loads(response.body)["errors"][0]["extensions"]["code"]


async def test_one_socket_carries_queries_mutations_and_subscriptions(api):
    async with sockets.connect(api.url, api.token) as socket:
        created = await socket.execute(
            clients.mutation("createConversation"), {"input": {"conversationId": "c"}}
        )
        assert created == {"data": {"createConversation": {"changed": True}}}
        feed = await socket.subscribe(FEED)
        assert await feed.next() == event(1)
        assert await socket.execute("{ __typename }") == ANSWER
        await api.do("updateConversation", conversationId="c", title="new")
        assert await feed.next() == event(2)
        await socket.send({"type": "ping"})
        assert await socket.receive() == {"type": "pong"}


@pytest.mark.parametrize("subprotocols", [["graphql-ws"], None])
async def test_the_legacy_protocol_is_refused(api, subprotocols):
    assert await denial(api.url, subprotocols=subprotocols) == (400, "INVALID_INPUT")


async def test_a_foreign_origin_is_refused_unless_it_is_configured(database_url):
    async with servers.running(database_url, cors_origins=("https://tools.example",)) as server:
        token = (await server.client("reader")).token
        for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
            assert await denial(server.url, origin=origin) == (403, "FORBIDDEN")
        for origin in ("https://tools.example", server.url.removesuffix("/graphql")):
            async with sockets.connect(server.url, token, origin=origin) as socket:
                assert await socket.execute("{ __typename }") == ANSWER


async def test_nothing_runs_before_connection_init(api):
    async with sockets.connect(
        api.url, additional_headers={"Authorization": f"Bearer {api.token}"}
    ) as socket:
        await socket.subscribe(clients.mutation("createConversation"), {"input": {"conversationId": "c"}})
        assert await socket.closed() == 4401
    assert await api.conversation("c", "id") is None


async def test_a_socket_that_never_initialises_is_closed(api, monkeypatch):
    monkeypatch.setattr(transport, "INIT_SECONDS", 0.1)
    async with sockets.connect(api.url) as socket:
        assert await socket.closed() == 4408


async def test_connection_init_needs_a_good_token_in_any_case_of_letters(api):
    for payload in (None, [], {}, {"Authorization": 1}, {"Authorization": "Bearer \ud83d"}):
        async with sockets.connect(api.url) as socket:
            await socket.send({"type": "connection_init", "payload": payload})
            assert await socket.closed() == 4403
    async with sockets.connect(api.url) as socket:
        await socket.send({"type": "connection_init", "payload": {"authorization": f"bearer {api.token}"}})
        assert await socket.receive() == {"type": "connection_ack"}


async def test_a_breach_of_the_protocol_closes_the_socket_with_its_code(api):
    await api.do("createConversation", conversationId="c")
    subscribe = {"type": "subscribe", "id": "1", "payload": {"query": FEED}}
    breaches = [
        ("{", 4400),
        (b"{}", 4400),
        ("[" * 100_000, 4400),
        (json.dumps({"type": "start"}), 4400),
        (json.dumps(subscribe | {"id": 2}), 4400),
        (json.dumps(subscribe | {"id": "\ud83d"}), 4400),
        (json.dumps(subscribe), 4409),
        (json.dumps({"type": "connection_init"}), 4429),
    ]
    for message, code in breaches:
        async with sockets.connect(api.url, api.token) as socket:
            await socket.send(subscribe)
            await socket.connection.send(message)
            assert await socket.closed() == code


async def test_a_message_past_the_request_limit_closes_the_socket(api):
    async with sockets.connect(api.url, api.token) as socket:
        await socket.connection.send('{"type": "ping"}'.ljust(limits.MAX_REQUEST_BYTES))
        assert await socket.receive() == {"type": "pong"}
        # The header of a masked text frame is enough: the server refuses before it reads the rest.
        socket.connection.transport.write(b"\x81\xff" + (limits.MAX_REQUEST_BYTES + 1).to_bytes(8) + b"mask")
        assert await socket.closed() == 1009


async def test_a_socket_takes_little_until_it_has_shown_a_token(api):
    most = '{"type": "ping"}'.ljust(inbox.MAX_UNAUTHENTICATED_BYTES - 100)
    async with sockets.connect(api.url) as socket:
        await socket.connection.send(most)
        assert await socket.receive() == {"type": "pong"}
        await socket.connection.send('{"type": "ping"}'.ljust(100))
        assert await socket.closed() == 1009


async def test_a_refused_operation_is_an_error_message_and_the_socket_lives_on(api):
    async with sockets.connect(api.url, api.token) as socket:
        for query, code in (
            (FEED, "NOT_FOUND"),
            ("subscription { nothing }", "INVALID_INPUT"),
            (1, "INVALID_INPUT"),
        ):
            with pytest.raises(sockets.OperationFailed) as failure:
                await (await socket.subscribe(query)).next()
            assert failure.value.code == code
        assert await socket.execute("{ __typename }") == ANSWER


async def test_sockets_and_their_operations_are_limited_until_one_ends(database_url):
    async with servers.running(database_url, max_sockets=1, max_socket_operations=2) as server:
        api = await server.client("admin")
        await api.do("createConversation", conversationId="c")
        async with sockets.connect(api.url, api.token) as socket:
            async with sockets.connect(api.url) as extra:
                assert await extra.closed() == 1013
                assert extra.connection.close_reason.startswith("UNAVAILABLE: ")
            first, _ = await socket.subscribe(FEED), await socket.subscribe(FEED)
            assert (await socket.execute("{ __typename }"))["errors"][0]["extensions"] == {
                "code": "LIMIT_EXCEEDED"
            }
            await first.stop()
            assert await socket.execute("{ __typename }") == ANSWER

        async def is_forgotten():
            return not server.app.sockets.open

        await databases.until(is_forgotten)
        async with sockets.connect(api.url, api.token) as socket:
            assert await socket.execute("{ __typename }") == ANSWER


async def test_a_revoked_token_dies_on_every_replica(server, database_url):
    async with servers.running(database_url) as other:
        admin, reader = await server.client("admin"), await server.client("reader")
        await admin.do("createConversation", conversationId="c")
        there = clients.Client(other.http, other.url, reader.token)
        async with (
            sockets.connect(server.url, reader.token) as idle,
            sockets.connect(other.url, reader.token) as following,
            sockets.connect(other.url, admin.token) as innocent,
        ):
            assert await (await following.subscribe(FEED)).next() == event(1)
            await tokens.revoke(server.database, reader.name)
            assert (await idle.closed(), await following.closed()) == (4403, 4403)
            assert await innocent.execute("{ __typename }") == ANSWER
        for client in (reader, there):
            assert (await client.send("{ __typename }"))["errors"][0]["extensions"] == {
                "code": "UNAUTHENTICATED"
            }


async def test_an_event_whose_nested_values_are_unavailable_is_executed_again(api, sql, locked):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r")
    query = FEED.replace("afterSequence: 0", "afterSequence: 1").replace(
        "{ sequence }", '{ sequence run { task(taskId: "t") { id } } }'
    )
    async with sockets.connect(api.url, api.token) as socket:
        async with locked("agent_org_tasks"):
            feed = await socket.subscribe(query)
            cancel = """
                SELECT pg_cancel_backend(pid) FROM pg_stat_activity
                WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%task_id%'
            """
            await databases.until(lambda: sql.fetchval(cancel))
        assert await feed.next() == event(2, run={"task": None})


async def test_a_slow_subscriber_holds_back_its_own_feed_and_nothing_else(api, server):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r", goal="g" * 200_000)
    for number in range(100):
        await api.do("sendGroupMessage", runId="r", messageId=str(number), text="hello")
    last = (await api.conversation("c", "lastEventSequence"))["lastEventSequence"]
    query = FEED.replace("{ sequence }", "{ sequence run { goal } }")

    narrow = raw_sockets.socket()
    narrow.setsockopt(raw_sockets.SOL_SOCKET, raw_sockets.SO_RCVBUF, 65536)
    narrow.connect(("127.0.0.1", urlsplit(api.url).port))
    async with sockets.connect(api.url, api.token, sock=narrow, max_queue=1) as slow:
        (served,) = server.app.sockets.open
        protocol = served.wire
        behind = await slow.subscribe(query)

        async def is_stuck():
            return not protocol.writable.is_set() and server.database.usage()[1] == 0

        await databases.until(is_stuck)
        async with sockets.connect(api.url, api.token) as quick:
            answers = await (await quick.subscribe(query)).take(last)
        assert protocol.transport.get_write_buffer_size() < 300_000
        assert await behind.take(last) == answers
        assert [answer["data"]["conversationEvents"]["sequence"] for answer in answers] == [
            *range(1, last + 1)
        ]


async def test_a_client_that_leaves_takes_its_waiting_mutation_along(api, server, locked):
    await api.do("createConversation", conversationId="c")
    async with locked() as waiters:
        async with sockets.connect(api.url, api.token) as socket:
            await socket.subscribe(
                clients.mutation("createRun"), {"input": {"conversationId": "c", "runId": "r"}}
            )
            await waiters(1)
            (operation,) = [task for served in server.app.sockets.open for task in served.operations]
        await asyncio.wait([operation])
        assert operation.cancelled()
    assert await api.do("createRun", conversationId="c", runId="r") == {"changed": True}
