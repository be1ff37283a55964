"""A reverse proxy on loopback that ends TLS and serves Runroster under a path prefix."""

import asyncio
import re
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

from support.browsers import FAR_HOST

_PREFIX = re.compile(rb"\A(GET|POST) /runroster/")
_BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/html\r\nConnection: close\r\n\r\n<h1>502</h1>"


class Proxy:
    """`target` is a server's URL, or None while there is none. It applies to new connections."""

    def __init__(self, target):
        self.target, self.passes_websockets = target, True
        self.url = ""
        self.clients = set()

    def cut_connections(self):
        for client in list(self.clients):
            client.transport.abort()

    async def serve(self, reader, writer):
        self.clients.add(writer)
        with suppress(OSError):
            if first := await reader.read(65536):
                await self._relay(first, reader, writer)
        self.clients.discard(writer)
        writer.close()

    async def _relay(self, first, reader, writer):
        if self.target is None or (b"Upgrade: websocket" in first and not self.passes_websockets):
            return writer.write(_BAD_GATEWAY)
        answers, requests = await asyncio.open_connection("127.0.0.1", httpx.URL(self.target).port)
        requests.write(_PREFIX.sub(rb"\1 /", first))
        return await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(_PREFIX.sub(rb"\1 /", data))
    writer.close()


def _tls(folder):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = folder / "proxy.key", folder / "proxy.crt"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={FAR_HOST}"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@asynccontextmanager
async def running(target, folder):
    proxy = Proxy(target)
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=_tls(folder)) as listener:
        proxy.url = f"https://{FAR_HOST}:{listener.sockets[0].getsockname()[1]}/runroster/graphql"
        try:
            yield proxy
        finally:
            listener.close()
            while proxy.clients:
                proxy.cut_connections()
                await asyncio.sleep(0.01)
