"""Every command, from the start of its process to the end. Each size has a database of its own."""

import itertools
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from .. import dataset, legacy_import
from ..stand import RUNROSTER, Stand, sql
from .scenes import ADD_ANOMALIES, ADD_EVENTS
from .timing import LARGE, Call, Size, require


class Row(NamedTuple):
    name: str
    large: str | None
    arguments: str
    shows: str


_DATABASE = "10,000 Runs, 40,000 workers"
_EVENTS = "10,000 Events"
_INACTIVE = "1,000 Conversations of 2 Runs"
_ROOT, _RUN = dataset.conversation(0), dataset.run(0, 1)
# `graphiql-assets` is a download, so its time is the network's.
UNTIMED = {"graphiql-assets"}
ROWS = [
    Row("--help", None, "--help", "Commands"),
    Row("schema", None, "schema", "type Mutation"),
    Row("serve (until ready)", _DATABASE, "serve --port 0", "is ready"),
    Row("migrate (empty database)", None, "migrate", "Migrated"),
    Row("migrate (up to date)", _DATABASE, "migrate", "up to date"),
    Row("token create", "1,000 tokens", "token create {new} --role reader", "\n"),
    Row("token list", "1,000 tokens", "token list", "holder-4"),
    Row("token revoke", "1,000 tokens", "token revoke {token}", "evoked"),
    Row("graphiql-link", "1,000 tokens", "graphiql-link", "#link="),
    Row("demo", _DATABASE, "demo {new}", "{new}"),
    Row("timeline", _DATABASE, f"timeline {_ROOT}", "Round {runs} "),
    Row("timeline --json", _DATABASE, f"timeline {_ROOT} --json", "Round {runs} "),
    Row("timeline (a Session's id)", _DATABASE, f"timeline {dataset.worker(0, 1, 1)}", "◀"),
    Row("runs", _DATABASE, "runs", _RUN),
    Row("runs --json", _DATABASE, "runs --json", _RUN),
    Row("runs --quiet-for", _DATABASE, "runs --quiet-for 30m", "RUNNING"),
    Row("events", _EVENTS, f"events {_RUN}", "messageId=old-0 "),
    Row("events --json", _EVENTS, f"events {_ROOT} --json", '"old-0"'),
    Row("events --follow (until caught up)", _EVENTS, f"events {_ROOT} --follow", "messageId=old-0 "),
    Row("export", f"{_DATABASE}, {_EVENTS}", f"export {_ROOT}", '"old-0"'),
    Row("owner", _DATABASE, f"owner {dataset.worker(0, 1, 1)}", "EXACT_MAPPING"),
    Row("anomalies", "1,000 anomalies", "anomalies", "ORPHAN_WORKER"),
    Row("import", _DATABASE, "import {legacy} --json", '"agent_org_runs": {runs}'),
    Row("backup", _DATABASE, "backup {folder}/{new}", "Wrote"),
    Row("restore", _DATABASE, "restore {backup}", "Restored"),
    # These come last, as they add to the database.
    Row("prune", _INACTIVE, "prune --inactive-for 1d --tenant {inactive}", "Would delete {inactive_count} "),
    Row(
        "prune --yes",
        _INACTIVE,
        "prune --inactive-for 1d --tenant {inactive} --yes",
        "Deleted {inactive_count} ",
    ),
]
_NEED_AN_EMPTY_DATABASE = ("migrate (empty database)", "import", "restore")
_ADD_TOKENS = """INSERT INTO agent_org_tokens (secret_hash, name, role)
    SELECT sha256(($1 || n)::bytea), $1 || n, 'reader' FROM generate_series(1, $2) n"""
_RETIRE = """UPDATE agent_org_runs SET status = 'COMPLETED', completed_at = updated_at
    WHERE conversation_id >= '{first}' AND completed_at IS NULL;
    UPDATE agent_org_conversations SET tenant = '{tenant}' WHERE conversation_id >= '{first}';
    ANALYZE"""
_batches = itertools.count(1)


def _environment(url: str) -> dict[str, str]:
    return os.environ | {"RUNROSTER_DATABASE_URL": url}


def _run(arguments: list[str], url: str) -> str:
    done = subprocess.run([RUNROSTER, *arguments], env=_environment(url), capture_output=True, text=True)
    require(done.returncode == 0, f"runroster {arguments[0]} failed: {done.stderr}")
    return done.stdout + done.stderr


def empty_database(stand: Stand) -> str:
    name = f"sweep_{uuid4().hex}"
    sql(stand.postgres_url, lambda connection: connection.execute(f"CREATE DATABASE {name}"))
    return legacy_import.databases.named(stand.postgres_url, name)


@dataclass
class Shell:
    stand: Stand
    size: Size
    url: str
    servers: ExitStack = field(default_factory=ExitStack)

    def prepare(self, row: Row) -> Call:
        self.servers.close()
        new, folder = uuid4().hex, self.stand.folder
        values = {"new": new, "folder": folder, "runs": self.size.runs}
        if "{token}" in row.arguments:
            sql(self.url, lambda connection: connection.execute(_ADD_TOKENS, new, 1))
            values["token"] = f"{new}1"
        if "{legacy}" in row.arguments:
            values["legacy"] = folder / f"{new}.db"
            legacy_import.generate(Path(values["legacy"]), self.size.runs, 10)
        if "{backup}" in row.arguments:
            values["backup"] = folder / new
            _run(["backup", str(folder / new)], self.url)
        if "{inactive}" in row.arguments:
            self._add_inactive(new)
            values |= {"inactive": new, "inactive_count": f"{self.size.inactive:,}"}
        url = empty_database(self.stand) if row.name in _NEED_AN_EMPTY_DATABASE else self.url
        arguments = [word.format_map(values) for word in row.arguments.split()]
        shows = row.shows.format_map(values)
        run = partial(self._start, shows) if "(until" in row.name else _run
        return lambda: require(shows in run(arguments, url), f"{row.name} did not print {shows!r}.")

    def _add_inactive(self, tenant: str) -> None:
        count = self.size.inactive
        first = next(_batches) * LARGE.inactive
        retire = _RETIRE.format(first=dataset.conversation(first), tenant=tenant)
        sql(self.url, lambda connection: dataset.add(connection, first, count, runs=2))
        sql(self.url, lambda connection: connection.execute(retire))

    def _start(self, shows: str, arguments: list[str], url: str) -> str:
        """For a command that runs until it is stopped. Returns the first line that shows that text."""
        process = subprocess.Popen(
            [RUNROSTER, *arguments], env=_environment(url), stdout=subprocess.PIPE, text=True
        )
        self.servers.enter_context(process)
        self.servers.callback(process.terminate)
        return next((line for line in process.stdout or () if shows in line), "")


@contextmanager
def shell(stand: Stand, size: Size) -> Iterator[Shell]:
    with legacy_import.fresh_database(stand.postgres_url, f"commands_{size.runs}") as url:
        sql(url, lambda connection: dataset.add(connection, 0, 1, runs=size.runs))
        sql(url, lambda connection: connection.execute(_ADD_TOKENS, "holder-", size.anomalies))
        sql(url, lambda connection: connection.execute(ADD_ANOMALIES, "found", size.anomalies, ["orphan"]))
        sql(url, lambda connection: connection.execute(ADD_EVENTS, _ROOT, size.history, _RUN))
        sql(url, lambda connection: connection.execute("ANALYZE"))
        made = Shell(stand, size, url)
        with made.servers:
            yield made
