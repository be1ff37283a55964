"""Killing a process with all that it started, and waiting for a condition."""

import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

PATIENCE_SECONDS = 120


class Stuck(Exception):
    """The trial cannot go on."""


async def until(condition: Callable[[], Awaitable[T | None]], what: str) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := await condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"Waited {PATIENCE_SECONDS} s for {what}.")
        await asyncio.sleep(0.05)
    return result


def kill(process: subprocess.Popen[Any] | None) -> None:
    """SIGKILL. Each of PostgreSQL's processes leads a group of its own, so they are found by descent."""
    if process is None or process.poll() is not None:
        return
    parent = psutil.Process(process.pid)
    # Stopped first, so that it cannot start a child after they were listed.
    parent.suspend()
    family = [parent, *parent.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)
