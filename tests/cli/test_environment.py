"""Which database a command gets, also for a user with no name and no home, as in a container."""

import os
import pwd

import pytest

from runroster.cli import environment
from runroster.db.engine import connections
from runroster.db.errors import Refusal
from runroster.postgres import programs
from support import servers


@pytest.fixture
def nameless(database_url, monkeypatch):
    """It comes after the test's database, which is made and dropped by a user with a name."""

    def unknown(uid):
        raise KeyError(uid)

    names = ("HOME", "USER", "LOGNAME", "LNAME", "USERNAME", "XDG_", "RUNROSTER_", "PG")
    for name in [name for name in os.environ if name.startswith(names)]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(pwd, "getpwuid", unknown)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)


async def test_a_server_needs_no_home_folder(database_url, nameless):
    async with servers.running(database_url) as server:
        page = await server.http.get(server.url, headers={"Accept": "text/html"})
        assert (page.status_code, "cdn.jsdelivr.net" in page.text) == (200, True)


async def test_a_graphiql_folder_that_cannot_be_looked_into_counts_as_empty(database_url, tmp_path):
    async with servers.running(database_url, graphiql_dir=tmp_path / ("long" * 100)) as server:
        assert "cdn.jsdelivr.net" in (await server.http.get(server.url, headers={"Accept": "text/html"})).text


def test_what_does_need_a_home_folder_names_the_variable_to_set(nameless):
    with pytest.raises(Refusal, match="Set RUNROSTER_DATABASE_URL or RUNROSTER_DATA_DIR"):
        environment.unmigrated_url().__enter__()
    with pytest.raises(Refusal, match="Set XDG_CACHE_HOME"):
        programs.clients(99)


async def test_a_url_without_a_user_is_refused_if_the_process_has_no_name(nameless, tmp_path):
    with pytest.raises(Refusal, match="It must name a user"):
        await connections.connect(f"postgresql:///db?host={tmp_path}")
