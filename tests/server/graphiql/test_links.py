"""Sign-in links and their tokens, without a browser."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from runroster.db.access import links, tokens
from support import commands, databases
from support.clients import Client

HOUR = 3600


async def ask(server, action, secret):
    url = server.url.replace("graphql", f"graphiql/session/{action}")
    return (await server.http.post(url, headers={"Authorization": f"Bearer {secret}"})).json()["token"]


async def test_of_browsers_that_open_one_link_together_on_two_servers_one_gets_in(server, replica):
    code = await links.create(server.database, "reader")
    answers = await asyncio.gather(*(ask(each, "redeem", code) for each in [server, replica] * 4))
    [token] = filter(None, answers)
    viewer = await Client(server.http, server.url, token).query("{ viewer { role } }")
    assert viewer == {"viewer": {"role": "READER"}}


async def test_an_unopened_link_is_no_token_and_dies_after_a_day_or_when_revoked(server, sql):
    late = await links.create(server.database, "admin")
    await databases.move_clock(sql, 23 * HOUR)
    revoked, good = [await links.create(server.database, "admin") for _ in range(2)]
    await tokens.revoke(server.database, (await server.database.fetch(tokens.listing()))[1]["name"])
    await databases.move_clock(sql, HOUR)
    refused = await Client(server.http, server.url, good).send("{ viewer { name } }")
    assert refused["errors"][0]["extensions"]["code"] == "UNAUTHENTICATED"
    assert [bool(await ask(server, "redeem", code)) for code in (late, revoked, good)] == [False, False, True]


@pytest.mark.parametrize("action", ["redeem", "renew", "revoke"])
async def test_a_token_that_came_from_no_link_is_left_as_it_is(server, sql, action):
    token = await tokens.create(server.database, "brief", "admin", expires_in_seconds=60)
    before = await sql.fetch("SELECT * FROM agent_org_tokens")
    assert [await ask(server, action, secret) for secret in (token, f"{token}.browser")] == [None, None]
    assert await sql.fetch("SELECT * FROM agent_org_tokens") == before


async def test_a_renewal_shows_at_once_and_never_revives_a_token(server, sql):
    token = await ask(server, "redeem", await links.create(server.database, "admin"))

    async def hours_left():
        answer = await Client(server.http, server.url, token).send("{ viewer { expiresAt } }")
        end = "data" in answer and datetime.fromisoformat(answer["data"]["viewer"]["expiresAt"])
        return end and round((end - datetime.now(UTC)) / timedelta(hours=1))

    await databases.move_clock(sql, 20 * HOUR)
    assert await hours_left() == 4
    await ask(server, "renew", token)
    assert await hours_left() == 24
    await databases.move_clock(sql, 24 * HOUR)
    await ask(server, "renew", token)
    assert await hours_left() is False


async def test_only_a_browser_on_the_servers_machine_is_told_its_paths(server):
    for host, is_told in [("localhost:8000", True), ("[::1]", True), ("127.0.0.1.example.test", False)]:
        page = await server.http.get(server.url, headers={"Accept": "text/html", "Host": host})
        assert (str(commands.PROGRAM) in page.text) == is_told


@pytest.mark.parametrize(
    ("typed", "page"),
    [
        ("localhost:9000", "http://localhost:9000/graphql"),
        (" https://example.test/runs/ ", "https://example.test/runs/graphql"),
        ("http://[::1]:8000/graphql#link=old", "http://[::1]:8000/graphql"),
    ],
)
def test_the_command_takes_an_address_as_people_type_it(runroster, typed, page):
    assert runroster.output("graphiql-link", "--url", typed).partition("#link=")[0] == page


def test_the_command_makes_a_link_of_the_role_asked_for_and_none_for_a_bad_address(runroster):
    assert runroster.failure("graphiql-link", "--url", "ftp://host").startswith("--url must be an address")
    assert runroster.output("graphiql-link", "--role", "READER").startswith(
        "http://127.0.0.1:8000/graphql#link="
    )
    assert [token["role"] for token in json.loads(runroster.output("token", "list", "--json"))] == ["reader"]
