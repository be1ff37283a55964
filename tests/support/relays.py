"""A proxy on loopback that gives each client a backend of its own, as the direct endpoint of Neon does."""

import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

from runroster.db.engine import urls

MADE_UP_ID = (2**31 - 1).to_bytes(4)


class Relay(socketserver.ThreadingTCPServer):
    """`target` and `delay` may be changed while it runs, and apply to new connections."""

    daemon_threads = True

    def __init__(self, target, makes_up_ids):
        super().__init__(("127.0.0.1", 0), _Client)
        self.target, self.makes_up_ids, self.delay = target, makes_up_ids, 0
        self.accepted = 0
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = self.url_with(self.address)

    def url_with(self, hosts, query=""):
        keywords = urls.parse(self.target)
        return f"postgresql://{keywords['user']}@{hosts}/{keywords['dbname']}?sslmode=disable&{query}"


class _Client(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.accepted += 1
        time.sleep(self.server.delay)
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        target = urls.parse(self.server.target)
        with socket.socket(socket.AF_UNIX) as backend, backend.makefile("rb") as answers, suppress(OSError):
            backend.connect(f"{target['host']}/.s.PGSQL.{target['port']}")
            threading.Thread(target=self._forward, args=[backend], daemon=True).start()
            while header := answers.read(5):
                body = answers.read(int.from_bytes(header[1:]) - 4)
                # BackendKeyData starts with the process id.
                if header.startswith(b"K") and self.server.makes_up_ids:
                    body = MADE_UP_ID + body[4:]
                self.request.sendall(header + body)

    def _forward(self, backend):
        with suppress(OSError):
            while data := self.request.recv(65536):
                backend.sendall(data)
            backend.shutdown(socket.SHUT_WR)


@contextmanager
def running(url, makes_up_ids=False):
    with Relay(url, makes_up_ids) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
