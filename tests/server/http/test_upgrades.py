"""Requests that offer HTTP/2, as Java's HttpClient and `curl --http2` do, are served over HTTP/1.1."""

import asyncio
import json
import re
from urllib.parse import urlsplit

import pytest

OFFER = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"


@pytest.fixture
async def connection(api):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(api.url).port)
    yield reader, writer
    writer.close()


def post(api, alias, offer=OFFER, chunked=False, padding=0, version="1.1"):
    """The headers and the body of a query whose answer is `answered(alias)`."""
    body = json.dumps({"query": f"{{ {alias}: __typename }}"}) + " " * padding
    framing = f"Content-Length: {len(body)}"
    if chunked:
        framing = "Transfer-Encoding: chunked"
        body = "".join(f"{len(chunk):x}\r\n{chunk}\r\n" for chunk in (body[:5], body[5:], ""))
    headers = (
        f"POST /graphql HTTP/{version}\r\nHost: localhost\r\n{offer}Authorization: Bearer {api.token}\r\n"
        f"Content-Type: application/json\r\n{framing}\r\n\r\n"
    )
    return headers.encode(), body.encode()


def answered(alias):
    return 200, {"data": {alias: "Query"}}


async def response(reader):
    async with asyncio.timeout(20):
        headers = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
    return int(headers.split()[1]), json.loads(body)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("padding", [0, 1_000_000])
async def test_each_post_on_a_connection_keeps_its_body(api, connection, chunked, padding, caplog):
    reader, writer = connection
    for alias, offer in (("first", OFFER), ("second", OFFER), ("plain", "")):
        writer.write(b"".join(post(api, alias, offer, chunked, padding)))
        assert await response(reader) == answered(alias)
    assert caplog.messages == []


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_request_may_arrive_a_few_bytes_at_a_time(api, connection, chunked):
    reader, writer = connection
    data = b"".join(post(api, "slow", chunked=chunked))
    for start in range(0, len(data), 7):
        writer.write(data[start : start + 7])
        await asyncio.sleep(0.001)
    assert await response(reader) == answered("slow")


async def test_a_body_may_wait_for_100_continue(api, connection):
    reader, writer = connection
    headers, body = post(api, "asked", f"{OFFER}Expect: 100-continue\r\n")
    writer.write(headers)
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(body)
    assert await response(reader) == answered("asked")


async def test_pipelined_offers_are_answered_in_order(api, connection):
    reader, writer = connection
    get = f"GET /healthz HTTP/1.1\r\nHost: localhost\r\n{OFFER}\r\n".encode()
    writer.write(b"".join([*post(api, "a"), get, *post(api, "b", chunked=True), *post(api, "c", "")]))
    expected = [answered("a"), (200, {"status": "ok"}), answered("b"), answered("c")]
    assert [await response(reader) for _ in expected] == expected


@pytest.mark.parametrize(
    ("offer", "version"),
    [
        ("Connection: close, Upgrade\r\nUpgrade: h2c\r\n", "1.1"),
        ("Connection: close, Upgrade\r\nUpgrade: websocket\r\n", "1.1"),
        ("Connection: Upgrade\r\nUpgrade: TLS/1.2\r\n", "1.0"),
    ],
)
async def test_the_last_post_of_a_connection_keeps_its_body_whatever_it_offers(
    api, connection, offer, version
):
    reader, writer = connection
    writer.write(b"".join(post(api, "last", offer, version=version)))
    assert await response(reader) == answered("last")
    assert await asyncio.wait_for(reader.read(), 20) == b""


async def test_a_body_that_looks_like_a_request_is_not_run_as_one(api, connection):
    reader, writer = connection
    inner = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    headers = re.sub(rb"Length: \d+", b"Length: %d" % len(inner), post(api, "outer")[0])
    writer.write(headers)
    await api.query("{ __typename }")
    writer.write(inner + b"".join(post(api, "next")))
    assert (await response(reader))[0] == 400
    assert await response(reader) == answered("next")


@pytest.mark.parametrize(
    "line", ["CONNECT /graphql HTTP/1.1", "POST /graphql HTTP/1.1\r\nTransfer-Encoding: zip"]
)
async def test_a_request_that_is_bad_without_its_offer_is_refused_with_it(connection, line):
    reader, writer = connection
    writer.write(f"{line}\r\nHost: localhost\r\n{OFFER}\r\nrest".encode())
    assert (await asyncio.wait_for(reader.readline(), 20)).startswith(b"HTTP/1.1 40")
