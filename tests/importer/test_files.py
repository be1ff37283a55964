"""The file as people have it, through the real command."""

import bz2
import gzip
import json
import lzma
import os
import pty
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from runroster.db.engine import connections
from runroster.db.errors import Refusal
from runroster.importer import importer
from runroster.migrations import runner
from support import databases
from support.commands import Commands
from support.legacy import File, left_behind

# Root ignores permissions, so this gives them up. It does so after its imports, which only root may be able to read.
READ_AS_ORDINARY_USER = """
import os, pathlib, sys
import glob, urllib.request  # pathlib loads these late, and that user may not read this Python.
from runroster.importer import source
if os.geteuid() == 0:
    os.setgid(65534)
    os.setuid(65534)
file = pathlib.Path(sys.argv[1])
assert not os.access(file.parent, os.W_OK)
with source.snapshot(file) as (_, totals):
    print(totals["agent_org_runs"])
"""


def contents(folder):
    """Read by another process, since closing a file would drop the locks that this one holds on it."""
    script = "import sys, pathlib; print({p.name: p.read_bytes() for p in sorted(pathlib.Path(sys.argv[1]).iterdir())})"
    return subprocess.check_output([sys.executable, "-S", "-c", script, folder])


def finish(process):
    stdout, stderr = process.communicate(timeout=120)
    return process.returncode, stdout, stderr


def wal_file(legacy, state, folder):
    """A file in WAL mode with two committed Runs. Unless it was closed, one of them is only in the log."""
    legacy.team("a", "in-file")
    legacy.save()
    legacy.execute("PRAGMA journal_mode = WAL")
    legacy.team("b", "in-log")
    legacy.save()
    if state == "closed":
        legacy.connection.close()
    if state == "checkpointed, then crashed":
        legacy.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copytree(legacy.path.parent, folder)
    if state == "copied without -shm":
        (folder / "sessions.db-shm").unlink()
    return folder / "sessions.db"


WAL_STATES = ["closed", "crashed", "checkpointed, then crashed", "copied without -shm"]


@pytest.mark.parametrize("state", WAL_STATES)
async def test_a_wal_file_is_read_whole_and_nothing_beside_it_changes(legacy, tmp_path, database_url, state):
    file = wal_file(legacy, state, tmp_path / "café #1 100%25?")
    before = contents(file.parent)
    with importer.read(file) as job:
        assert (await job.run(database_url)).conversations == 2
    assert contents(file.parent) == before


@pytest.mark.parametrize("state", WAL_STATES)
def test_a_wal_file_in_a_read_only_folder_loses_no_committed_row(legacy, state):
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o755)
        file = wal_file(legacy, state, Path(parent, "read-only"))
        for path in file.parent.iterdir():
            path.chmod(0o444)
        file.parent.chmod(0o555)
        command = [sys.executable, "-c", READ_AS_ORDINARY_USER, file]
        assert subprocess.check_output(command, text=True) == "2\n"


def test_a_file_that_the_app_is_writing_gives_its_committed_rows(legacy, runroster, tmp_path):
    wal_file(legacy, "open", tmp_path / "unused")
    legacy.team("c", "uncommitted")
    link = tmp_path / "link.db"
    link.symlink_to(legacy.path)
    before = contents(legacy.path.parent)
    assert json.loads(runroster.output("import", link, "--json"))["conversations"] == 2
    assert contents(legacy.path.parent) == before
    legacy.save()
    assert json.loads(runroster.output("import", link, "--json"))["conversations"] == 1


async def test_an_older_file_and_one_with_more_columns_and_tables_work(tmp_path, api, database_url):
    with closing(File(tmp_path / "old.db", old=True)) as old:
        old.team("root", "r1")
        old.turn("root", None)
        old.mail("r1", "coordinator")
        old.task("t", "r1")
        old.execute("ALTER TABLE agent_org_runs ADD COLUMN origin TEXT DEFAULT 'extra'")
        old.execute("CREATE TABLE runs (id)")
        report = await old.load(database_url)
    assert report.imported == {
        "agent_org_runs": 1,
        "agent_sessions": 1,
        "agent_inbox": 1,
        "agent_org_tasks": 1,
    }
    assert await api.owner("root") == ("r1", "ONLY_RUN")


@pytest.mark.parametrize("change", ["SELECT 1", "DROP TABLE agent_org_runs"])
async def test_a_file_with_no_runs_is_clean(legacy, database_url, change):
    legacy.session("chat")
    legacy.execute(change)
    report = await legacy.load(database_url)
    assert (report.imported, report.open_anomalies) == ({}, {})
    assert left_behind(report) == {("agent_sessions", "UNRELATED"): 1}


def run_sql(script):
    def spoil(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)

    return spoil


def packed(pack):
    return lambda path: path.write_bytes(pack(path.read_bytes()))


def archived(kind):
    def spoil(path):
        os.replace(shutil.make_archive(str(path.parent), kind, path.parent), path)

    return spoil


def dumped(encoding):
    def spoil(path):
        with closing(sqlite3.connect(path)) as connection:
            script = "\r\n".join(connection.iterdump())
        path.write_text(script, encoding)

    return spoil


NEWER = (
    "is from a newer ORG2, which no longer keeps its Runs in agent_org_runs. "
    "Import a copy or a backup from before ORG2 was upgraded"
)
UNPACK = "Unpack it, with any -wal that it holds, and import the sessions.db"
DUMP = "is an SQL dump. Make a database of it with `sqlite3 new.db < DUMP`, and import that"
UNFIT = {
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "text": (lambda path: path.write_text("id,status\n"), "is not a SQLite database"),
    "text that starts like SQL": (lambda path: path.write_text("begin,end\n"), "is not a SQLite database"),
    "pipe": (lambda path: (path.unlink(), os.mkfifo(path)), "is not an ordinary file"),
    "zip": (archived("zip"), f"is a zip archive. {UNPACK}"),
    "gzip": (packed(gzip.compress), f"is a gzip archive. {UNPACK}"),
    "tar": (archived("tar"), f"is an archive. {UNPACK}"),
    "xz": (packed(lzma.compress), f"is an archive. {UNPACK}"),
    "bzip2": (packed(bz2.compress), f"is an archive. {UNPACK}"),
    "dump": (dumped("utf-8"), DUMP),
    "dump with a byte order mark": (dumped("utf-8-sig"), DUMP),
    "dump from PowerShell": (dumped("utf-16"), DUMP),
    "backup": (
        lambda path: shutil.copy(Path(__file__).parents[1] / "release/0001/backup.dump", path),
        "is a PostgreSQL dump. If `runroster backup` made it, load it with `runroster restore`",
    ),
    "cut in the header": (lambda path: os.truncate(path, 17), "is truncated or damaged"),
    "cut at a page": (lambda path: os.truncate(path, 8192), "is truncated or damaged"),
    "cut in the last page": (
        lambda path: os.truncate(path, path.stat().st_size - 1),
        "is truncated or damaged",
    ),
    "runtime": (run_sql("ALTER TABLE agent_org_runs RENAME TO agent_org_runtime_runs"), NEWER),
    "execution": (run_sql("ALTER TABLE agent_org_runs RENAME TO agent_org_execution_runs"), NEWER),
    "another app's": (
        run_sql("DROP TABLE agent_org_runs; DROP TABLE agent_sessions"),
        "is not an ORG2 sessions.db: it has neither agent_org_runs nor agent_sessions",
    ),
    "no status": (
        run_sql("ALTER TABLE agent_org_runs DROP COLUMN status"),
        "is not an ORG2 sessions.db: agent_org_runs has no column status",
    ),
}


@pytest.mark.parametrize(("spoil", "cause"), UNFIT.values(), ids=UNFIT)
def test_an_unfit_file_is_refused_with_the_cause(legacy, spoil, cause):
    legacy.team("root", "r1")
    legacy.close()
    spoil(legacy.path)
    with pytest.raises(Refusal) as refused, importer.read(legacy.path):
        pass
    assert refused.value.message == f"{legacy.path} {cause}."


@pytest.mark.parametrize("named", [".orgii", ".orgii/", "."])
def test_the_file_is_found_in_its_folder(legacy, runroster, tmp_path, named):
    legacy.team("root", "r1")
    legacy.close()
    legacy.path.parent.rename(tmp_path / ".orgii")
    assert json.loads(runroster.output("import", f"{tmp_path}/{named}", "--json"))["conversations"] == 1


def test_a_folder_without_the_file_says_what_to_name(runroster, tmp_path):
    message = f"The folder {tmp_path} has no sessions.db. Name the file, or ORG2's folder .orgii."
    assert runroster.failure("import", tmp_path) == message


@pytest.mark.parametrize("state", ["crashed", "checkpointed, then crashed"])
@pytest.mark.parametrize(("suffix", "noun"), [("-wal", "write-ahead log"), ("-shm", "log index")])
def test_naming_the_wal_or_the_shm_leads_to_the_database(legacy, tmp_path, state, suffix, noun):
    file = Path(f"{wal_file(legacy, state, tmp_path / 'copy')}{suffix}")
    with pytest.raises(Refusal) as refused, importer.read(file):
        pass
    advice = "Keep it beside that file, and import that"
    assert refused.value.message == f"{file} is only the {noun} of sessions.db. {advice}."


def test_a_missing_file_is_one_line_and_is_not_created(runroster, tmp_path):
    file = tmp_path / "sessions.db"
    assert runroster.failure("import", file) == f"There is no file {file}."
    assert not file.exists()


async def test_a_dry_run_gives_the_same_report_and_writes_nothing(legacy, runroster, sql):
    legacy.team("root", "r1", w="writer")
    legacy.run("r2", "root", "failed", completed_at=None)
    legacy.session("chat")
    legacy.session("\x1b[2J", "root")
    before = await databases.snapshot(sql)
    status, report, note = finish(runroster.start("import", legacy.save(), "--dry-run"))
    assert (status, note) == (3, "This was a dry run: no row was imported, and no anomaly was stored.\n")
    assert await databases.snapshot(sql) == before
    assert finish(runroster.start("import", legacy.path)) == (3, report, "")

    tables, _, listed = report.partition("\n\nAMBIGUOUS_WORKER ")
    assert [" ".join(line.split()) for line in tables.splitlines() if line] == [
        "Conversations imported: 1",
        "Imported Count",
        "agent_org_runs 2",
        "agent_sessions 2",
        "Left behind Because it Count",
        "agent_sessions has nothing to do with a Run 1",
        "agent_sessions is unreadable 1",
        "Adjusted Count",
        "ended Run given its updated_at as completed_at 1",
        "Open anomalies Count",
        "AMBIGUOUS_WORKER 1",
        "UNREADABLE_ROW 1",
    ]
    assert 'assignLegacySession(input: {sessionId: "w", runId: RUN_ID, memberId: "writer"})' in listed
    assert "\x1b" not in report
    assert sorted(runroster.output("anomalies").splitlines()) == sorted(
        f"AMBIGUOUS_WORKER {listed}".splitlines()
    )


async def test_a_dry_run_leaves_an_empty_database_empty(legacy, empty_database_url):
    runroster = Commands(database_url=empty_database_url)
    legacy.team("root", "r1", w="writer")
    legacy.session("orphan", "gone", "writer")
    status, report, _ = finish(runroster.start("import", legacy.save(), "--dry-run"))
    sql = await connections.connect(empty_database_url)
    relations = await sql.fetchval("SELECT count(*) FROM pg_class WHERE starts_with(relname, 'agent_org_')")
    await sql.close()
    assert (status, relations) == (3, 0)
    assert finish(runroster.start("import", legacy.path)) == (3, report, "")


def test_a_dry_run_creates_no_private_database_but_reads_one_that_exists(legacy, tmp_path):
    runroster = Commands(data_dir=tmp_path / "private")
    legacy.team("root", "r1", w="writer")
    legacy.session("orphan", "gone", "writer")
    status, report, _ = finish(runroster.start("import", legacy.save(), "--dry-run"))
    assert (status, (tmp_path / "private").exists()) == (3, False)
    assert finish(runroster.start("import", legacy.path)) == (3, report, "")
    _, second_report, _ = finish(runroster.start("import", legacy.path, "--dry-run"))
    assert report != second_report == finish(runroster.start("import", legacy.path))[1]


async def test_a_dry_run_refuses_a_database_at_another_revision(
    legacy, runroster, sql, database_url, monkeypatch
):
    await sql.execute(f"UPDATE {runner.VERSION_TABLE} SET version_num = '9999'")
    assert runroster.failure("import", legacy.save(), "--dry-run").endswith("Upgrade Runroster.")
    monkeypatch.setattr(runner, "REVISIONS", ["9999", "10000"])
    with pytest.raises(Refusal, match="at revision 9999, not 10000, and a dry run does not migrate it"):
        await legacy.load(database_url, dry_run=True)


def test_a_missing_file_whose_name_starts_with_a_tilde_is_named(runroster):
    assert "~old.db" in runroster.failure("import", "~old.db")


def test_the_exit_status_follows_the_open_anomalies(legacy, runroster):
    legacy.team("root", "a", "running")
    legacy.run("b", "root", "paused")
    status, stdout, _ = finish(runroster.start("import", legacy.save(), "--json"))
    report = json.loads(stdout)
    assert (status, report["openAnomalies"]) == (3, {"DUPLICATE_LIVE_RUNS": 1})
    assert report["leftBehind"] == [
        {"table": "agent_org_runs", "reason": "HELD_BACK", "rows": 2},
        {"table": "agent_sessions", "reason": "HELD_BACK", "rows": 1},
    ]
    assert json.loads(runroster.output("anomalies", "--json")) == [
        report["anomalies"][0] | {"resolvedAt": None}
    ]
    report = json.loads(runroster.output("import", legacy.path, "--keep-live", "b", "--json"))
    assert report["adjusted"] == {"RUN_ABANDONED": 1, "COMPLETED_AT_FILLED": 1}
    assert runroster.output("anomalies") == "There are no open anomalies.\n"


async def test_anomalies_lists_more_than_a_page(legacy, runroster, database_url):
    orphans = [f"w{n}" for n in range(230)]
    for session_id in orphans:
        legacy.session(session_id, "gone", "writer")
    await legacy.load(database_url)
    assert [
        entry["sessionIds"][0] for entry in json.loads(runroster.output("anomalies", "--json"))
    ] == orphans


def test_a_terminal_gets_a_progress_bar(legacy, runroster):
    legacy.team("root", "r1")
    runroster.environment["TERM"] = "xterm"
    screen, terminal = pty.openpty()
    process = runroster.start("import", legacy.save(), "--json", stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as output, suppress(OSError):
        while chunk := output.read(4096):
            shown += chunk
    assert json.loads(finish(process)[1])["conversations"] == 1
    assert b"Importing" in shown
    assert b"100%" in shown


NAME_AS_ORDINARY_USER = """
import os, pathlib, sys, pytest
from runroster.cli import maintenance
from runroster.importer import files
raises, file = pytest.raises, pathlib.Path(sys.argv[1])
if os.geteuid() == 0:
    os.setuid(65534)
with raises(PermissionError):
    files.locate(file)
with raises(PermissionError):
    maintenance.restore(file, replace=False, session_pooler=False)
"""


def test_a_file_in_a_closed_folder_is_not_said_to_be_missing(tmp_path):
    (tmp_path / "closed").mkdir(mode=0)
    subprocess.run([sys.executable, "-c", NAME_AS_ORDINARY_USER, tmp_path / "closed/file"], check=True)
