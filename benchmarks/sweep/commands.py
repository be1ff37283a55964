"""Every command, from the start of its process to the end. Each size has a database of its own."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from .. import dataset, legacy_import
from ..stand import RUNROSTER, Stand, sql
from .scenes import ADD_ANOMALIES
from .timing import Call, Size, require


class Row(NamedTuple):
    name: str
    large: str | None
    arguments: str
    shows: str


_DATABASE = "10,000 Runs, 40,000 workers"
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
    Row("timeline", _DATABASE, f"timeline {dataset.conversation(0)}", "Round {runs} "),
    Row("timeline --json", _DATABASE, f"timeline {dataset.conversation(0)} --json", "Round {runs} "),
    Row("owner", _DATABASE, f"owner {dataset.worker(0, 1, 1)}", "EXACT_MAPPING"),
    Row("anomalies", "1,000 anomalies", "anomalies", "ORPHAN_WORKER"),
    Row("import", _DATABASE, "import {legacy} --json", '"agent_org_runs": {runs}'),
    Row("backup", _DATABASE, "backup {folder}/{new}", "Wrote"),
    Row("restore", _DATABASE, "restore {backup}", "Restored"),
]
_NEED_AN_EMPTY_DATABASE = ("migrate (empty database)", "import", "restore")
_ADD_TOKENS = """INSERT INTO agent_org_tokens (secret_hash, name, role)
    SELECT sha256(($1 || n)::bytea), $1 || n, 'reader' FROM generate_series(1, $2) n"""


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
        url = empty_database(self.stand) if row.name in _NEED_AN_EMPTY_DATABASE else self.url
        arguments = [word.format_map(values) for word in row.arguments.split()]
        run, shows = self._serve if arguments[0] == "serve" else _run, row.shows.format_map(values)
        return lambda: require(shows in run(arguments, url), f"{row.name} did not print {shows!r}.")

    def _serve(self, arguments: list[str], url: str) -> str:
        process = subprocess.Popen(
            [RUNROSTER, *arguments], env=_environment(url), stdout=subprocess.PIPE, text=True
        )
        self.servers.enter_context(process)
        self.servers.callback(process.terminate)
        return next((line for line in process.stdout or () if "is ready" in line), "")


@contextmanager
def shell(stand: Stand, size: Size) -> Iterator[Shell]:
    with legacy_import.fresh_database(stand.postgres_url, f"commands_{size.runs}") as url:
        sql(url, lambda connection: dataset.add(connection, 0, 1, runs=size.runs))
        sql(url, lambda connection: connection.execute(_ADD_TOKENS, "holder-", size.anomalies))
        sql(url, lambda connection: connection.execute(ADD_ANOMALIES, "found", size.anomalies, ["orphan"]))
        sql(url, lambda connection: connection.execute("ANALYZE"))
        made = Shell(stand, size, url)
        with made.servers:
            yield made
