"""How long `runroster import` takes against a plain COPY of the rows it writes, and in how much memory.

python benchmarks/legacy_import.py [--runs N] [--runs-per-conversation N]
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from runroster.db.engine import connections
from runroster.importer import store
from runroster.migrations import runner
from runroster.postgres import cluster

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import databases, legacy

MEMBERS = ("researcher", "writer", "editor", "reviewer")
START = datetime(2025, 1, 1, tzinfo=UTC)


class Result(NamedTuple):
    runs: int
    rows: int
    import_seconds: float
    copy_seconds: float
    peak_megabytes: float


def generate(path: Path, runs: int, runs_per_conversation: int) -> None:
    """Each Run has four workers with a Turn each, a message and a task. Ids are random and Conversations overlap."""
    numbers = random.Random(0)

    def new_id() -> str:
        return str(UUID(int=numbers.getrandbits(128), version=4))

    roster = legacy.snapshot(**{member: f"{member}-agent" for member in MEMBERS})
    roots = [new_id() for _ in range(max(1, runs // runs_per_conversation))]
    with closing(legacy.File(path)) as file:
        for root in roots:
            file.session(root, name="A Conversation")
        for n in range(runs):
            run_id, root = new_id(), roots[n % len(roots)]
            at = {"created_at": (START + timedelta(seconds=n, microseconds=n)).isoformat()}
            status = "running" if n >= runs - len(roots) // 10 else "completed"
            file.run(run_id, root, status, org_snapshot_json=roster, summary="What was done.", **at)
            for member in MEMBERS:
                worker = new_id()
                file.session(worker, root, member, f"{member}-agent", name=member, **at)
                file.turn(worker, run_id, **at)
            file.mail(run_id, "writer", "Please draft the announcement.", read_at=legacy.LATER, **at)
            file.task("draft", run_id, "completed", owner="writer", **at)


@contextmanager
def fresh_database(cluster_url: str, name: str) -> Iterator[str]:
    databases.execute_now(cluster_url, f"CREATE DATABASE {name}")
    url = databases.named(cluster_url, name)
    asyncio.run(runner.migrate(url))
    # Neither side pays for writing out what the one before it left in the buffers.
    databases.execute_now(url, "CHECKPOINT")
    yield url
    databases.execute_now(cluster_url, f"DROP DATABASE {name} WITH (FORCE)")


def time_import(file: Path, url: str, runs: int) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, its start included."""
    command = [Path(sys.executable).with_name("runroster"), "import", file, "--json"]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | {"RUNROSTER_DATABASE_URL": url}, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"The import ended with status {process.returncode}.")
        output.seek(0)
        report = json.load(output)
    if report["imported"]["agent_org_runs"] != runs or report["leftBehind"]:
        sys.exit(f"The import was not whole: {report}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


async def export(url: str, folder: Path, runs: int) -> None:
    connection = await connections.connect(url)
    workers = await connection.fetchval("SELECT count(*) FROM agent_org_run_sessions WHERE role = 'WORKER'")
    if workers != runs * len(MEMBERS):
        sys.exit(f"The import mapped {workers:,} workers.")
    for table in store.TABLES:
        await connection.copy_from_table(table.name, output=folder / table.name, format="binary")
    await connection.close()


async def time_copy(url: str, folder: Path) -> tuple[float, int]:
    """Seconds and rows of one binary COPY for each table, with the import's own planner settings."""
    connection = await connections.connect(url)
    rows, started = 0, time.perf_counter()
    async with connection.transaction():
        await connection.execute(store.PREPARE)
        for table in store.TABLES:
            done = await connection.copy_to_table(table.name, source=folder / table.name, format="binary")
            rows += int(done.split()[-1])
    seconds = time.perf_counter() - started
    await connection.close()
    return seconds, rows


def measure(cluster_url: str, runs: int, runs_per_conversation: int) -> Result:
    with tempfile.TemporaryDirectory(prefix="runroster-legacy-") as name:
        folder = Path(name)
        generate(folder / "sessions.db", runs, runs_per_conversation)
        with fresh_database(cluster_url, "imported") as url:
            import_seconds, peak_megabytes = time_import(folder / "sessions.db", url, runs)
            asyncio.run(export(url, folder, runs))
        with fresh_database(cluster_url, "copied") as url:
            copy_seconds, rows = asyncio.run(time_copy(url, folder))
    return Result(runs, rows, import_seconds, copy_seconds, peak_megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200_000, help="each has four workers")
    parser.add_argument("--runs-per-conversation", type=int, default=10)
    options = parser.parse_args()
    if options.runs < 10 or options.runs_per_conversation < 1:
        parser.error("needs at least 10 Runs, and one in each Conversation")
    print(f"{'Runs':>9} {'Rows':>11} {'Import s':>9} {'COPY s':>9} {'Ratio':>6} {'Peak MB':>8}")
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="runroster-benchmark-") as folder:
        # As root the server runs as another user, who must be able to pass through.
        Path(folder).chmod(0o711)
        with cluster.running(Path(folder, "data")) as url:
            for runs in (options.runs // 10, options.runs):
                results.append(result := measure(url, runs, options.runs_per_conversation))
                imported, copied = result.import_seconds, result.copy_seconds
                times = f"{imported:9.1f} {copied:9.1f} {imported / copied:6.2f}"
                print(f"{runs:9,} {result.rows:11,} {times} {result.peak_megabytes:8.0f}", flush=True)
    small, large = results
    print(
        f"Ten times the Runs took {large.import_seconds / small.import_seconds:.1f} times as long, "
        f"in {large.peak_megabytes / small.peak_megabytes:.2f} times the memory."
    )


if __name__ == "__main__":
    main()
