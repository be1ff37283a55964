"""A `runroster serve` process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from . import processes

_PROGRAM = Path(sys.executable).with_name("runroster")


class Replica:
    def __init__(self, log: Path, database_url: str) -> None:
        # None while it is down, so that no client calls a port that another program may have taken.
        self.port: int | None = None
        self._log, self._greeting = log, log.with_suffix(".out")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RUNROSTER_")}
        self._environment = inherited | {
            "RUNROSTER_DATABASE_URL": database_url,
            "RUNROSTER_LOG_LEVEL": "error",
        }
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        self._spawn()
        self.port = await processes.until(self._announced_port, "a server to start")

    def kill(self) -> None:
        self.port = None
        processes.kill(self._process)

    def require_alive(self) -> None:
        if self._process and self._process.poll() is not None:
            self.port = None
            raise processes.Stuck(f"A server exited by itself:\n{self._log.read_text()[-2000:]}")

    def errors(self) -> list[str]:
        """What it logged as an error, or wrote past its logger, in all its lives."""
        return [_summary(line) for line in self._log.read_text().splitlines()]

    def _spawn(self) -> None:
        with self._log.open("a") as log, self._greeting.open("w") as greeting:
            self._process = subprocess.Popen(
                [_PROGRAM, "serve", "--port", "0"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=greeting,
                stderr=log,
                start_new_session=True,
            )

    async def _announced_port(self) -> int | None:
        self.require_alive()
        match = re.search(r"ready at http://127\.0\.0\.1:(\d+)/", self._greeting.read_text())
        return int(match[1]) if match else None


def _summary(line: str) -> str:
    try:
        record = json.loads(line)
    except ValueError:
        return line
    causes = [f"{cause['type']} at {cause['stack'][-4:]}" for cause in record.get("exceptions", [])]
    return "; ".join([record["message"], *causes])
