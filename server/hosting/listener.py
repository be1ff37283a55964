"""Listens on a port and serves, in this process or in several."""

import errno
import resource
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .. import logs
from ..settings import Settings

# The kernel drops a peer that has taken no byte for this long, and with it what we buffered for it.
STALLED_PEER_SECONDS = 60


class CannotListen(OSError):
    """The address is taken, forbidden or unknown. The message says which."""


def serve(database_url: str, host: str, port: int, workers: int, on_ready: Callable[[int], None]) -> None:
    """Blocks until SIGINT or SIGTERM, drains and returns. The database must be migrated already."""
    settings = Settings.from_environment(database_url)
    logs.configure(settings.log_level)
    _allow_many_sockets()
    with _listen(host, port) as listener:
        ready = partial(on_ready, listener.getsockname()[1])
        if workers == 1:
            from . import process

            process.serve(settings, listener, ready)
        else:
            from .workers import Supervisor

            Supervisor(settings, listener).run(workers, ready)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host.strip("[]"), port, family, socket.SOCK_STREAM)[0][4]
        listener = socket.create_server(address, family=family, backlog=2048)
    except socket.gaierror, UnicodeError:
        raise CannotListen(f"The host {host!r} is unknown. Check --host.") from None
    except OSError as error:
        reasons = {
            errno.EADDRINUSE: "the port is already in use. Choose another with --port",
            errno.EACCES: "this user may not open that port. Choose another with --port",
            errno.EADDRNOTAVAIL: "that is not an address of this machine. Check --host",
        }
        reason = reasons.get(error.errno or 0, error.strerror)
        raise CannotListen(f"Cannot listen on {host}:{port}: {reason}.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_PEER_SECONDS * 1000)
    return listener


def _allow_many_sockets() -> None:
    """The usual soft limit of 1,024 open files is below the default number of sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
