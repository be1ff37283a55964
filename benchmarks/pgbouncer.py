"""PgBouncer in front of a private database, and what it costs the commonest read."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runroster.db.engine import urls

from . import reads, shapes, wrk
from .figures import Figure
from .stand import Stand

_KEYWORDS = ("host", "port", "user", "dbname")


def program() -> str | None:
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def running(url: str, **settings: object) -> Iterator[str]:
    """The URL of a PgBouncer with these settings, which is in transaction mode unless they say otherwise."""
    target = urls.parse(url)
    # PgBouncer refuses to be root, so it runs as PostgreSQL's user, with a link to the socket in its folder.
    owner = Path(target["host"]).stat()
    as_owner = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, owner.st_uid, -1)
        socket_name = f".s.PGSQL.{target['port']}"
        os.link(Path(target["host"], socket_name), Path(folder, socket_name))
        target["host"] = folder
        defaults = {
            "unix_socket_dir": folder,
            "listen_port": 6432,
            "auth_type": "any",
            "pool_mode": "transaction",
        }
        configuration = Path(folder, "pgbouncer.ini")
        configuration.write_text(
            f"[databases]\n* = {' '.join(f'{name}={target[name]}' for name in _KEYWORDS)}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in (defaults | settings).items())
        )
        configuration.chmod(0o644)
        with subprocess.Popen([program() or "pgbouncer", "--quiet", configuration], **as_owner) as pgbouncer:
            try:
                while not Path(folder, ".s.PGSQL.6432").exists():
                    if pgbouncer.poll() is not None:
                        raise RuntimeError("PgBouncer did not start.")
                    time.sleep(0.02)
                yield f"postgresql://{target['user']}@/{target['dbname']}?host={folder}&port=6432"
            finally:
                pgbouncer.kill()


def measure(stand: Stand) -> Iterator[Figure]:
    url = stand.database(stand.runs)
    with running(url) as pooled_url, stand.runroster(pooled_url) as pooled, stand.runroster(url) as direct:
        contenders = (
            reads.contender(stand, server, shapes.OWNER, stand.runs, 32) for server in (pooled, direct)
        )
        through, without = wrk.interleaved(stand.rounds, *contenders)
    yield Figure("ownerRun through PgBouncer", "req/s", through.per_second, "direct", without.per_second)
