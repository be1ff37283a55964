"""1,000 subscribers on one process: their memory, their delay, and what they cost writers."""

import asyncio
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from statistics import quantiles
from typing import Any

import httpx
import uvloop
from websockets.asyncio.client import ClientConnection, connect

from . import dataset, writes, wrk
from .figures import Figure
from .stand import Server, Stand

SUBSCRIBERS = 1000
# Ten subscribers each, so 200 Events a second are 2,000 deliveries.
WATCHED = 100
EVENTS_PER_SECOND = 200

_FEED = """subscription($id: String!, $after: Int) {
    conversationEvents(conversationId: $id, afterSequence: $after) { sequence kind createdAt run { runId status } }
}"""
_LAST = "query($id: String!) { conversation(conversationId: $id) { lastEventSequence } }"
_SEND = """mutation($run: String!, $id: String!) {
    sendGroupMessage(input: {runId: $run, messageId: $id, text: "Go on"}) { changed }
}"""


def measure(stand: Stand) -> Iterator[Figure]:
    with stand.copy(stand.runs) as url, stand.runroster(url) as writer, stand.runroster(url) as other:
        supply = writes.Supply(stand, url)
        supply.through_api(writer, writes.TURN)
        for name, server in (("the same process", writer), ("another replica", other)):
            before = server.megabytes()
            with _subscribed(server) as delays:
                # The first second warms up, as the first turn does in every other timing.
                for seconds in (1, stand.rounds * stand.seconds):
                    delays.clear()
                    sent = uvloop.run(_send_steadily(writer, seconds))
                    _wait_for(delays, sent * SUBSCRIBERS // WATCHED)
                if server is writer:
                    growth = server.megabytes() - before
                    yield Figure("memory for 1,000 subscribers", "MB", growth, "goal", 100, at_most=1)
            p99 = quantiles(delays, n=100)[-1] * 1e3
            yield Figure(f"write to delivery on {name}, p99", "ms", p99, "goal", 100, at_most=1)

        def watched() -> wrk.Timing:
            with _subscribed(writer):
                return supply.through_api(writer, writes.TURN)

        busy, idle = wrk.interleaved(stand.rounds, watched, lambda: supply.through_api(writer, writes.TURN))
        yield Figure(
            "writes with 1,000 subscribers", "req/s", busy.per_second, "none", idle.per_second, at_least=0.8
        )


def _wait_for(delays: list[float], count: int) -> None:
    deadline = time.monotonic() + 30
    while len(delays) < count and time.monotonic() < deadline:
        time.sleep(0.1)
    if len(delays) != count:
        raise SystemExit(f"Subscribers got {len(delays)} Events in order, not {count}.")


@contextmanager
def _subscribed(server: Server) -> Iterator[list[float]]:
    """Each delivery's delay in seconds, counted from when its write took the lock, which is before the commit."""
    delays: list[float] = []
    ready, done = threading.Event(), threading.Event()

    async def listen() -> None:
        async with asyncio.TaskGroup() as group:
            tasks = []
            for c in range(WATCHED):
                variables = {"id": dataset.conversation(c)}
                last = server.ask({"query": _LAST, "variables": variables})["conversation"][
                    "lastEventSequence"
                ]
                for _ in range(SUBSCRIBERS // WATCHED):
                    socket = await _subscribe(server, variables | {"after": last})
                    tasks.append(group.create_task(_receive(socket, last, delays)))
            ready.set()
            await asyncio.to_thread(done.wait)
            for task in tasks:
                task.cancel()

    thread = threading.Thread(target=uvloop.run, args=[listen()])
    thread.start()
    try:
        if not ready.wait(60):
            raise SystemExit("The subscribers could not connect.")
        yield delays
    finally:
        done.set()
        thread.join()


async def _subscribe(server: Server, variables: dict[str, Any]) -> ClientConnection:
    protocols: Any = ["graphql-transport-ws"]
    socket = await connect(server.url.replace("http", "ws", 1), subprotocols=protocols, proxy=None)
    await socket.send(
        json.dumps({"type": "connection_init", "payload": {"Authorization": f"Bearer {server.token}"}})
    )
    await socket.recv()
    await socket.send(
        json.dumps({"type": "subscribe", "id": "1", "payload": {"query": _FEED, "variables": variables}})
    )
    return socket


async def _receive(socket: ClientConnection, last: int, delays: list[float]) -> None:
    async with socket:
        async for message in socket:
            event = json.loads(message)["payload"]["data"]["conversationEvents"]
            last += 1
            if event["sequence"] == last:
                delays.append(time.time() - datetime.fromisoformat(event["createdAt"]).timestamp())


async def _send_steadily(server: Server, seconds: int) -> int:
    count, started = EVENTS_PER_SECOND * seconds, time.monotonic()
    headers = {"Authorization": f"Bearer {server.token}"}
    async with (
        httpx.AsyncClient(trust_env=False, verify=False, headers=headers) as http,
        asyncio.TaskGroup() as group,
    ):
        for number in range(count):
            await asyncio.sleep(started + number / EVENTS_PER_SECOND - time.monotonic())
            variables = {"run": dataset.run(number % WATCHED, dataset.RUNS_EACH), "id": f"{started}-{number}"}
            group.create_task(http.post(server.url, json={"query": _SEND, "variables": variables}))
    return count
