"""One private PostgreSQL for all commands: the first to come starts it, and the last to leave stops it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

from ..db.errors import Code, Refusal
from . import locks, programs
from .account import is_root
from .home import USER, Home, folder_in

# Long enough to replay a full write-ahead log after a crash.
_START_SECONDS = 300
_POLL_SECONDS = 0.01
_CONFIGURATION = """
# Runroster's defaults. ALTER SYSTEM overrides them.
shared_buffers = 256MB
maintenance_work_mem = 128MB
max_connections = 200
max_wal_size = 2GB
random_page_cost = 1.1
jit = off
timezone = UTC
# Refused writes are routine, and their errors quote users' text.
log_min_messages = log
log_checkpoints = off
"""


def default_data_dir() -> Path:
    try:
        return Path("/var/lib/runroster") if is_root() else platformdirs.user_data_path("runroster")
    except RuntimeError as error:
        message = (
            "This user has no home folder for a database. Set RUNROSTER_DATABASE_URL or RUNROSTER_DATA_DIR."
        )
        raise Refusal(Code.INVALID_INPUT, message) from error


def is_absent(data_dir: Path) -> bool:
    """Whether no cluster was made there yet. A folder that cannot be looked into may hold one."""
    try:
        (folder_in(data_dir) / "data").lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


@contextmanager
def running(data_dir: Path) -> Iterator[str]:
    """The URL of the cluster in `data_dir`, which is kept running for as long as anyone is in this block."""
    with ExitStack() as stack:
        try:
            home = Home.create(data_dir)
            use = stack.enter_context(home.open("users.lock"))
            stack.callback(_leave, home, use)
            _join(home, use)
        except OSError as error:
            message = f"The data folder {data_dir} cannot be used: {error.strerror}. Set RUNROSTER_DATA_DIR."
            raise Refusal(Code.UNAVAILABLE, message) from error
        yield home.url()


@contextmanager
def _door(home: Home) -> Iterator[None]:
    """Users come and go one at a time."""
    with home.open("door.lock") as door:
        locks.take(door)
        yield


def _join(home: Home, use: IO[bytes]) -> None:
    with _door(home):
        locks.take(use, shared=True)
        if _is_free(home, "keeper.lock"):
            _start(home)
        _wait_until_ready(home)


def _leave(home: Home, use: IO[bytes]) -> None:
    # If the folder was deleted meanwhile there is nothing to wait on, and the keeper still stops the server.
    with suppress(FileNotFoundError), _door(home):
        use.close()
        while not _has_users(home):
            if _is_free(home, "keeper.lock"):
                _stop_orphan(home)
                home.remove_socket_folder()
                return
            time.sleep(_POLL_SECONDS)


def _is_free(home: Home, lock: str, *, shared: bool = False) -> bool:
    with home.open(lock) as file:
        return locks.try_take(file, shared=shared)


def _has_users(home: Home) -> bool:
    # Held, but not shared, means that the keeper has it and is stopping.
    return not _is_free(home, "users.lock") and _is_free(home, "users.lock", shared=True)


def _start(home: Home) -> None:
    folder = programs.locate(home.major())
    if not home.data.exists():
        _initialise(home, folder)
    _stop_orphan(home)
    home.make_socket_folder()
    with suppress(FileNotFoundError):
        home.log.replace(home.log.with_suffix(".log.old"))
    with home.open("keeper.lock") as lock, home.open(home.log.name) as log:
        locks.take(lock)
        # In a session of its own, Ctrl-C in one terminal does not stop the server under the others.
        subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.keeper", home.path.parent],
            env=os.environ | {"RUNROSTER_POSTGRES_BIN": str(folder)},
            stdin=lock,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _initialise(home: Home, folder: Path) -> None:
    """Made aside and then renamed, so that an interrupted first start leaves no half-made cluster."""
    draft = home.path / "data.new"
    with home.open("initdb.lock") as lock, home.reachable() as (path, descriptors):
        # initdb holds this too, because it goes on writing if the command that started it is killed.
        locks.take(lock)
        shutil.rmtree(draft, ignore_errors=True)
        options = [f"--username={USER}", "--auth=trust", "--encoding=UTF8", "--locale=C", "--data-checksums"]
        command = [folder / "initdb", *options, path / draft.name]
        result = home.account.run(command, pass_fds=[lock.fileno(), *descriptors])
    if result.returncode:
        raise _failure(home, "could not be created", result.stderr)
    with (draft / "postgresql.conf").open("a") as configuration:
        configuration.write(_CONFIGURATION)
    draft.rename(home.data)


def _stop_orphan(home: Home) -> None:
    """Stop a server whose keeper was killed."""
    if server := home.listening_server():
        os.kill(server[0], signal.SIGINT)
        deadline = time.monotonic() + _START_SECONDS
        while (home.data / "postmaster.pid").exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _wait_until_ready(home: Home) -> None:
    deadline = time.monotonic() + _START_SECONDS
    earlier_failure = home.last_failed_start()
    while not home.is_ready():
        has_failed = _is_free(home, "keeper.lock") or home.last_failed_start() != earlier_failure
        if has_failed or time.monotonic() > deadline:
            raise _failure(
                home, f"did not start (see {home.log.name} there)", home.log.read_text(errors="replace")
            )
        time.sleep(_POLL_SECONDS)


def _failure(home: Home, what: str, output: str) -> Refusal:
    output = re.sub(r"/proc/self/fd/\d+/", "", output)
    # Clients that come too early are turned away with "the database system is", which is never the cause.
    errors = re.findall(r"(?:FATAL|PANIC|error):\s+(?!\s|the database system is)(.+)", output)
    causes = errors[-2:] or output.splitlines()[-1:]
    cause = "; ".join(dict.fromkeys(causes)).rstrip(".") or "it gave no reason"
    if home.disk_is_full():
        cause = "its disk is full. Free some space"
    return Refusal(Code.UNAVAILABLE, f"The private PostgreSQL in {home.path} {what}: {cause}.")
