"""`runroster backup` and `restore`."""

import asyncio
import json
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from uuid import uuid4

import psutil
import pytest

from runroster.db.engine import connections
from runroster.migrations import runner
from runroster.postgres import backups
from support import databases, poolers, relays
from support.commands import Commands, until

WRITE = """mutation($run: String!, $worker: String!) {
  createRun(input: {conversationId: "load", runId: $run, workers: [{sessionId: $worker, memberId: "w"}]}) { changed }
  cancelRun(input: {runId: $run}) { changed }
}"""
DEMO = """{ conversation(conversationId: "demo") {
  events(last: 100) { nodes { sequence kind createdAt details } }
  runs { nodes {
    id status completedAt view { phase blockers }
    sessions { nodes { sessionId ownership { source run { runId } } } }
    turns { nodes { turnId status } } tasks { nodes { taskId status output } }
    messages { nodes { text readAt } } approvals { nodes { status } }
  } }
} }"""


def sql(url, statement):
    async def run():
        connection = await connections.connect(url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    return asyncio.run(run())


def token_names(runroster):
    return [token["name"] for token in json.loads(runroster.output("token", "list", "--json"))]


def runs_of(runroster):
    return json.loads(runroster.output("timeline", "load", "--json"))["runs"]


@pytest.fixture
def backup(runroster, tmp_path):
    """A backup with the token `old`, of a database that has since got the token `new`."""
    file = tmp_path / "my backup é.dump"
    runroster.output("token", "create", "old", "--role", "reader")
    runroster.output("backup", file)
    runroster.output("token", "create", "new", "--role", "reader")
    return file


def test_a_restore_leaves_the_tables_analysed(runroster, backup, database_url):
    runroster.output("restore", backup, "--replace")
    never = (
        "SELECT count(*) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'agent_org_%' AND reltuples < 0"
    )
    roles = "SELECT count(*) FROM pg_stats WHERE tablename = 'agent_org_tokens' AND attname = 'role'"
    assert (sql(database_url, never), sql(database_url, roles)) == (0, 1)


def test_a_backup_taken_under_load_restores_to_the_same_answers(tmp_path):
    source, target = Commands(data_dir=tmp_path / "source"), Commands(data_dir=tmp_path / "target")
    done, acknowledged = threading.Event(), []

    def write():
        for number in count(1):
            assert (
                "errors" not in server.post(server.token, WRITE, run=f"r{number}", worker=f"w{number}").json()
            )
            acknowledged.append(number)
            if done.is_set():
                return

    with source.serving() as server, ThreadPoolExecutor() as threads:
        source.output("demo")
        server.post(
            server.token, 'mutation { createConversation(input: {conversationId: "load"}) { changed } }'
        )
        writer = threads.submit(write)
        try:
            before = until(lambda: len(acknowledged) >= 5 and len(acknowledged))
            source.output("backup", tmp_path / "backup")
        finally:
            done.set()
        writer.result()
        demo, written = server.post(server.token, DEMO).json()["data"], runs_of(source)

    target.output("restore", tmp_path / "backup")
    with target.serving() as restored:
        assert restored.post(server.token, DEMO).json() == {"data": demo}
        runs = runs_of(target)
        # The snapshot may fall between a Run's creation and its end.
        ended = [run for run in runs if run["completedAt"]]
        assert before <= len(ended) <= len(runs) <= len(ended) + 1
        assert ended == written[: len(ended)]
        counters = '{ conversation(conversationId: "load") { runCount latestRun { members { memberId } } } }'
        assert restored.post(server.token, counters).json()["data"]["conversation"] == {
            "runCount": len(runs),
            "latestRun": {"members": [{"memberId": "coordinator"}, {"memberId": "w"}]},
        }


def test_a_restored_database_has_every_constraint_index_and_trigger(runroster, database_url, backup):
    rules = """SELECT array_agg(rule ORDER BY rule) FROM (
        SELECT indexname::text FROM pg_indexes WHERE schemaname = 'public'
        UNION ALL SELECT conname FROM pg_constraint WHERE connamespace = 'public'::regnamespace
        UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
        UNION ALL SELECT tgname FROM pg_trigger WHERE NOT tgisinternal) AS rules (rule)"""
    migrated = sql(database_url, rules)
    runroster.output("restore", backup, "--replace")
    assert sql(database_url, rules) == migrated


def test_a_backup_is_private_and_overwrites_no_file_unasked(runroster, backup):
    first = backup.read_bytes()
    assert runroster.failure("backup", backup) == f"{backup} exists. Choose another name, or pass --replace."
    assert backup.read_bytes() == first
    runroster.output("backup", backup, "--replace")
    assert backup.read_bytes() != first
    assert (stat.S_IMODE(backup.stat().st_mode), list(backup.parent.iterdir())) == (0o600, [backup])


def test_a_failed_backup_leaves_no_file(empty_database_url, tmp_path):
    assert "nothing to back up" in Commands(database_url=empty_database_url).failure(
        "backup", tmp_path / "file"
    )
    assert list(tmp_path.iterdir()) == []


async def test_a_terminated_backup_leaves_no_file_and_no_process(runroster, database_url, tmp_path):
    holder = await connections.connect(database_url)
    try:
        await holder.execute("BEGIN; LOCK TABLE agent_org_tokens")
        with runroster.start("backup", tmp_path / "file") as command:
            while not await holder.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
                assert command.poll() is None
                await asyncio.sleep(0.02)
            [dump] = psutil.Process(command.pid).children()
            command.terminate()
        assert (command.returncode, dump.is_running(), list(tmp_path.iterdir())) == (1, False, [])
    finally:
        await holder.close()


def test_a_tilde_that_names_no_user_is_part_of_the_files_name(runroster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runroster.output("backup", "~old.dump")
    assert runroster.output("restore", "~old.dump") == "Restored ~old.dump.\n"
    assert list(tmp_path.iterdir()) == [tmp_path / "~old.dump"]


def test_neither_a_backup_nor_a_restore_goes_through_a_transaction_pooler(runroster, database_url, backup):
    with poolers.running(database_url) as url:
        pooled = Commands(database_url=url)
        refusals = {
            pooled.failure("backup", backup.with_name("pooled")),
            pooled.failure("restore", backup, "--replace", "--session-pooler"),
        }
    assert refusals == {
        "Backups cannot go through a pooler in transaction mode. Set RUNROSTER_DATABASE_URL to PostgreSQL itself."
    }
    assert (list(backup.parent.iterdir()), token_names(runroster)) == ([backup], ["old", "new"])


def test_backups_go_through_a_proxy_that_makes_up_backend_ids(database_url, backup):
    with relays.running(database_url, makes_up_ids=True) as relay:
        relayed = Commands(database_url=relay.url)
        relayed.output("backup", backup.with_name("relayed"))
        relayed.output("restore", backup, "--replace")
        relayed.output("restore", backup.with_name("relayed"), "--replace")
        assert token_names(relayed) == ["old", "new"]


def test_backups_go_through_a_session_pooler_that_is_vouched_for(runroster, database_url, backup):
    with poolers.running(database_url, pool_mode="session") as url:
        pooled, file = Commands(database_url=url), backup.with_name("pooled")
        assert "pass --session-pooler" in pooled.failure("backup", file)
        pooled.output("backup", file, "--session-pooler")
        runroster.output("restore", backup, "--replace")
        pooled.output("restore", file, "--replace", "--session-pooler")
        assert token_names(pooled) == ["old", "new"]


def test_a_restore_keeps_every_owner_and_privilege(runroster, database_url, backup):
    app, owner = f"\"app :'x' $$ \\ {uuid4().hex}\"", f"owner_{uuid4().hex}"
    databases.execute_now(
        database_url,
        f"CREATE ROLE {app}; CREATE ROLE {owner}",
        f"ALTER TABLE agent_org_turns OWNER TO {owner}; ALTER FUNCTION agent_org_refuse OWNER TO {owner}",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {app}",
        f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {app} WITH GRANT OPTION",
        f"REVOKE ALL ON agent_org_tokens FROM {app}; GRANT SELECT (name, role) ON agent_org_tokens TO {app}",
        f"REVOKE ALL ON FUNCTION agent_org_digest FROM PUBLIC; GRANT ALL ON FUNCTION agent_org_digest TO {app}",
        "GRANT SELECT ON agent_org_version TO PUBLIC",
        f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {app}",
    )
    privileges = """SELECT array_agg(line ORDER BY line) FROM (
        SELECT concat_ws(' ', name, owner::regrole, unnest(acl)) FROM (
            SELECT relname::text, relowner, relacl FROM pg_class
            UNION ALL SELECT attrelid::regclass || '.' || attname, 0, attacl FROM pg_attribute
            UNION ALL SELECT proname, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
        ) AS objects (name, owner, acl) WHERE name LIKE 'agent_org_%') AS lines (line)"""
    before = sql(database_url, privileges)
    runroster.output("restore", backup, "--replace")
    assert (sql(database_url, privileges), token_names(runroster)) == (before, ["old"])


def test_a_table_that_an_older_backup_lacks_keeps_its_privileges_too(database_url, backup, monkeypatch):
    async def add_table(url):
        await databases.execute(url, "CREATE TABLE agent_org_later (n int)")
        return True

    asyncio.run(add_table(database_url))
    sql(database_url, "GRANT SELECT ON agent_org_later TO pg_monitor")
    monkeypatch.setattr(runner, "migrate", add_table)
    backups.restore(database_url, backup, replace=True)
    assert sql(database_url, "SELECT has_table_privilege('pg_monitor', 'agent_org_later', 'SELECT')") is True


def test_a_database_in_another_encoding_gets_no_restore(database_url, backup):
    name = f"latin_{uuid4().hex}"
    sql(database_url, f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    url = databases.named(database_url, name)
    try:
        refusal = Commands(database_url=url).failure("restore", backup)
        assert refusal == "The database's encoding is LATIN1. Create one with ENCODING 'UTF8'."
        assert sql(url, "SELECT to_regclass('agent_org_runs')") is None
    finally:
        sql(database_url, f"DROP DATABASE {name} WITH (FORCE)")


def test_restore_overwrites_data_only_when_asked(runroster, backup):
    assert runroster.failure("restore", backup) == (
        "Nothing was restored: the database already holds Conversations or tokens. Pass --replace to discard them."
    )
    assert token_names(runroster) == ["old", "new"]
    runroster.output("restore", backup, "--replace")
    assert token_names(runroster) == ["old"]


def test_a_migrated_database_without_data_needs_no_replace(runroster, database_url, backup):
    sql(database_url, "DELETE FROM agent_org_tokens")
    runroster.output("restore", backup)
    assert token_names(runroster) == ["old"]


def test_a_damaged_backup_changes_nothing(runroster, backup):
    whole = backup.read_bytes()
    for content, cause in [
        (whole[:-40], "is damaged"),
        (whole[:900], "not a readable"),
        (b"", "not a readable"),
    ]:
        backup.write_bytes(content)
        assert cause in runroster.failure("restore", backup, "--replace")
    assert token_names(runroster) == ["old", "new"]


def test_a_backup_from_a_newer_runroster_changes_nothing(runroster, database_url, backup):
    revision = sql(database_url, "SELECT version_num FROM agent_org_version")
    sql(database_url, "UPDATE agent_org_version SET version_num = '9999'")
    runroster.output("backup", backup, "--replace")
    sql(database_url, f"UPDATE agent_org_version SET version_num = '{revision}'")
    assert "from a newer Runroster" in runroster.failure("restore", backup, "--replace")
    assert sql(database_url, "SELECT version_num FROM agent_org_version") == revision


def test_another_applications_tables_are_neither_backed_up_nor_restored(runroster, database_url, tmp_path):
    sql(database_url, 'CREATE TABLE "Their *orders" (id serial PRIMARY KEY, n int)')
    sql(database_url, 'CREATE INDEX ON "Their *orders" (n)')
    sql(database_url, "CREATE FUNCTION theirs() RETURNS int RETURN 7")
    runroster.output("backup", tmp_path / "backup")
    assert b"orders" not in (tmp_path / "backup").read_bytes()
    sql(database_url, 'INSERT INTO "Their *orders" (n) VALUES (1)')
    runroster.output("restore", tmp_path / "backup", "--replace")
    assert sql(database_url, 'SELECT n + theirs() FROM "Their *orders"') == 8


def test_an_object_is_not_runrosters_for_the_name_of_its_owner_or_schema(empty_database_url, tmp_path):
    url, runroster = empty_database_url, Commands(database_url=empty_database_url)
    sql(url, "CREATE ROLE agent_org_app")
    sql(url, "CREATE SCHEMA agent_org_data")
    sql(url, f"ALTER DATABASE {sql(url, 'SELECT current_database()')} SET search_path = agent_org_data")
    sql(url, "CREATE FUNCTION theirs() RETURNS int RETURN 7")
    sql(url, "ALTER FUNCTION theirs OWNER TO agent_org_app")
    runroster.output("token", "create", "old", "--role", "reader")
    runroster.output("backup", tmp_path / "backup")
    runroster.output("restore", tmp_path / "backup", "--replace")
    assert (token_names(runroster), sql(url, "SELECT theirs()")) == (["old"], 7)
