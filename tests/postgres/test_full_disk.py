"""A full disk. /dev/full gives PostgreSQL the real error, and needs neither root nor a mount."""

import json
import os
import resource
import shutil
import signal

import psutil
import pytest

from runroster.db.errors import Refusal
from runroster.postgres import cluster
from support import databases
from support.commands import Commands, postmaster_id, processes_of, until

CREATE = "mutation($id: String!) { createConversation(input: {conversationId: $id}) { changed } }"
FULL = "The database's disk is full, and its operator must free some space. Retry with the same ids."


def fill_disk_of(url, table):
    databases.execute_now(
        url,
        "CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN COPY (SELECT repeat('x', 100000)) TO '/dev/full'; END $$",
        f"CREATE TRIGGER fill BEFORE INSERT ON {table} EXECUTE FUNCTION fill()",
    )


def starts(data_dir):
    try:
        with cluster.running(data_dir):
            return True
    except Refusal:
        return False


async def test_every_caller_hears_of_a_full_disk_and_the_log_once(api, database_url, caplog):
    fill_disk_of(database_url, "agent_org_conversations")
    for name in "ab":
        [error] = (await api.send(CREATE, {"id": name}))["errors"]
        assert (error["message"], error["extensions"]) == (FULL, {"code": "UNAVAILABLE"})
    errors = [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert errors == ["The database's disk is full"]


def test_a_command_names_a_full_disk_in_one_line(runroster, database_url):
    fill_disk_of(database_url, "agent_org_tokens")
    assert runroster.failure("token", "create", "ci", "--role", "reader") == FULL


def test_a_full_write_ahead_log_is_named_hangs_nobody_and_ends_when_there_is_room(tmp_path, capfd):
    runroster = Commands(data_dir=tmp_path)
    with cluster.running(tmp_path) as url, runroster.serving() as server:

        def create(name):
            answer = server.post(server.token, CREATE, id=name).json()
            return answer["errors"][0]["message"] if "errors" in answer else None

        assert create("before") is None
        next_segment = tmp_path / "postgres/data/pg_wal/000000010000000000000002"
        next_segment.symlink_to("/dev/full")
        databases.execute_now(
            url,
            "CREATE FUNCTION switch() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN PERFORM pg_switch_wal(); RETURN NULL; END $$",
            "CREATE TRIGGER switch BEFORE INSERT ON agent_org_conversations EXECUTE FUNCTION switch()",
        )
        assert create("during") == FULL
        until(lambda: not (tmp_path / "postgres/socket/.s.PGSQL.5432").exists())
        assert "No space left on device" in runroster.failure("token", "list")
        assert create("during").startswith("The database cannot be reached since its disk became full.")

        next_segment.unlink()
        until(lambda: create("during") is None)
        assert json.loads(runroster.output("timeline", "before", "--json"))["runs"] == []
    assert '"message": "The database\'s disk is full"' in capfd.readouterr().err
    assert processes_of(tmp_path) == []


def test_a_keeper_that_can_write_nothing_names_the_disk_and_starts_the_server_later(tmp_path, monkeypatch):
    with cluster.running(tmp_path) as url:
        server = psutil.Process(postmaster_id(tmp_path))
        keeper = server.parent()
        limits = keeper.rlimit(resource.RLIMIT_FSIZE)
        keeper.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        os.kill(server.pid, signal.SIGKILL)
        until(lambda: not server.is_running())
        with monkeypatch.context() as patch:
            usage = shutil.disk_usage(tmp_path)._replace(free=0)
            patch.setattr(shutil, "disk_usage", lambda _: usage)
            with pytest.raises(Refusal, match="its disk is full"), cluster.running(tmp_path):
                pass
        keeper.rlimit(resource.RLIMIT_FSIZE, limits)
        until(lambda: starts(tmp_path))
        databases.execute_now(url, "SELECT 1")
        assert psutil.Process(postmaster_id(tmp_path)).parent() == keeper
