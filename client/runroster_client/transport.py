"""Getting a definite answer from the server: by HTTP or a socket, and again after a failure that may pass."""

import asyncio
import io
import json
import logging
import math
import random
import ssl
import urllib.request
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from time import monotonic
from urllib.parse import urlsplit

import aiohttp

from . import sockets
from .errors import RunrosterError
from .records import Json

logger = logging.getLogger(__name__)

MOST_CONNECTIONS = 100
LARGE_BODY_BYTES = 1024 * 1024
CONNECT_SECONDS = 5
# The server gives up on a request after 30 s.
ANSWER_SECONDS = 35
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 2

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Backoff:
    """The pauses between the tries of one thing. The first failure starts the clock."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline: float | None = None
        self._pause = FIRST_PAUSE_SECONDS

    async def after(self, error: RunrosterError) -> None:
        """Waits, or raises the error if it is final or time is up."""
        if error.code != "UNAVAILABLE":
            raise error
        is_first = self._deadline is None
        self._deadline = self._deadline or monotonic() + self._seconds
        if (left := self._deadline - monotonic()) <= 0:
            raise error
        logger.log(logging.WARNING if is_first else logging.DEBUG, "Retrying after %s", error)
        await asyncio.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)


class Transport:
    def __init__(self, url: str, token: str, tls: ssl.SSLContext | None) -> None:
        address = urlsplit(url.strip())
        if address.scheme not in ("http", "https") or not address.hostname or address.username:
            raise ValueError("url must be like http://127.0.0.1:8000/graphql, with no user or password.")
        if not (token.strip() and token.strip().isascii() and token.strip().isprintable()):
            raise ValueError("token must be one that `runroster token create` or `create_token` gave.")
        self._url = address._replace(path=address.path.rstrip("/") or "/graphql").geturl()
        self._authorization = f"Bearer {token.strip()}"
        self._tls = tls
        # aiohttp's own `trust_env` would look for the proxy again in a thread for each request.
        is_direct = urllib.request.proxy_bypass(address.netloc)
        self._proxy = None if is_direct else urllib.request.getproxies().get(address.scheme)
        self._session: aiohttp.ClientSession | None = None
        self._is_closed = False
        # Feeds hold connections too, so the limit is not the connector's: they could leave none for requests.
        self._connections = asyncio.Semaphore(MOST_CONNECTIONS)
        self._posting = 0
        self._shared = sockets.SharedSocket(self._open_socket)

    async def close(self) -> None:
        self._is_closed = True
        await self._shared.close()
        if self._session is not None:
            await self._session.close()

    async def request(self, document: str, variables: Json, retry_seconds: float, *, shared: bool) -> Json:
        """The answer's data. Only what is safe to send twice may be `shared`."""
        body = _encode({"query": document, "variables": variables})
        answer = await self._shared.ask(body) if shared else None
        backoff = None
        while True:
            try:
                answer = answer or await self._post(body)
                if "errors" in answer:
                    raise RunrosterError.of(answer["errors"], answer.get("data"))
                return answer["data"]
            except RunrosterError as error:
                answer, backoff = None, backoff or Backoff(retry_seconds)
                await backoff.after(error)

    async def subscribe(self, document: str, variables: Json) -> AsyncGenerator[Json]:
        """Each answer's data, until the server completes it. It reconnects with `variables` as they are by then."""
        backoff = Backoff(math.inf)
        while True:
            try:
                async with self._open_socket() as socket:
                    payload = {"query": document, "variables": variables}
                    await socket.send_json({"type": "subscribe", "id": "1", "payload": payload})
                    while (message := await sockets.receive(socket))["type"] != "complete":
                        if message["type"] == "error":
                            raise RunrosterError.of(message["payload"])
                        if errors := message["payload"].get("errors"):
                            raise RunrosterError.of(errors)
                        yield message["payload"]["data"]
                        backoff = Backoff(math.inf)
                    return
            except aiohttp.WSServerHandshakeError as error:
                await backoff.after(self._not_runroster(error.status, "a WebSocket handshake"))
            except (aiohttp.ClientError, OSError) as error:
                await backoff.after(self._unreachable(error))
            except RunrosterError as error:
                await backoff.after(error)

    def _http(self) -> aiohttp.ClientSession:
        """Made on first use, so that a Client can be created before there is an event loop."""
        if self._is_closed:
            raise RuntimeError("This Client is closed.")
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
                headers={"Authorization": self._authorization, "Content-Type": "application/json"},
                timeout=aiohttp.ClientTimeout(total=ANSWER_SECONDS, sock_connect=CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
                proxy=self._proxy,
            )
        return self._session

    def _open_socket(self) -> AbstractAsyncContextManager[sockets.Socket]:
        return sockets.opened(self._http(), self._url, self._authorization)

    async def _post(self, body: str) -> Json:
        session, data = self._http(), body.encode()
        # A client that makes one call at a time has little to gain from a socket, and a server has only so many.
        if self._posting:
            self._shared.open_soon()
        # aiohttp wants a large body as a file, which it sends in parts.
        payload = io.BytesIO(data) if len(data) > LARGE_BODY_BYTES else data
        self._posting += 1
        try:
            async with (
                self._connections,
                session.post(self._url, data=payload, allow_redirects=False) as response,
            ):
                content = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error
        finally:
            self._posting -= 1
        if response.status not in (408, 504) and (answer := _graphql_in(content)):
            return answer
        raise self._not_runroster(response.status, "a request")

    def _unreachable(self, error: Exception) -> RunrosterError:
        code = "BAD_ANSWER" if isinstance(error, aiohttp.ClientSSLError) else "UNAVAILABLE"
        return RunrosterError(code, f"No answer from {self._url}: {str(error) or 'it took too long'}")

    def _not_runroster(self, status: int, what: str) -> RunrosterError:
        if status >= 500 or status in (408, 429):
            return RunrosterError(
                "UNAVAILABLE", f"{self._url} answered with HTTP {status}.", {"status": status}
            )
        message = f"{self._url} answered {what} with HTTP {status}, and not as Runroster. Check the URL and any proxy."
        return RunrosterError("BAD_ANSWER", message, {"status": status})


def _graphql_in(content: bytes) -> Json | None:
    """None for what a proxy or another service says."""
    try:
        answer = json.loads(content)
    except ValueError:
        return None
    match answer:
        case {"errors": [{"extensions": {"code": str()}}, *_]}:
            return answer
        case {"data": dict()} if "errors" not in answer:
            return answer
    return None
