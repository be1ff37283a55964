"""PgBouncer in front of a test's database."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from runroster.db.engine import urls
from support import commands

KEYWORDS = ("host", "port", "user", "dbname")


@contextmanager
def running(url):
    """The URL of a pooler in transaction mode, with far fewer connections than clients."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("needs PgBouncer")
    target = urls.parse(url)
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
