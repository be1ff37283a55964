"""graphql-ws, with its default rules for retrying, keeps a subscription through what passes by itself."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import pytest

from support import clients, databases, node, servers, sockets

FEED = 'subscription { conversationEvents(conversationId: "c", afterSequence: 0) { sequence } }'
# Each connection goes to the next URL, as behind a load balancer. Only the pause between attempts is shortened.
CLIENT = """
import { createClient } from "graphql-ws";
import ws from "ws";
const [implementation, token, query, ...urls] = process.argv.slice(1);
const print = (line) => console.log(JSON.stringify(line));
const client = createClient({
  url: () => (urls.length > 1 ? urls.shift() : urls[0]).replace("http", "ws"),
  webSocketImpl: implementation === "ws" ? ws : WebSocket,
  connectionParams: { Authorization: `Bearer ${token}` },
  retryWait: async () => {},
  on: { closed: ({ code }) => print({ closed: code }) },
});
client.subscribe({ query }, {
  next: ({ data }) => print(data.conversationEvents),
  error: (error) => print({ gaveUp: error.code ?? error.message }),
  complete() {},
});
"""


@pytest.fixture(params=["ws", "built-in"])
async def subscriber(request, api):
    """`async with subscriber(*urls) as (process, printed)`, on each of Node's two WebSockets."""
    folder = node.install("graphql@17.2.0", "graphql-ws@6.5.0", "ws@8.23.4")
    await api.do("createConversation", conversationId="c")

    @asynccontextmanager
    async def subscribe(*urls):
        command = ["node", "--input-type=module", "--eval", CLIENT, request.param, api.token, FEED, *urls]
        process = await asyncio.create_subprocess_exec(*command, cwd=folder, stdout=asyncio.subprocess.PIPE)

        async def printed(count):
            async with asyncio.timeout(30):
                return [json.loads(await process.stdout.readline() or "null") for _ in range(count)]

        try:
            yield process, printed
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    return subscribe


async def test_a_client_survives_a_deploy_that_sends_it_to_the_stopping_server_again(
    subscriber, server, database_url
):
    async with servers.running(database_url) as old, subscriber(old.url, old.url, server.url) as (_, printed):
        assert await printed(1) == [{"sequence": 1}]
        await old.app.sockets.drain()
        assert await printed(3) == [{"closed": 1012}, {"closed": 1012}, {"sequence": 1}]


async def test_a_client_survives_a_server_with_too_many_sockets(subscriber, api, database_url):
    async with (
        servers.running(database_url, max_sockets=1) as full,
        sockets.connect(full.url, api.token),
        subscriber(full.url, api.url) as (_, printed),
    ):
        assert await printed(2) == [{"closed": 1013}, {"sequence": 1}]


async def test_a_client_survives_sleeping_through_a_ping(subscriber, server):
    async def is_dropped():
        return not server.app.sockets.open

    server.config.ws_ping_interval = 0.05
    async with subscriber(server.url) as (process, printed):
        assert await printed(1) == [{"sequence": 1}]
        (served,) = server.app.sockets.open
        protocol = served.wire
        # The time-out is shortened between two pings, so that the client cannot miss one while it is awake.
        while protocol.pong_timer is not None:
            await asyncio.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        protocol.ping_timeout = 0.05
        await databases.until(is_dropped)
        process.send_signal(signal.SIGCONT)
        assert await printed(2) == [{"closed": 1013}, {"sequence": 1}]


async def test_an_operation_sent_to_a_draining_socket_is_left_for_the_client_to_send_again(
    api, server, locked
):
    await api.do("createConversation", conversationId="c")
    async with sockets.connect(api.url, api.token) as socket:
        async with locked() as waiters:
            update = {"input": {"conversationId": "c", "title": "new"}}
            await socket.subscribe(clients.mutation("updateConversation"), update)
            await waiters(1)
            draining = asyncio.create_task(server.app.sockets.drain())
            await asyncio.sleep(0.01)
            late = await socket.subscribe(FEED)
            await socket.send({"type": "ping"})
            assert await socket.receive() == {"type": "pong"}
        with pytest.raises(sockets.ConnectionClosed):
            await late.next()
        assert socket.connection.close_code == 1012
        await draining
