"""Which PostgreSQL programs are chosen. Scripts that only print a version stand for other installations."""

import os
import tempfile
from pathlib import Path

import pytest

from runroster.db.errors import Refusal
from runroster.postgres import programs


@pytest.fixture
def installation(monkeypatch):
    monkeypatch.delenv("RUNROSTER_POSTGRES_BIN", raising=False)

    def install(version, names=programs.SERVER + programs.CLIENTS):
        folder = Path(root, version).resolve()
        folder.mkdir()
        folder.chmod(0o755)
        for name in names:
            (folder / name).write_text(f"#!/bin/sh\necho '{name} (PostgreSQL) {version}'\n")
            (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        return folder

    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        os.chmod(root, 0o755)
        yield install


def test_new_data_gets_the_newest_version_and_old_data_its_own(installation):
    newest, older = installation("91beta1"), installation("90.4")
    assert (programs.locate(), programs.locate(90)) == (newest, older)


def test_clients_alone_make_backups_but_no_server(installation):
    server, clients = installation("90.4"), installation("91.0", programs.CLIENTS)
    assert (programs.locate(), programs.clients(91), programs.clients(90)) == (server, clients, server)


def test_the_chosen_folder_beats_a_newer_one(installation, monkeypatch):
    installation("91.0")
    chosen = installation("90.4")
    monkeypatch.setenv("RUNROSTER_POSTGRES_BIN", str(chosen))
    assert programs.locate() == chosen


@pytest.mark.parametrize(("version", "names"), [("14.9", programs.SERVER), ("90.4", programs.CLIENTS)])
def test_an_unfit_chosen_folder_is_refused_and_not_passed_over(installation, monkeypatch, version, names):
    monkeypatch.setenv("RUNROSTER_POSTGRES_BIN", str(installation(version, names)))
    with pytest.raises(Refusal, match="must hold postgres and initdb of version 15 or newer"):
        programs.locate()
