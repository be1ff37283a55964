"""The postmaster's parent: a small process that restarts it if it dies, and stops it after its last user.

Users hold `users.lock` shared, so the keeper gets it when the last has left or been killed. Its standard
input is `keeper.lock`, which tells them that it is alive.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from . import locks
from .home import PORT, SERVER_SOCKET_FOLDER, Home

_POLL_SECONDS = 0.2
# A start can fail for a moment, while the children of a killed server are still leaving.
_PATIENCE_SECONDS = 3
# On the command line, where no configuration file overrides them.
_SETTINGS = (
    "listen_addresses=",
    f"unix_socket_directories={SERVER_SOCKET_FOLDER}",
    f"port={PORT}",
    "fsync=on",
    # The keeper restarts it. On a full disk PostgreSQL's own restarts would go on for ever, and unseen.
    "restart_after_crash=off",
)


def keep(home: Home, programs: Path) -> None:
    unused = threading.Event()
    users = home.open("users.lock")

    def wait_for_users() -> None:
        locks.take(users)
        unused.set()

    threading.Thread(target=wait_for_users, daemon=True).start()
    # A server that never came up would fail again, and its first user is waiting to hear why.
    if _serve(home, programs, unused):
        _serve_again_until_unused(home, programs, unused)
    home.remove_socket_folder()
    # A newcomer who is waiting for `users.lock` must find no keeper once it has it.
    os.close(0)
    users.close()


def _serve_again_until_unused(home: Home, programs: Path, unused: threading.Event) -> None:
    """Never gives up, since the cause may be mended, but tells those who wait once the failures last."""
    stopped_at, is_failing = time.monotonic(), False
    while not unused.wait(1 if is_failing else _POLL_SECONDS):
        # On a full disk even the preparations fail.
        with suppress(OSError):
            if _serve(home, programs, unused):
                stopped_at = time.monotonic()
        if is_failing := time.monotonic() - stopped_at > _PATIENCE_SECONDS:
            home.note_failed_start()


def _serve(home: Home, programs: Path, unused: threading.Event) -> bool:
    """Run one postmaster until it dies or is not needed. Returns whether it was ever ready."""
    home.inherit_pid_file()
    with home.reachable() as (path, descriptors):
        command = [programs / "postgres", "-D", path / "data", *(f"--{setting}" for setting in _SETTINGS)]
        server = home.account.start(command, pass_fds=descriptors)
    was_ready = False
    while server.poll() is None:
        was_ready = was_ready or home.is_ready()
        if unused.wait(_POLL_SECONDS if was_ready else 0.005):
            # Sent until it stops: a server that has only just started may still ignore it, as its user did.
            server.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                server.wait(_POLL_SECONDS)
    return was_ready


if __name__ == "__main__":
    # The keeper may outlive the command that started it, so it must not be that command's child.
    if os.fork() == 0:
        # A service manager signals every process at once. The keeper has to go last.
        signal.signal(signal.SIGTERM, lambda *_: None)
        keep(Home(Path(sys.argv[1], "postgres")), Path(os.environ["RUNROSTER_POSTGRES_BIN"]))
    os._exit(0)
