"""`runroster serve` and `runroster token`."""

import json
import os
import signal
import socket
import subprocess

import psutil
import pytest

from support.commands import Commands, postmaster_id, processes_of, until

QUERY = "{ conversations { nodes { conversationId } } }"
NOTHING = {"data": {"conversations": {"nodes": []}}}


def test_only_the_first_start_prints_an_admin_token_and_its_link(runroster):
    with runroster.serving() as first:
        assert f" {first.url}#link=" in first.output
        assert first.output.count(first.token) == 1
        assert first.post(first.token, QUERY).json() == NOTHING
    listed = json.loads(runroster.output("token", "list", "--json"))
    assert [(token["role"], bool(token["expiresAt"])) for token in listed] == [
        ("admin", False),
        ("admin", True),
    ]
    runroster.output("token", "revoke", "admin")
    with runroster.serving() as second:
        assert second.token is None
        assert "#link=" not in second.output
        assert second.post(first.token, QUERY).status_code == 401


def test_the_commands_that_serve_suggests_work_in_a_terminal_with_no_settings(tmp_path):
    runroster = Commands(data_dir=tmp_path / "it's data")
    runroster.output("token", "create", "first", "--role", "reader")
    with runroster.serving() as server:
        suggested = [line.partition(", run: ")[2] for line in server.output.splitlines()[:-1]]
        terminal = {"env": {"PATH": os.defpath}, "cwd": "/", "shell": True, "text": True}
        token, link = (subprocess.check_output(command, **terminal).strip() for command in suggested)
        assert server.post(token, QUERY).json() == NOTHING
        assert link.startswith(f"{server.url}#link=")


def test_serve_names_the_database_variable_and_never_prints_its_value(runroster, database_url):
    with runroster.serving() as server:
        assert "run, with the server's RUNROSTER_DATABASE_URL set: " in server.output
        assert database_url not in server.output


def test_of_replicas_that_start_together_on_an_empty_database_one_prints_the_token(empty_database_url):
    with Commands(database_url=empty_database_url).replicas(3) as replicas:
        [token] = [replica.token for replica in replicas if replica.token]
        assert [replica.post(token, QUERY).json() for replica in replicas] == [NOTHING] * 3


def test_a_port_in_use_is_one_line_and_does_not_use_up_the_first_token(runroster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert runroster.failure("serve", "--port", str(port)) == (
            f"Cannot listen on 127.0.0.1:{port}: the port is already in use. Choose another with --port."
        )
    with runroster.serving() as server:
        assert server.post(server.token, QUERY).json() == NOTHING


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_leaves_no_process_behind(tmp_path, workers):
    with Commands(data_dir=tmp_path).serving("--workers", workers) as server:
        assert server.post(server.token, QUERY).json() == NOTHING
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert processes_of(tmp_path) != []
        assert server.press_ctrl_c() == 0
        assert processes_of(tmp_path) == []
        assert psutil.wait_procs(children, timeout=60)[1] == []


def test_the_server_answers_again_after_its_private_postgresql_is_killed(tmp_path):
    create = 'mutation { createConversation(input: {conversationId: "kept"}) { changed } }'
    with Commands(data_dir=tmp_path).serving() as server:
        assert server.post(server.token, create).json() == {"data": {"createConversation": {"changed": True}}}
        killed = postmaster_id(tmp_path)
        os.kill(killed, signal.SIGKILL)
        until(lambda: not psutil.pid_exists(killed))
        data = until(lambda: server.post(server.token, QUERY).json().get("data"))
        assert data == {"conversations": {"nodes": [{"conversationId": "kept"}]}}


def test_commands_started_at_once_share_a_new_private_postgresql(tmp_path):
    runroster, names = Commands(data_dir=tmp_path), ["a", "b", "c", "d"]
    processes = [runroster.start("token", "create", name, "--role", "reader") for name in names]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 4
    assert processes_of(tmp_path) == []
    assert sorted(token["name"] for token in json.loads(runroster.output("token", "list", "--json"))) == names


def test_token_create_prints_only_a_token_that_works(runroster):
    [secret] = runroster.output("token", "create", "[red]ci", "--role", "reader").splitlines()
    with runroster.serving() as server:
        assert server.post(secret, QUERY).json() == NOTHING
    listed = runroster.output("token", "list")
    assert listed.splitlines()[1].split()[:2] == ["[red]ci", "reader"]
    assert secret not in listed


def test_a_bad_token_name_is_refused(runroster):
    runroster.output("token", "create", "ci", "--role", "user")
    assert "exists" in runroster.failure("token", "create", "ci", "--role", "admin")
    assert runroster.failure("token", "create", "a\x1b[2J", "--role", "admin").startswith("NAME ")
    assert runroster.failure("token", "revoke", "other") == "There is no token 'other'. Check the name."
