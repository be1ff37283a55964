"""The `runroster` command, run as a user runs it."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

PROGRAM = Path(sys.executable).with_name("runroster")


def until(condition, seconds=60):
    """Polls until `condition()` gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def processes_of(data_dir):
    """The living processes of the private PostgreSQL in `data_dir`, and its keeper."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(data_dir) in process.cmdline() or Path(process.cwd()).is_relative_to(data_dir):
                found.append(process)
    return found


def postmaster_id(data_dir):
    return int((data_dir / "postgres/data/postmaster.pid").read_text().split()[0])


@dataclass
class Serving:
    process: subprocess.Popen
    url: str
    output: str

    @property
    def token(self):
        match = re.search(r"^Admin token.*: (\S+)$", self.output, re.MULTILINE)
        return match and match[1]

    def post(self, token, query, **variables):
        body = {"query": query, "variables": variables}
        return httpx.post(self.url, json=body, headers={"Authorization": f"Bearer {token}"}, timeout=60)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(60)


class Commands:
    """`Commands(database_url=url)` or `Commands(data_dir=path)`: each keyword is a RUNROSTER_ variable."""

    def __init__(self, **settings):
        assert settings.keys() & {"database_url", "data_dir"}, "a test must never reach the user's own data"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RUNROSTER_")}
        settings.setdefault("postgres_bin", os.environ.get("RUNROSTER_POSTGRES_BIN", ""))
        self.environment = inherited | {f"RUNROSTER_{name.upper()}": str(v) for name, v in settings.items()}

    def start(self, *arguments, stderr=subprocess.PIPE):
        return subprocess.Popen(
            [PROGRAM, *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            encoding="utf-8",
            start_new_session=True,
        )

    def output(self, *arguments):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=120)
        assert process.returncode == 0, stderr
        return stdout

    def failure(self, *arguments):
        """The message of a command that must fail with one line and exit status 1."""
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=120)
        assert (process.returncode, stdout, stderr.count("\n")) == (1, "", 1), stderr
        return stderr.removeprefix("Error: ").rstrip("\n")

    @contextmanager
    def serving(self, *arguments):
        with self.replicas(1, *arguments) as [server]:
            yield server

    @contextmanager
    def replicas(self, count, *arguments):
        processes = [self.start("serve", "--port", "0", *arguments, stderr=None) for _ in range(count)]
        try:
            yield [_when_ready(process) for process in processes]
        finally:
            for process in processes:
                process.terminate()
            for process in processes:
                process.communicate(timeout=60)


def _when_ready(process):
    output = ""
    for line in process.stdout:
        output += line
        if match := re.match(r"Runroster is ready at (\S+)", line):
            return Serving(process, match[1], output)
    raise AssertionError(f"serve ended with status {process.wait()}")
