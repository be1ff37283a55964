"""The private cluster's folder: its data, socket, log and locks."""

import os
import re
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote

from ..db.errors import Code, Refusal
from .account import Account, is_root

USER = "runroster"
PORT = 5432
# Relative to the data, which is the server's working folder, so no length or character of the path matters.
SERVER_SOCKET_FOLDER = "../socket"
_SOCKET_FILE = f".s.PGSQL.{PORT}"
# sun_path holds 104 bytes on macOS and 108 on Linux.
_LONGEST_SOCKET_PATH = 100

# With less than this, PostgreSQL may be unable even to log why it stops.
_LEAST_FREE_BYTES = 1024 * 1024


def folder_in(data_dir: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(data_dir)), "postgres")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = path / "data"
        self.log = path / "server.log"
        self.socket = path / "socket"
        self.account = Account.owning(path)

    @classmethod
    def create(cls, data_dir: Path) -> Self:
        path = folder_in(data_dir)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        if (names := os.listdir(path)) and "users.lock" not in names:
            message = (
                f"{path} holds files that are not Runroster's. Set RUNROSTER_DATA_DIR to another folder."
            )
            raise Refusal(Code.INVALID_INPUT, message)
        if path.stat().st_uid == 0:
            # initdb needs a user with a name, which the owner of a container's volume may not have.
            owner = Account.owning(path.parent)
            (owner if owner.has_name() else Account.default()).own(path)
        return cls(path)

    def open(self, name: str) -> IO[bytes]:
        """Open a file to append to. Root must not follow a link that the account left here."""
        descriptor = os.open(self.path / name, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self.account.own(self.path / name)
        return open(descriptor, "ab")

    @contextmanager
    def reachable(self) -> Iterator[tuple[Path, list[int]]]:
        """This folder as the account can name it, and the descriptors to hand it for that.

        Root's folder may lie beneath one that is closed to the account, such as /root. An open descriptor
        leads straight to it, and no permission has to be loosened.
        """
        if not (is_root() and os.path.isdir("/proc/self/fd")):
            yield self.path, []
            return
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield Path(f"/proc/self/fd/{descriptor}"), [descriptor]
        finally:
            os.close(descriptor)

    def major(self) -> int | None:
        """The version of PostgreSQL that made the data, if there is any."""
        if not self.data.exists():
            return None
        file = self.data / "PG_VERSION"
        if major := _version_in(file):
            return major
        # Each database has a copy, and the first is the template that every cluster starts with.
        copy = _version_in(self.data / "base/1/PG_VERSION")
        mend = f"If nothing else was lost, write {copy} into it. Otherwise restore" if copy else "Restore"
        message = f"{file} is missing, empty or damaged. {mend} a backup into another RUNROSTER_DATA_DIR."
        raise Refusal(Code.INVALID_INPUT, message)

    def disk_is_full(self) -> bool:
        return shutil.disk_usage(self.path).free < _LEAST_FREE_BYTES

    def note_failed_start(self) -> None:
        """Tell those who wait for the server. A file's time can be set even when its disk is full."""
        with suppress(OSError):
            os.utime(self.path / "keeper.lock", follow_symlinks=False)

    def last_failed_start(self) -> int:
        """A number that changes with each `note_failed_start`."""
        return (self.path / "keeper.lock").stat().st_mtime_ns

    def url(self) -> str:
        folder = quote(str(self.socket.resolve()), safe="")
        return f"postgresql://{USER}@/postgres?host={folder}&port={PORT}&sslmode=disable"

    def make_socket_folder(self) -> None:
        """Make `socket` a private folder, or a link to one if clients could not use its own path."""
        if self._socket_folder_is_private() and _can_hold_socket(self.socket.resolve()):
            return
        if self.socket.is_symlink():
            self.socket.unlink()
        shutil.rmtree(self.socket, ignore_errors=True)
        if _can_hold_socket(self.socket):
            self.socket.mkdir(mode=0o700)
        else:
            # Not TMPDIR, which may itself be long, or closed to the account.
            self.socket.symlink_to(tempfile.mkdtemp(prefix="runroster-", dir="/tmp"))
        self.account.own(self.socket.resolve())

    def remove_socket_folder(self) -> None:
        with suppress(OSError):
            self.socket.resolve().rmdir()
            self.socket.unlink(missing_ok=True)

    def listening_server(self) -> tuple[int, str] | None:
        """The postmaster's id and status. Its pid file outlives a crash, so the socket must vouch for it."""
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(1)
                probe.connect(str(self.socket.resolve() / _SOCKET_FILE))
            lines = (self.data / "postmaster.pid").read_bytes().splitlines()
            return int(lines[0]), lines[-1].strip().decode(errors="replace")
        except OSError, IndexError:
            return None

    def inherit_pid_file(self) -> None:
        """Put the caller's id in a killed server's pid file.

        In a container the old id may be a zombie's, or reused, and PostgreSQL would never start again. It
        does pass over its own parent's id, and still checks that nothing uses the old shared memory.
        """
        with suppress(FileNotFoundError):
            server_id, _, rest = (self.data / "postmaster.pid").read_bytes().partition(b"\n")
            if not server_id:
                # A full disk or a power cut left it empty, and PostgreSQL never starts beside such a file.
                (self.data / "postmaster.pid").unlink()
                (self.socket / f"{_SOCKET_FILE}.lock").unlink()
            # Without this line, someone started that server by hand.
            elif SERVER_SOCKET_FOLDER.encode() in rest.splitlines():
                with self.open("data/postmaster.pid") as file:
                    file.truncate(0)
                    file.write(b"%d\n%s" % (os.getpid(), rest))
                (self.socket / f"{_SOCKET_FILE}.lock").unlink()

    def is_ready(self) -> bool:
        server = self.listening_server()
        return server is not None and server[1] == "ready"

    def _socket_folder_is_private(self) -> bool:
        if not self.socket.is_dir():
            return False
        status = self.socket.stat()
        return status.st_uid == self.account.uid and stat.S_IMODE(status.st_mode) == 0o700


def _version_in(file: Path) -> int | None:
    with suppress(FileNotFoundError):
        if match := re.fullmatch(rb"\s*([1-9][0-9]{0,3})\s*", file.read_bytes()):
            return int(match[1])
    return None


def _can_hold_socket(folder: Path) -> bool:
    # To a client, a comma separates two hosts.
    path = str(folder / _SOCKET_FILE)
    return len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH and "," not in path and path.isprintable()
