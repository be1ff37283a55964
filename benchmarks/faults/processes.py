"""Killing or freezing a process with all that it started, and waiting for a condition."""

import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

PATIENCE_SECONDS = 120


class Stuck(Exception):
    """The trial cannot go on."""


async def until[T](condition: Callable[[], Awaitable[T | None]], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := await condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"Waited {PATIENCE_SECONDS} s for {what}.")
        await asyncio.sleep(0.05)
    return result


def _family(process: subprocess.Popen[Any]) -> list[psutil.Process]:
    """Each of PostgreSQL's processes leads a group of its own, so they are found by descent."""
    parent = psutil.Process(process.pid)
    # Stopped first, so that it cannot start a child after they were listed.
    parent.suspend()
    return [parent, *parent.children(recursive=True)]


@contextmanager
def frozen(process: subprocess.Popen[Any]) -> Iterator[None]:
    """SIGSTOP, and SIGCONT afterwards."""
    family = _family(process)
    try:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.suspend()
                while member.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                    time.sleep(0.001)
        yield
    finally:
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.resume()


def kill(process: subprocess.Popen[Any] | None) -> None:
    """SIGKILL."""
    if process is None or process.poll() is not None:
        return
    family = _family(process)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)
