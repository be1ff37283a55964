"""A rolling upgrade: a server of the last release goes on writing while the tables are migrated, and afterwards.

The release comes from this repository's git history, and runs on today's dependencies.
"""

import asyncio
import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import httpx

from . import dataset
from .figures import Figure
from .stand import Server, Stand, settle, sql

RELEASE = "00ba61d"
WRITERS = 16
SECONDS_BEFORE_AND_AFTER = 3
TENANT = "upgraded"

_WORK = """mutation($conversation: String!, $old: String!, $run: String!, $worker: String!) {
    cancelRun(input: {runId: $old}) { changed }
    createRun(input: {
        conversationId: $conversation, runId: $run, approvalPolicy: USER,
        workers: [{sessionId: $worker, memberId: "writer", agentId: "writer"}]
    }) { changed }
    createTasks(input: {runId: $run, tasks: [{taskId: "t", subject: "Write", ownerMemberId: "writer"}]}) { changed }
    startTurn(input: {runId: $run, sessionId: $worker, turnId: "t"}) { changed }
    requestApproval(input: {runId: $run, approvalId: "a", memberId: "writer", title: "Plan", content: ""}) { changed }
    finishTurn(input: {sessionId: $worker, turnId: "t", outcome: COMPLETED}) { changed }
    conversation: updateConversation(input: {conversationId: $conversation, labels: [$run]}) { changed }
}"""
_MUTATIONS_IN_WORK = 7
_LISTS = """query($tenant: String!) {
    created: runs(tenant: $tenant, status: [RUNNING]) { nodes { runId } }
    active: runs(tenant: $tenant, orderBy: ACTIVITY) { nodes { runId } }
    pendingApprovals(tenant: $tenant, policy: USER) { nodes { run { runId } } }
    conversations(tenant: $tenant, orderBy: ACTIVITY) { nodes { liveRun { runId } } }
}"""
_CLAIM = 'mutation { claimWakes(input: {claimId: "c", limit: 100, agentIds: ["writer"]}) { wakes { turn { runId } } } }'


def _release_command(folder: Path) -> list[Any]:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "release/runroster")
    start = f"import sys; sys.path.insert(0, {str(folder / 'release')!r}); from runroster.cli.main import main; main()"
    return [sys.executable, "-P", "-c", start]


class _Writers:
    """Each has a Conversation of its own, in which it starts one Run after another through the old server."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.live_runs = {dataset.conversation(c): dataset.run(c, dataset.RUNS_EACH) for c in range(WRITERS)}
        self.writes, self.longest, self.stopping = 0, 0.0, False

    async def run(self) -> None:
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            await asyncio.gather(*(self._write(http, conversation) for conversation in self.live_runs))

    async def _write(self, http: httpx.AsyncClient, conversation: str) -> None:
        for number in count():
            if self.stopping:
                return
            run = f"{conversation}-new-{number}"
            ids = {
                "conversation": conversation,
                "old": self.live_runs[conversation],
                "run": run,
                "worker": f"{run}-w",
            }
            started = time.monotonic()
            headers = {"Authorization": f"Bearer {self._server.token}"}
            answer = (
                await http.post(self._server.url, json={"query": _WORK, "variables": ids}, headers=headers)
            ).json()
            if "errors" in answer:
                raise SystemExit(f"A write of the release failed: {answer['errors'][0]}")
            self.live_runs[conversation] = run
            self.writes, self.longest = (
                self.writes + _MUTATIONS_IN_WORK,
                max(self.longest, time.monotonic() - started),
            )


def measure(stand: Stand) -> Iterator[Figure]:
    release = _release_command(stand.folder)
    with stand.empty_database() as url:
        stand.command(url, "migrate", program=release)
        sql(url, lambda connection: dataset.fill(connection, stand.runs))
        settle(url)
        with stand.runroster(url, release) as old:
            writers = _Writers(old)
            seconds, during = asyncio.run(_upgrade(stand, url, old, writers))
        with stand.runroster(url) as new:
            _check_lists(stand, url, new, set(writers.live_runs.values()))
    yield Figure(
        f"upgrade of {stand.runs:,} Runs", "s", seconds, "the longest request meanwhile", writers.longest
    )
    print(f"The release made {during:,} writes during the upgrade, and none failed.", file=sys.stderr)


async def _upgrade(stand: Stand, url: str, old: Server, writers: _Writers) -> tuple[float, int]:
    writing = asyncio.create_task(writers.run())
    await asyncio.sleep(SECONDS_BEFORE_AND_AFTER)
    started, before = time.monotonic(), writers.writes
    await asyncio.to_thread(stand.command, url, "migrate")
    seconds, during = time.monotonic() - started, writers.writes - before
    await asyncio.to_thread(_give_tenant, stand, url, old, list(writers.live_runs))
    await asyncio.sleep(SECONDS_BEFORE_AND_AFTER)
    writers.stopping = True
    await writing
    return seconds, during


def _give_tenant(stand: Stand, url: str, old: Server, conversations: list[str]) -> None:
    with stand.runroster(url) as new:
        for conversation in conversations:
            given = f'{{conversationId: "{conversation}", tenant: "{TENANT}"}}'
            new.ask({"query": f"mutation {{ updateConversation(input: {given}) {{ changed }} }}"})
    for limit in (("--tenant", TENANT), ("--conversation", conversations[0]), ("--expires-in", "1h")):
        token = stand.command(url, "token", "create", limit[0].strip("-"), "--role", "admin", *limit)
        answer = old.http.post(
            old.url, json={"query": "{ __typename }"}, headers={"Authorization": f"Bearer {token}"}
        )
        if answer.status_code != 401:
            raise SystemExit(f"The release accepted a token made with {limit[0]}.")


def _check_lists(stand: Stand, url: str, new: Server, live_runs: set[str]) -> None:
    new.token = stand.command(url, "token", "create", "pool", "--role", "worker", "--tenant", TENANT)
    found = new.ask({"query": _LISTS, "variables": {"tenant": TENANT}}) | new.ask({"query": _CLAIM})
    for name, answer in found.items():
        if sorted(_run_ids(answer)) != sorted(live_runs):
            raise SystemExit(f"After the upgrade, {name} gives {answer}.")


def _run_ids(value: Any) -> list[str]:
    if isinstance(value, str):
        return [value]
    return [
        run_id for item in (value.values() if isinstance(value, dict) else value) for run_id in _run_ids(item)
    ]
