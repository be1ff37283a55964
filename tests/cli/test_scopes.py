"""`runroster token` with a scope or an end, and `runroster import --tenant`."""

import asyncio
import re
from datetime import datetime, timedelta

import pytest

from support import databases
from support.clients import Client

REACH = "{ viewer { name role expiresAt } conversations { nodes { conversationId } } }"


@pytest.fixture
async def conversations(local):
    for conversation_id, tenant in (("a1", "acme"), ("a2", "acme"), ("b1", "bolt"), ("nobodys", None)):
        await local.do("createConversation", conversationId=conversation_id, tenant=tenant)


@pytest.fixture
def create(runroster, server):
    async def client(name, *options):
        secret = await asyncio.to_thread(
            runroster.output, "token", "create", name, "--role", "User", *options
        )
        return Client(server.http, server.url, secret.removesuffix("\n"))

    return client


@pytest.mark.parametrize(
    ("options", "reached"),
    [
        ("--tenant acme", ["a2", "a1"]),
        ("--conversation b1", ["b1"]),
        ("--expires-in 1h", ["nobodys", "b1", "a2", "a1"]),
    ],
)
async def test_a_token_reaches_only_its_scope(conversations, create, options, reached):
    found = await (await create("ada", *options.split())).query(REACH)
    assert (found["viewer"]["name"], found["viewer"]["role"]) == ("ada", "USER")
    assert [node["conversationId"] for node in found["conversations"]["nodes"]] == reached


async def test_a_token_is_dead_after_its_time(create, sql):
    client = await create("ada", "--expires-in", "15 min")
    await databases.move_clock(sql, 901)
    assert (await client.send(REACH))["errors"][0]["extensions"]["code"] == "UNAUTHENTICATED"


def test_a_token_for_an_unknown_conversation_is_refused(runroster):
    message = runroster.failure("token", "create", "ada", "--role", "user", "--conversation", "typo")
    assert message.startswith("There is no Conversation 'typo'.")


async def test_the_list_has_each_scope_and_end_and_no_secret_or_token_that_the_api_made(
    conversations, api, runroster, printed
):
    secret = runroster.output("token", "create", "pool", "--role", "worker", "--tenant", "[red]acme").strip()
    runroster.output(
        "token", "create", "link", "--role", "reader", "--conversation", "b1", "--expires-in", "2d"
    )
    runroster.output("token", "revoke", "pool")
    await api.do("createToken", "tokenId", role="READER", tenant="acme", name="browser")

    listed = {token["name"]: token for token in printed("token", "list") if token["name"] != api.name}
    assert {
        name: (token["role"], token["tenant"], token["conversationId"]) for name, token in listed.items()
    } == {
        "pool": ("worker", "[red]acme", None),
        "link": ("reader", None, "b1"),
    }
    began, ends = (datetime.fromisoformat(listed["link"][key]) for key in ("createdAt", "expiresAt"))
    assert ends - began == timedelta(days=2)
    assert (listed["pool"]["expiresAt"], listed["link"]["revokedAt"]) == (None, None)
    assert listed["pool"]["revokedAt"] > listed["pool"]["createdAt"]

    table = runroster.output("token", "list")
    when = r"\d{4}-.{14} UTC"
    assert re.search(rf"^pool +worker +tenant \[red\]acme +{when} +- +{when}$", table, re.MULTILINE)
    assert re.search(rf"^link +reader +Conversation b1 +{when} +{when} +-$", table, re.MULTILINE)
    assert secret not in table


async def test_an_import_gives_its_tenant_to_what_it_creates_and_names_what_it_cannot(legacy, local, started):
    legacy.team("first", "r1", w1="writer")
    assert started("import", legacy.save(), "--tenant", "acme").wait(60) == 0
    legacy.team("second", "r2")
    _, note = started("import", legacy.save(), "--tenant", "bolt").communicate(timeout=60)

    query = "query($tenant: String) { runs(tenant: $tenant) { nodes { runId conversation { tenant } } } }"
    for tenant, run_id in (("acme", "r1"), ("bolt", "r2")):
        found = await local.query(query, tenant=tenant)
        assert found["runs"]["nodes"] == [{"runId": run_id, "conversation": {"tenant": tenant}}]
    assert note.startswith("1 of the file's Conversations were here before and are not this tenant's.")
