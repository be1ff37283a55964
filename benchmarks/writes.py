"""Writes through the API, against pgbench running the very statements that they run."""

import asyncio
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any
from unittest import mock

import asyncpg

from runroster.db.actors import SYSTEM
from runroster.db.engine import connections, database
from runroster.postgres import programs
from runroster.server.api import Api

from . import dataset, wrk
from .figures import Figure
from .stand import Server, Stand, settle, sql

CONNECTIONS = 32
# More than either side can do, so that every write has ids of its own.
MOST_PER_SECOND = 4_000
# Numbers are zero-padded to six digits in ids. These stand in for pgbench's variables while statements are recorded.
_FIRST_EMPTY, _NUMBER, _CONVERSATION = 100_000, 999_999, 99
_SEQUENCE = 1_000_000


@dataclass(frozen=True)
class Write:
    name: str
    query: str
    # For a number that is never repeated, and a Conversation with a live Run.
    variables: Callable[[int, int], dict[str, Any]]


def _live(c: int) -> str:
    return dataset.run(c, dataset.RUNS_EACH)


CREATE_RUN = Write(
    "createRun",
    "mutation($input: CreateRunInput!) { createRun(input: $input) { changed run { runId number } } }",
    lambda n, c: {
        "input": {
            "conversationId": dataset.conversation(n),
            "runId": dataset.run(n, 1),
            "goal": "Write the report",
            "workers": [
                {"sessionId": dataset.worker(n, 1, w), "memberId": f"member-{w}"} for w in range(1, 5)
            ],
        }
    },
)
MAP_WORKERS = Write(
    "mapWorkerSessions",
    "mutation($input: MapWorkerSessionsInput!) { mapWorkerSessions(input: $input) { changed run { runId } } }",
    lambda n, c: {"input": {"runId": _live(c), "workers": [{"sessionId": f"new-{n}", "memberId": f"m-{n}"}]}},
)
TURN = Write(
    "startTurn + finishTurn",
    """mutation($start: StartTurnInput!, $finish: FinishTurnInput!) {
        startTurn(input: $start) { changed } finishTurn(input: $finish) { changed turn { status } }
    }""",
    lambda n, c: {
        "start": (ids := {"sessionId": dataset.worker(c, dataset.RUNS_EACH, 1), "turnId": f"t-{n}"})
        | {"runId": _live(c)},
        "finish": ids | {"outcome": "COMPLETED"},
    },
)


class Supply:
    """Hands each timing a range of numbers of its own."""

    def __init__(self, stand: Stand, url: str) -> None:
        self.stand = stand
        self.url = url
        self.size = MOST_PER_SECOND * stand.seconds
        self.conversations = stand.runs // dataset.RUNS_EACH
        self._starts = count(_FIRST_EMPTY, self.size)

    def next_start(self) -> int:
        # wrk hangs up when its time is over, which may be between a Turn's start and its finish.
        time.sleep(0.5)
        drop = "UPDATE agent_org_turns SET status = 'STALE', finished_at = now() WHERE finished_at IS NULL"
        sql(self.url, lambda connection: connection.execute(drop))
        return next(self._starts)

    def through_api(self, server: Server, write: Write) -> wrk.Timing:
        numbers = islice(count(self.next_start()), self.size)
        requests = (
            {"query": write.query, "variables": write.variables(n, n % self.conversations)} for n in numbers
        )
        return wrk.load(server, requests, CONNECTIONS, self.stand.seconds)


def measure(stand: Stand) -> Iterator[Figure]:
    for write in (MAP_WORKERS, CREATE_RUN, TURN):
        with stand.copy(stand.runs) as url, stand.runroster(url) as server:
            supply = Supply(stand, url)
            if write is CREATE_RUN:
                needed = supply.size * 2 * (stand.rounds + 1)
                sql(url, partial(dataset.add, first=_FIRST_EMPTY, count=needed, runs=0, workers=0))
                sql(url, partial(dataset.add, first=_NUMBER, count=1, runs=0, workers=0))
            settle(url)
            script = asyncio.run(_record(url, write))
            contenders = partial(supply.through_api, server, write), partial(_pgbench, script, supply)
            ours, theirs = wrk.interleaved(stand.rounds, *contenders)
            yield Figure(write.name, "req/s", ours.per_second, "pgbench", theirs.per_second, at_least=0.5)


async def _record(url: str, write: Write) -> str:
    """The write's transactions as a pgbench script."""
    lines: list[str] = []
    fetch = asyncpg.Connection.fetch
    sequence = 0

    async def recording(connection: asyncpg.Connection, text: str, *arguments: Any) -> Any:
        nonlocal sequence
        rows = await fetch(connection, text, *arguments)
        line = re.sub(
            r"\$(\d+)", lambda match: _literal(arguments[int(match[1]) - 1], sequence), " ".join(text.split())
        )
        if "FOR NO KEY UPDATE" in text:
            sequence = rows[0]["locked_last_event_sequence"]
            lines.extend(
                ["COMMIT;"] * bool(lines) + ["BEGIN ISOLATION LEVEL READ COMMITTED;", rf"{line} \gset row_"]
            )
        elif "agent_org_" in text:
            lines.append(f"{line};")
        return rows

    async with database.Database.open(url) as opened, Api.open(opened) as api:
        recorded = [dataset.conversation(_NUMBER), dataset.conversation(_CONVERSATION)]
        mark = f"UPDATE agent_org_conversations SET last_event_sequence = {_SEQUENCE} WHERE conversation_id = ANY ($1)"
        await opened.fetch_sql(mark, recorded)
        with mock.patch.object(asyncpg.Connection, "fetch", recording):
            answer = await api.execute(write.query, write.variables(_NUMBER, _CONVERSATION), SYSTEM)
    if "errors" in answer:
        raise SystemExit(f"{write.name} answered {answer['errors']}")
    return "\n".join([*lines, "COMMIT;"])


def _literal(value: Any, sequence: int) -> str:
    if isinstance(value, list | tuple):
        return f"ARRAY[{', '.join(_literal(item, sequence) for item in value)}]"
    if isinstance(value, int) and value > _SEQUENCE:
        # A time is a far larger number than an Event's.
        return "now()" if value > 2 * _SEQUENCE else f"(:row_locked_last_event_sequence + {value - sequence})"
    if isinstance(value, bytes):
        return f"decode('{value.hex()}', 'hex')"
    if not isinstance(value, str):
        return "NULL" if value is None else str(value)
    text = value.replace(f"{_NUMBER}", "' || :n || '").replace(
        f"{_CONVERSATION:06}", "' || lpad(:c, 6, '0') || '"
    )
    # pgbench would take a colon in JSON for a variable.
    return "('" + text.replace('":', '" ') + "')"


def _pgbench(script: str, supply: Supply) -> wrk.Timing:
    # Each client keeps to Conversations of its own, as the API's requests happen to.
    prelude = rf"""\set n :start + :i * {CONNECTIONS} + :client_id
        \set c :n % {supply.conversations // CONNECTIONS * CONNECTIONS}
        \set i :i + 1
    """
    options = " ".join(f"-c {name}={value}" for name, value in database.PLANNING.items())
    with (
        connections.for_programs(supply.url) as (dbname, environment),
        tempfile.NamedTemporaryFile("w") as file,
    ):
        file.write(prelude + script)
        file.flush()
        output = subprocess.check_output(
            [
                *(programs.locate() / "pgbench", "--no-vacuum", "--protocol=prepared", f"--file={file.name}"),
                *(f"--client={CONNECTIONS}", f"--time={supply.stand.seconds}"),
                *("--define=i=0", f"--define=start={supply.next_start()}", dbname),
            ],
            env=environment | {"PGOPTIONS": options},
            text=True,
        )
    return wrk.Timing(float(re.findall(r"tps = ([\d.]+)", output)[0]), 0, 0)
