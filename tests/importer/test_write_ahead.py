"""Copies of a file that ORG2 has open."""

import os
import shutil
import subprocess
import sys

import pytest

from runroster.db.errors import Refusal
from runroster.importer import rows, source

FRAME = 24 + 4096
ADVICE = "Close ORG2, and copy the file again with any -wal and -shm that are beside it."
BEHIND = "sessions.db-shm shows that the latest changes are in sessions.db-wal, which is"
APP = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 3; PRAGMA journal_size_limit = 5000")
for n in range(10**9):
    connection.execute("UPDATE agent_org_runs SET summary = ?", (n,))
    if n % 7 == 0:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if n == 0:
        print("writing", flush=True)
"""


@pytest.fixture
def app(legacy):
    """An open file with three Runs, of which two are only in its log."""
    legacy.team("a", "in-file")
    legacy.save()
    legacy.execute("PRAGMA journal_mode = WAL")
    for name in "bc":
        legacy.team(name, f"in-log-{name}")
        legacy.save()
    return legacy


@pytest.fixture
def copy(app, tmp_path):
    """Copies the parts with these suffixes as they are now, and returns the path of the copy."""
    file = tmp_path / "copy" / "sessions.db"
    file.parent.mkdir()

    def copy_parts(*suffixes):
        for suffix in suffixes:
            shutil.copy(f"{app.path}{suffix}", f"{file}{suffix}")
        return file

    return copy_parts


def runs_in(file):
    with source.snapshot(file) as (_, totals):
        return totals[rows.RUNS]


def refusal(file):
    with pytest.raises(Refusal) as refused:
        runs_in(file)
    return refused.value.message.removeprefix(f"{file} ")


def cut(file, by):
    log = f"{file}-wal"
    os.truncate(log, max(0, os.path.getsize(log) - by))


def start_log_again(app):
    """The log keeps its length, and its old frames behind the new ones."""
    app.execute("PRAGMA wal_checkpoint(RESTART)")
    app.run("d", "a")
    app.save()


def test_a_shm_shows_that_the_wal_was_left_out(copy, runroster):
    file = copy("", "-shm")
    assert runroster.failure("import", file) == f"{file} is an incomplete copy: {BEHIND} missing. {ADVICE}"


@pytest.mark.parametrize("by", [1, FRAME, 10**6], ids=["a byte", "a frame", "all"])
def test_a_shm_shows_that_the_wal_is_cut_short(copy, by):
    cut(file := copy("", "-shm", "-wal"), by)
    assert refusal(file) == f"is an incomplete copy: {BEHIND} cut short. {ADVICE}"


@pytest.mark.parametrize("by", [1, FRAME - 4])
def test_a_wal_that_ends_within_a_frame_is_cut_short(copy, by):
    cut(file := copy("", "-wal"), by)
    assert refusal(file) == f"is an incomplete copy: sessions.db-wal is cut short. {ADVICE}"


def test_a_wal_that_is_long_enough_but_older_than_its_shm_is_cut_short(app, copy):
    start_log_again(app)
    size = copy("", "-wal").with_name("sessions.db-wal").stat().st_size
    app.execute("UPDATE agent_org_runs SET summary = 'Later'")
    assert os.path.getsize(f"{app.path}-wal") == size
    assert refusal(copy("-shm")) == f"is an incomplete copy: {BEHIND} cut short. {ADVICE}"


def test_a_wal_from_after_a_checkpoint_does_not_go_with_a_file_from_before(app, copy):
    copy("", "-shm")
    start_log_again(app)
    apart = "sessions.db-wal and its -shm were copied at different times"
    assert refusal(copy("-wal")) == f"is an incomplete copy: {apart}. {ADVICE}"


def test_a_shm_shows_that_the_file_missed_a_checkpoint(app, copy):
    copy("")
    app.mail("in-file", "writer", "x" * 20_000)
    app.save()
    app.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert (
        refusal(copy("-shm", "-wal")) == f"is an incomplete copy: it is older than sessions.db-shm. {ADVICE}"
    )


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda log: log[:20], "is damaged"),
        (lambda log: bytes(len(log)), "is damaged"),
        (lambda log: log[:8] + (1024).to_bytes(4) + log[12:], "belongs to another database"),
    ],
)
def test_a_wal_that_sqlite_would_ignore_is_refused(copy, spoil, problem):
    file = copy("", "-wal")
    log = file.with_name("sessions.db-wal")
    log.write_bytes(spoil(log.read_bytes()))
    assert refusal(file) == f"is an incomplete copy: sessions.db-wal {problem}. {ADVICE}"


def test_a_file_that_was_renamed_without_its_wal_is_refused_until_that_follows(copy):
    file = copy("", "-wal")
    renamed = file.rename(file.with_name("before upgrade.db"))
    assert refusal(renamed) == (
        "has no -wal, but sessions.db-wal lies beside it with no database. "
        "If it is this file's, rename it to before upgrade.db-wal. If not, move it away."
    )
    os.rename(f"{file}-wal", f"{renamed}-wal")
    assert runs_in(renamed) == 3


def test_the_wal_of_another_database_in_the_folder_is_no_obstacle(app, copy):
    file = copy("", "-wal")
    shutil.copy(f"{file}-wal", file.with_name("browser.db-wal"))
    app.close()
    assert runs_in(shutil.copy(app.path, file.with_name("closed.db"))) == 3


def test_a_copy_with_no_tables_yet_names_the_wal(tmp_path):
    script = (
        "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); os._exit(0)"
    )
    schema = "PRAGMA journal_mode = WAL; CREATE TABLE agent_sessions (session_id)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "open.db", schema], check=True)
    file = shutil.copy(tmp_path / "open.db", tmp_path / "copy.db")
    assert refusal(file) == f"has no tables, as when it is copied without its -wal. {ADVICE}"


@pytest.mark.parametrize("mode", ["PASSIVE", "RESTART", "TRUNCATE"])
def test_a_checkpointed_file_needs_no_wal(app, copy, mode):
    app.execute(f"PRAGMA wal_checkpoint({mode})")
    assert runs_in(copy("", "-shm")) == 3


def test_a_wal_that_is_ahead_of_its_shm_is_read_whole(app, copy):
    copy("", "-shm")
    app.run("d", "a")
    app.save()
    assert runs_in(copy("-wal")) == 4


def test_a_wal_may_end_in_part_of_a_frame_from_before_it_started_again(app, copy):
    start_log_again(app)
    cut(file := copy("", "-wal"), 100)
    assert runs_in(file) == 4


def test_a_file_that_the_app_keeps_writing_is_read_at_any_moment(app):
    app.close()
    with subprocess.Popen([sys.executable, "-c", APP, app.path], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert [runs_in(app.path) for _ in range(200)] == [3] * 200
        finally:
            process.kill()
