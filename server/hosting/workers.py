"""Several serving processes on one listening socket. One that dies is replaced.

uvicorn's supervisor fails tests/server/hosting: its workers outlive it, and cannot fail /readyz while they drain.
It also stops every worker when a replacement cannot start, as happens during an outage of the database.
"""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from prometheus_client import multiprocess

from ...db.errors import Code, Refusal
from .. import logs, metrics
from ..settings import Settings

POLL_SECONDS = 0.1


class Supervisor:
    def __init__(self, settings: Settings, listener: socket.socket) -> None:
        self._settings = settings
        self._listener = listener
        self._workers: list[BaseProcess] = []
        self._stopping = False

    def run(self, count: int, on_ready: Callable[[], None]) -> None:
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, self._request_stop))
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="runroster-metrics-"))
            os.environ[metrics.SHARED_FOLDER] = folder
            stack.callback(os.environ.pop, metrics.SHARED_FOLDER)
            stack.callback(self._stop)

            pipes = [self._spawn() for _ in range(count)]
            if all(map(self._wait_until_serving, pipes)):
                on_ready()
            while not self._stopping:
                wait([worker.sentinel for worker in self._workers], POLL_SECONDS)
                self._replace_dead_workers(count)

    def _request_stop(self, *_: object) -> None:
        self._stopping = True

    def _spawn(self) -> Any:
        # Spawned and not forked, so that a worker inherits no lock, thread or connection.
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        with sender:
            worker = context.Process(target=_work, args=(self._settings, self._listener, sender))
            worker.start()
        self._workers.append(worker)
        return receiver

    def _wait_until_serving(self, pipe: Connection) -> bool:
        """Raises the reason if the worker cannot serve. Returns False if a signal to stop came first."""
        with pipe:
            while not (self._stopping or pipe.poll(POLL_SECONDS)):
                pass
            if self._stopping:
                return False
            try:
                problem = pipe.recv()
            except EOFError:
                problem = "A worker process died while starting."
        if problem:
            raise Refusal(Code.UNAVAILABLE, problem)
        return True

    def _replace_dead_workers(self, count: int) -> None:
        for worker in [worker for worker in self._workers if not worker.is_alive()]:
            self._workers.remove(worker)
            multiprocess.mark_process_dead(worker.pid)
            if not self._stopping:
                logs.write(logging.ERROR, "A worker process died", worker=worker.pid, status=worker.exitcode)
        if len(self._workers) < count and not self._stopping:
            # If the database is away just now, the other workers stay up and the next round tries again.
            with suppress(Refusal):
                self._wait_until_serving(self._spawn())

    def _stop(self) -> None:
        self._listener.close()
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.join()


def _work(settings: Settings, listener: socket.socket, sender: Connection) -> None:
    from . import process  # Imported here, so that the supervisor never holds the schema in memory.

    def report(problem: str | None = None) -> None:
        with suppress(BrokenPipeError):
            sender.send(problem)

    logs.configure(settings.log_level)
    try:
        process.serve(settings, listener, report)
    except Refusal as refusal:
        report(refusal.message)
