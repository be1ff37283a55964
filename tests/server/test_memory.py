"""Clients that would fill a real server process, beside another token that must be served all the same."""

import asyncio
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from runroster.benchmarks.neighbour.clients import Crowd, body, frame, subscribe
from runroster.resolvers import limits
from support import clients, commands

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc for peak memory")

TEXTS = "messages(first: 80) { nodes { text } }"
QUERY = f'{{ run(runId: "r") {{ {TEXTS} }} }}'
FEED = f'subscription {{ conversationEvents(conversationId: "c", afterSequence: 2) {{ run {{ {TEXTS} }} }} }}'
LONG_PING = frame(b'{"type":"ping"}'.ljust(limits.MAX_REQUEST_BYTES))


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


@pytest.fixture
def served(database_url):
    with commands.Commands(database_url=database_url, log_level="error").serving() as server:
        yield server


@pytest.fixture
async def crowd(served, api):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r")
    for number in range(80):
        await api.do("sendGroupMessage", runId="r", messageId=str(number), text="x" * 200_000)
    with closing(Crowd(served.url, [api.token])) as crowd:
        yield crowd


async def on_one_socket(crowd, document):
    link = await crowd.link()
    await link.upgrade()
    await link.send(b"".join(subscribe(number, body(document)) for number in range(40)))


async def unread_socket_queries(crowd):
    await on_one_socket(crowd, QUERY)


async def unread_subscriptions(crowd):
    await on_one_socket(crowd, FEED)


async def unread_http_answers(crowd):
    for _ in range(40):
        link = await crowd.link()
        await link.send(link.post(body(QUERY)))


async def half_sent_socket_messages(crowd):
    half = memoryview(LONG_PING)[:-1]
    for link in [await crowd.link() for _ in range(100)]:
        await link.upgrade()
        link.writer.write(half)


async def half_sent_bodies(crowd):
    half = (await crowd.link()).post(body(QUERY).ljust(limits.MAX_REQUEST_BYTES))[:-1]
    for _ in range(100):
        (await crowd.link()).writer.write(half)


@pytest.mark.parametrize(
    "noise",
    [
        unread_socket_queries,
        unread_subscriptions,
        unread_http_answers,
        half_sent_socket_messages,
        half_sent_bodies,
    ],
)
async def test_a_stuck_token_has_only_its_share_of_memory_and_another_is_served(server, served, crowd, noise):
    other = await server.client("admin")
    await noise(crowd)
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        neighbour = clients.Client(http, served.url, other.token)
        for _ in range(3):
            await neighbour.query(QUERY, unused="x" * 1_000_000)
            assert peak_megabytes(served) < 300


async def test_many_prompt_readers_take_turns_and_are_all_answered(served, crowd):
    links = [await crowd.link() for _ in range(32)]
    request = body(QUERY)
    assert await asyncio.gather(*(link.ask(request) for link in links)) == ["answered"] * 32
    assert peak_megabytes(served) < 300


@pytest.mark.parametrize("stays_open", [True, False])
async def test_a_socket_keeps_nothing_of_its_last_message(served, api, stays_open):
    before = peak_megabytes(served)
    with closing(Crowd(served.url, [api.token])) as crowd:
        for _ in range(25):
            link = await crowd.link()
            await link.upgrade()
            await link.send(LONG_PING)
            await link.message()
            if not stays_open:
                link.writer.close()
        assert peak_megabytes(served) - before < 60
