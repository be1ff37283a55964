"""The private PostgreSQL, with real processes."""

import asyncio
import os
import signal
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from runroster.db.engine import connections, urls
from runroster.db.errors import Code, Refusal
from runroster.postgres import cluster, programs
from runroster.postgres.home import Home
from support.commands import postmaster_id, processes_of, until

USER = """
import pathlib, sys
from runroster.postgres import cluster
with cluster.running(pathlib.Path(sys.argv[1].removeprefix("dir="))) as url:
    print(url, flush=True)
    sys.stdin.read()
"""


def ask(url, *statements):
    async def run():
        connection = await connections.connect(url)
        try:
            return [await connection.fetchval(statement) for statement in statements]
        finally:
            await connection.close()

    return asyncio.run(run())


def user_of(data_dir):
    """Another process that uses the cluster until its input ends."""
    command = [sys.executable, "-P", "-c", USER, f"dir={data_dir}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def refusal(data_dir):
    with pytest.raises(Refusal) as caught, cluster.running(data_dir):
        pass
    return caught.value


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    with cluster.running(path) as url:
        ask(url, "CREATE TABLE kept AS SELECT 'é' AS word")
    return path


def test_data_outlasts_the_server_and_no_process_outlasts_its_last_user(data_dir):
    with cluster.running(data_dir) as url:
        assert ask(url, "SELECT word FROM kept") == ["é"]
        assert postmaster_id(data_dir) in [process.pid for process in processes_of(data_dir)]
    assert processes_of(data_dir) == []


def test_it_is_durable_and_reachable_only_through_a_private_socket(data_dir):
    with cluster.running(data_dir) as url:
        settings = ask(url, "SHOW fsync", "SHOW synchronous_commit", "SHOW listen_addresses")
        assert settings == ["on", "on", ""]
        assert mode(urls.parse(url)["host"]) == 0o700
        assert psutil.Process(postmaster_id(data_dir)).uids().effective != 0


def test_a_long_path_with_odd_characters_works_in_any_locale(tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "xx_XX.ISO-8859-1", "PGPORT": "1", "PGDATA": "/missing"}.items():
        monkeypatch.setenv(name, value)
    tmp_path.chmod(0o700)
    data_dir = tmp_path / ("my data, 'é' 100% $HOME " * 8) / "runroster"
    with cluster.running(data_dir) as url:
        assert ask(url, "SHOW server_encoding") == ["UTF8"]
        socket_folder = urls.parse(url)["host"]
        assert mode(socket_folder) == 0o700
    assert not os.path.exists(socket_folder)
    assert (mode(tmp_path), mode(data_dir)) == (0o700, 0o700)


def test_users_that_start_at_once_share_one_server_and_the_last_stops_it(tmp_path):
    with ExitStack() as stack:
        users = [stack.enter_context(user_of(tmp_path)) for _ in range(4)]
        [url] = {user.stdout.readline() for user in users}
        first_server = postmaster_id(tmp_path)
        for user in users:
            assert (ask(url, "SELECT 1"), postmaster_id(tmp_path)) == ([1], first_server)
            user.communicate()
            assert user.returncode == 0
    assert processes_of(tmp_path) == []


def test_users_that_come_while_others_leave_always_find_a_server(data_dir):
    def visit():
        with cluster.running(data_dir) as url:
            return ask(url, "SELECT word FROM kept")

    async def crowd():
        async def visitor():
            return [await asyncio.to_thread(visit) for _ in range(5)]

        return await asyncio.gather(*(visitor() for _ in range(3)))

    assert asyncio.run(crowd()) == [[["é"]] * 5] * 3
    assert processes_of(data_dir) == []


def test_it_comes_back_at_the_same_url_after_sigkill_with_every_commit(data_dir):
    def rows():
        with suppress(Refusal):
            return ask(url, "SELECT count(*) FROM committed")

    with cluster.running(data_dir) as url:
        ask(url, "CREATE TABLE committed (n int)")
        for count in (1, 2):
            ask(url, "INSERT INTO committed VALUES (1)")
            killed = postmaster_id(data_dir)
            os.kill(killed, signal.SIGKILL)
            until(lambda killed=killed: not psutil.pid_exists(killed))
            assert until(rows) == [count]
    assert processes_of(data_dir) == []


def test_it_stops_when_its_last_user_is_killed(data_dir):
    with user_of(data_dir) as user:
        assert ask(user.stdout.readline(), "SELECT 1") == [1]
        user.kill()
    assert until(lambda: processes_of(data_dir) == [])


def test_a_keeper_whose_user_is_gone_stops_a_server_that_is_only_starting(data_dir):
    Home(data_dir / "postgres").make_socket_folder()
    # A shell makes a command in the background ignore SIGINT, and its children inherit that.
    command = ["sh", "-c", '"$0" -P -m runroster.postgres.keeper "$1" & wait', sys.executable, data_dir]
    subprocess.run(command, env=os.environ | {"RUNROSTER_POSTGRES_BIN": str(programs.locate())}, check=True)
    try:
        assert until(lambda: processes_of(data_dir) == [], seconds=20)
    finally:
        for process in processes_of(data_dir):
            with suppress(psutil.NoSuchProcess):
                process.terminate()


@pytest.mark.parametrize("everything", [False, True], ids=["keeper", "keeper and server"])
def test_the_next_user_recovers_from_a_killed_keeper(data_dir, everything):
    with cluster.running(data_dir) as url:
        server = psutil.Process(postmaster_id(data_dir))
        victims = [server.parent(), *([server, *server.children()] if everything else [])]
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        until(lambda: not set(victims) & set(processes_of(data_dir)))
        with cluster.running(data_dir) as second_url:
            assert (second_url, ask(url, "SELECT word FROM kept")) == (url, ["é"])
    assert processes_of(data_dir) == []


def test_an_interrupted_first_start_is_done_again(tmp_path):
    (tmp_path / "postgres/data.new/base").mkdir(parents=True)
    (tmp_path / "postgres/users.lock").touch()
    with cluster.running(tmp_path) as url:
        assert ask(url, "SELECT 1") == [1]


def test_the_initdb_of_a_killed_first_user_does_not_disturb_the_next(tmp_path):
    with user_of(tmp_path) as user:
        until((tmp_path / "postgres/data.new/global/pg_control").exists)
        user.kill()
    with cluster.running(tmp_path) as url:
        assert ask(url, "SELECT 1") == [1]
    assert processes_of(tmp_path) == []


def test_a_tilde_that_names_no_user_is_part_of_the_folders_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Home.create(Path("~no such user")).path == tmp_path / "~no such user/postgres"


def test_a_server_that_cannot_start_says_why(data_dir):
    settings = data_dir / "postgres/data/postgresql.auto.conf"
    settings.write_text("shared_buffers = plenty\n")
    try:
        failure = refusal(data_dir)
    finally:
        settings.write_text("")
    assert failure.code == Code.UNAVAILABLE
    assert failure.message.endswith('postgresql.auto.conf" contains errors.')
    assert 'invalid value for parameter "shared_buffers"' in (data_dir / "postgres/server.log").read_text()
    assert until(lambda: processes_of(data_dir) == [])


def test_a_data_folder_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    assert refusal(tmp_path / "file/data").message == (
        f"The data folder {tmp_path}/file/data cannot be used: Not a directory. Set RUNROSTER_DATA_DIR."
    )


def test_someone_elses_postgres_folder_is_left_alone(tmp_path):
    (tmp_path / "postgres/data").mkdir(parents=True)
    assert "holds files that are not Runroster's" in refusal(tmp_path).message
    assert (os.listdir(tmp_path / "postgres"), (tmp_path / "postgres").stat().st_uid) == (
        ["data"],
        os.geteuid(),
    )


def test_a_data_folder_stays_with_its_major_version(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNROSTER_POSTGRES_BIN", str(programs.locate()))
    (tmp_path / "postgres/data").mkdir(parents=True)
    (tmp_path / "postgres/users.lock").touch()
    (tmp_path / "postgres/data/PG_VERSION").write_text("99\n")
    assert "version 99, which this data folder needs" in refusal(tmp_path).message


@pytest.mark.parametrize("content", [b"", b"\0\0\0", b"\xff", None])
def test_a_damaged_version_file_is_named_with_what_mends_it(data_dir, content):
    file = data_dir / "postgres/data/PG_VERSION"
    whole = file.read_text()
    file.unlink()
    try:
        if content is not None:
            file.write_bytes(content)
        assert refusal(data_dir).message.startswith(
            f"{file} is missing, empty or damaged. If nothing else was lost, write {whole.strip()} into it."
        )
    finally:
        file.write_text(whole)
    with cluster.running(data_dir) as url:
        assert ask(url, "SELECT word FROM kept") == ["é"]


def test_an_empty_pid_file_does_not_keep_the_server_from_starting(data_dir):
    (data_dir / "postgres/data/postmaster.pid").touch()
    with cluster.running(data_dir) as url:
        assert ask(url, "SELECT word FROM kept") == ["é"]
