"""PgBouncer in front of a test's database."""

import pytest

from runroster.benchmarks import pgbouncer


def running(url, **settings):
    """The URL of a pooler, by default in transaction mode and with far fewer connections than clients."""
    if pgbouncer.program() is None:
        pytest.skip("needs PgBouncer")
    return pgbouncer.running(url, **{"default_pool_size": 3, "server_round_robin": 1} | settings)
