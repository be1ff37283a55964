"""File locks. The kernel frees them when their holder dies, however it dies, so none is ever stale."""

import fcntl
from typing import IO


def take(file: IO[bytes], *, shared: bool = False) -> None:
    """Wait for the lock. It is held until the file is closed."""
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)


def try_take(file: IO[bytes], *, shared: bool = False) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
    except BlockingIOError:
        return False
    return True
