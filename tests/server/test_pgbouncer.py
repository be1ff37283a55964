import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from runroster.db import urls
from runroster.migrations.runner import migrate
from support import clients, commands, servers, sockets

KEYWORDS = ("host", "port", "user", "dbname")
FEED = 'subscription { conversationEvents(conversationId: "c0", afterSequence: 0) { kind run { runId } } }'


@pytest.fixture
def pooled_url(empty_database_url):
    """An empty database behind PgBouncer in transaction mode, with far fewer connections than clients."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("needs PgBouncer")
    target = urls.parse(empty_database_url)
    # PgBouncer refuses to be root, so it runs as PostgreSQL's user, with a link to the socket in its folder.
    owner = Path(target["host"]).stat()
    as_owner = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, owner.st_uid, -1)
        socket_name = f".s.PGSQL.{target['port']}"
        os.link(Path(target["host"], socket_name), Path(folder, socket_name))
        target["host"] = folder
        configuration = Path(folder, "pgbouncer.ini")
        configuration.write_text(
            f"[databases]\npooled = {' '.join(f'{name}={target[name]}' for name in KEYWORDS)}\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        configuration.chmod(0o644)
        with subprocess.Popen([program, "--quiet", configuration], **as_owner) as pgbouncer:
            try:
                commands.until(Path(folder, ".s.PGSQL.6432").exists)
                yield f"postgresql://{target['user']}@/pooled?host={folder}&port=6432"
            finally:
                pgbouncer.kill()


async def test_migrations_writes_reads_and_the_feed_work_in_transaction_mode(pooled_url):
    assert await migrate(pooled_url)
    async with servers.running(pooled_url) as one, servers.running(pooled_url) as other:
        assert one.database.behind_pooler
        writer, reader = await one.client("admin"), await other.client("reader")

        async def record(n):
            await writer.do(
                "createRun", conversationId=f"c{n}", runId=f"r{n}", workers=clients.workers(**{f"w{n}": "m"})
            )
            await writer.do("cancelRun", runId=f"r{n}")
            return await reader.owner(f"w{n}")

        await asyncio.gather(*(writer.do("createConversation", conversationId=f"c{n}") for n in range(20)))
        async with sockets.connect(other.url, reader.token) as socket:
            feed = await socket.subscribe(FEED)
            assert (await feed.next())["data"]["conversationEvents"]["kind"] == "CONVERSATION_CREATED"
            assert await asyncio.gather(*map(record, range(20))) == [
                (f"r{n}", "EXACT_MAPPING") for n in range(20)
            ]
            assert await feed.next() == {
                "data": {"conversationEvents": {"kind": "RUN_CREATED", "run": {"runId": "r0"}}}
            }
        assert not other.database.doorbell.listening
