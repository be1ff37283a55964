import asyncio
import socket

import pytest

from runroster_client import Client, RunrosterError, sockets, transport
from support import databases, servers


async def send_many(client, count):
    return await asyncio.gather(*(client.send_group_message("r1", "Hi") for _ in range(count)))


async def open_shared_socket(client, wire):
    await asyncio.gather(client.run("r1"), client.run("r1"))

    async def is_in_use():
        await client.update_conversation("c", title="Any")
        return any(b'"next"' in piece for piece in wire.answers)

    await databases.until(is_in_use)


async def stored(sql):
    return sorted(row[0] for row in await sql.fetch("SELECT message_id FROM agent_org_messages"))


@pytest.mark.parametrize("page", [(502, b"<html>"), (503, b'{"errors": ["busy"]}'), (429, b""), (504, b"")])
async def test_a_proxys_passing_failure_is_retried(wired, wire, run, page):
    pages = [page, page]
    wire.page_for = lambda _: pages and pages.pop()
    assert (await wired.run("r1"), pages) == (run, [])


@pytest.mark.parametrize(
    "page", [(200, b"<html>"), (200, b"[]"), (301, b""), (403, b'{"errors": [{"message": "No"}]}')]
)
async def test_an_answer_from_something_else_is_named_at_once(wired, wire, page):
    wire.page_for = lambda _: page
    with pytest.raises(
        RunrosterError, match=f"BAD_ANSWER: {wire.url} answered a request with HTTP {page[0]}"
    ):
        await wired.run("r1")


async def test_it_gives_up_when_its_time_for_retries_is_over():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/graphql"
        async with Client(url, "secret", retry_seconds=0.2) as client, asyncio.timeout(20):
            with pytest.raises(RunrosterError, match=f"UNAVAILABLE: No answer from {url}"):
                await client.run("r1")


async def test_a_request_that_gets_no_answer_is_sent_again(wired, wire, run, monkeypatch):
    async def swallow(_):
        wire.lose_first_answers_to()
        await asyncio.Event().wait()

    monkeypatch.setattr(transport, "ANSWER_SECONDS", 0.5)
    wire.on_answer = swallow
    assert await wired.run("r1") == run


async def test_a_url_and_a_token_may_be_given_as_people_paste_them(server, api, run):
    for url in (f" {server.url}/\n", server.url.removesuffix("/graphql")):
        async with Client(url, f"{api.token}\n") as client:
            assert await client.run("r1") == run
    async with Client(server.url, "unknown") as client:
        with pytest.raises(RunrosterError, match="UNAUTHENTICATED"):
            await client.run("r1")
    with pytest.raises(RuntimeError, match="closed"):
        await client.run("r1")
    for url, token, cause in [
        ("127.0.0.1:8000", "t", "url"),
        (server.url, "", "token"),
        (server.url, "a\nb", "token"),
    ]:
        with pytest.raises(ValueError, match=f"^{cause} must be"):
            Client(url, token)


async def test_it_goes_through_the_environments_proxy(server, api, wire, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", wire.url.removesuffix("/graphql"))
    async with Client(server.url, api.token) as client:
        assert await client.run("r1") is None
    assert wire.requests[0].startswith(f"POST {server.url} ".encode())


async def test_one_call_at_a_time_opens_no_socket(wired, wire, run):
    for _ in range(5):
        await wired.send_group_message("r1", "Hi")
    assert wire.posts() == 5 and not any(piece.startswith(b"GET") for piece in wire.requests)


async def test_writes_that_share_a_socket_each_get_their_own_answer(wired, wire, run):
    await open_shared_socket(wired, wire)
    sends = [
        wired.send_group_message(run_id, "Hi", message_id=f"m{number}")
        for number, run_id in enumerate(["r1", "none", "r1", "r1"])
    ]
    tasks = [asyncio.create_task(send) for send in sends]
    await asyncio.sleep(0)
    tasks[2].cancel()
    first, refused, cancelled, last = await asyncio.gather(*tasks, return_exceptions=True)
    assert (first, refused.code, type(cancelled), last) == ("m0", "NOT_FOUND", asyncio.CancelledError, "m3")
    assert wire.posts("sendGroupMessage") == 0


async def test_writes_on_a_socket_that_is_lost_are_applied_once(wired, wire, run, sql):
    await open_shared_socket(wired, wire)
    not_yet_lost = wire.lose_first_answers_to("sendGroupMessage")
    assert sorted(await send_many(wired, 20)) == await stored(sql)
    assert not not_yet_lost


async def test_a_socket_that_has_gone_silent_is_given_up(wired, wire, run, monkeypatch):
    async def swallow_frames(piece):
        if piece[0] & 0x80:
            await asyncio.Event().wait()

    monkeypatch.setattr(sockets, "PING_SECONDS", 1)
    await open_shared_socket(wired, wire)
    wire.on_answer = swallow_frames
    assert await asyncio.wait_for(wired.send_group_message("r1", "Hi", message_id="m"), 20) == "m"


async def test_input_that_would_close_the_socket_fails_only_its_own_write(wired, wire, run):
    await open_shared_socket(wired, wire)
    huge = wired.send_group_message("r1", "x" * 5_000_000)
    odd = wired.send_group_message("r1", "Hi", metadata={"n": float("nan")})
    fine = wired.send_group_message("r1", "Hi", message_id="m")
    huge, odd, fine = await asyncio.gather(huge, odd, fine, return_exceptions=True)
    assert (huge.code, type(odd), fine) == ("LIMIT_EXCEEDED", ValueError, "m")


async def test_a_server_that_allows_a_socket_few_operations_still_gets_every_write(
    database_url, wired, wire, run, sql
):
    async with servers.running(database_url, max_socket_operations=2) as strict:
        wire.server_url = strict.url
        await open_shared_socket(wired, wire)
        assert sorted(await send_many(wired, 20)) == await stored(sql)
        await wired.close()


async def test_behind_a_proxy_with_no_websockets_only_the_feed_fails(wired, wire, run, sql):
    wire.page_for = lambda request: request.startswith(b"GET") and (400, b"")
    assert sorted([*await send_many(wired, 5), *await send_many(wired, 5)]) == await stored(sql)
    with pytest.raises(RunrosterError, match=r"BAD_ANSWER.*a WebSocket handshake with HTTP 400"):
        await anext(wired.events("c"))


async def test_many_feeds_leave_room_for_requests(server, api, run, monkeypatch):
    monkeypatch.setattr(transport, "MOST_CONNECTIONS", 2)
    async with Client(server.url, api.token) as client, asyncio.timeout(20):
        feeds = [client.events("c", after_sequence=0) for _ in range(3)]
        assert [(await anext(feed)).sequence for feed in feeds] == [1, 1, 1]
        assert await client.run("r1") == run
        for feed in feeds:
            await feed.aclose()
