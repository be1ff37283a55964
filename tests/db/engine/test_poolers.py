"""Telling a pooler from a proxy that only makes up backend ids."""

import asyncio

import pytest

from runroster.db.engine import connections
from runroster.db.engine.database import Database
from runroster.db.engine.poolers import Route, find_route
from support import poolers, relays


def setting(database, name):
    return database.transaction(lambda connection: connection.fetchval(f"SHOW {name}"))


async def test_postgresql_itself_is_known_by_one_connection(database_url):
    with relays.running(database_url) as relay:
        assert (await find_route(relay.url), relay.accepted) == (Route.DIRECT, 1)


async def test_a_proxy_that_makes_up_ids_keeps_plans_and_settings(database_url):
    with relays.running(database_url, makes_up_ids=True) as relay:
        async with Database.open(relay.url) as database:
            assert (database.route, database.behind_pooler) == (Route.RELAYED, False)
            assert await setting(database, "plan_cache_mode") == "force_generic_plan"


async def test_such_a_proxy_does_not_vouch_for_the_urls_other_hosts(database_url):
    with relays.running(database_url, makes_up_ids=True) as relay:
        assert await find_route(relay.url_with(f"{relay.address},{relay.address}")) is Route.UNKNOWN


@pytest.mark.parametrize(
    ("backends", "settings"),
    [
        (1, {}),
        (2, {}),
        (3, {}),
        (3, {"server_round_robin": 0}),
        (3, {"server_lifetime": 0}),
        (3, {"pool_mode": "statement"}),
    ],
)
async def test_a_pooler_that_lends_backends_is_caught_at_it(database_url, backends, settings):
    with poolers.running(database_url, default_pool_size=backends, **settings) as url:
        clients = [await connections.connect(url) for _ in range(backends)]
        await asyncio.gather(*(client.execute("SELECT pg_sleep(0.05)") for client in clients))
        await asyncio.gather(*(client.close() for client in clients))
        assert await find_route(url) is Route.SHARED


@pytest.mark.parametrize("backends", [1, 3])
async def test_backends_that_outlive_their_clients_are_not_taken_for_our_own(database_url, backends):
    with poolers.running(database_url, pool_mode="session", default_pool_size=backends) as url:
        async with Database.open(url) as database:
            assert (database.route, database.behind_pooler) == (Route.UNKNOWN, True)
            assert await setting(database, "lock_timeout") == "5s"


async def test_a_pooler_that_takes_over_the_address_gets_no_settings_or_prepared_statements(database_url):
    with relays.running(database_url) as relay, poolers.running(database_url, default_pool_size=1) as pooled:
        async with Database.open(relay.url) as database:
            relay.target = pooled
            assert await setting(database, "lock_timeout") == "5s"
        stranger = await connections.connect(pooled, statement_cache_size=0)
        left = "SELECT current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements)"
        found = tuple(await stranger.fetchrow(left))
        await stranger.close()
        assert found == ("on", 0)
