"""Tokens that make tokens: nothing widens, and what dies takes with it all that it made."""

import itertools
from datetime import datetime

import pytest

from runroster.db.access import tokens
from runroster.db.actors import Scope
from runroster.db.enums import Role
from runroster.server import access
from support import databases, sockets, teams
from support.clients import Client, Refused

VIEWER = "{ viewer { name role tenant conversationId turn { sessionId turnId } expiresAt } }"
MADE_BY = {
    "READER": {"READER"},
    "USER": {"READER", "USER"},
    "WORKER": {"READER", "WORKER"},
    "COORDINATOR": {"READER", "WORKER", "COORDINATOR"},
    "ADMIN": {"READER", "USER", "WORKER", "COORDINATOR", "ADMIN"},
}
ANN = {"sessionId": "r1-ann", "turnId": "t"}
OTHERS_ANN = {"sessionId": "r2-ann", "turnId": "t"}
# Each scope, and the places that it reaches.
SCOPES = [
    ({"tenant": "acme"}, {"acme", "c", "ann"}),
    ({"tenant": "other"}, {"other", "d", "others ann"}),
    ({"conversationId": "c"}, {"c", "ann"}),
    ({"conversationId": "d"}, {"d", "others ann"}),
    ({"turn": ANN}, {"ann"}),
    ({"turn": OTHERS_ANN}, {"others ann"}),
]


@pytest.fixture
async def tenants(api, sql):
    """The tenant `acme` has `c`, and `other` has `d`. In each, `ann` has a running Turn."""
    for tenant, conversation_id, run_id in [("acme", "c", "r1"), ("other", "d", "r2")]:
        team = await teams.create(api, sql, run_id, conversation_id)
        await api.do("updateConversation", conversationId=conversation_id, tenant=tenant)
        await team.start("ann")


async def viewer(client):
    return (await client.query(VIEWER))["viewer"]


async def is_dead(client):
    answer = await client.send("{ __typename }")
    return "errors" in answer and answer["errors"][0]["extensions"]["code"] == "UNAUTHENTICATED"


async def all_that_it_makes(maker):
    for role, (scope, places) in itertools.product(MADE_BY, SCOPES):
        try:
            yield await maker.with_token(role, **scope, expiresInSeconds=30 * 86_400), places
        except Refused as refused:
            assert refused.code in ("FORBIDDEN", "NOT_FOUND")


@pytest.mark.parametrize("role", list(Role))
async def test_no_chain_widens_role_scope_or_lifetime(tenants, server, role):
    secret = await tokens.create(server.database, "first", role, Scope("acme", None), 600)
    generation, sizes = [(Client(server.http, server.url, secret), SCOPES[0][1])], []
    while generation:
        children = {}
        for maker, reach in generation:
            own = await viewer(maker)
            async for child, places in all_that_it_makes(maker):
                new = await viewer(child)
                assert places <= reach
                assert new["role"] in MADE_BY[own["role"]]
                assert datetime.fromisoformat(new["expiresAt"]) <= datetime.fromisoformat(own["expiresAt"])
                assert new["turn"] is None or new["role"] not in ("USER", "ADMIN")
                assert new["turn"] or not sizes
                children[new["role"], len(places)] = child, places
        generation = list(children.values())
        sizes.append(len(generation))
    assert [size > 0 for size in sizes] == [True, True, False]


@pytest.mark.parametrize(
    ("input", "field"),
    [
        ({}, "input"),
        ({"tenant": None, "conversationId": None}, "input"),
        ({"tenant": "acme", "conversationId": "c"}, "input"),
        ({"tenant": ""}, "tenant"),
        ({"tenant": "acme", "name": "system"}, "name"),
        ({"tenant": "acme", "expiresInSeconds": 0}, "expiresInSeconds"),
        ({"tenant": "acme", "expiresInSeconds": 30 * 86_400 + 1}, "expiresInSeconds"),
    ],
)
async def test_bad_input_makes_no_token(api, sql, input, field):
    assert await api.refusal("createToken", role="READER", **input) == {
        "code": "INVALID_INPUT",
        "field": field,
    }
    assert await sql.fetchval("SELECT count(*) FROM agent_org_tokens") == 1


async def test_name_is_the_actor_and_passes_on_to_turn_tokens(tenants, api, sql):
    person = await api.with_token("USER", tenant="acme", name="person 7")
    await api.with_token("USER", tenant="acme", name="person 7")
    sent = await person.do("sendGroupMessage", "message { actor }", runId="r1", messageId="m", text="Hi")
    assert sent == {"message": {"actor": "person 7"}}
    assert (await viewer(await person.with_token("READER", turn=ANN)))["name"] == "person 7"
    refusal = await person.refusal("createToken", role="READER", turn=ANN, name="person 8")
    assert refusal == {"code": "FORBIDDEN", "field": "name"}
    lifetime = "SELECT extract(epoch FROM expires_at - created_at) FROM agent_org_tokens WHERE token_id = $1"
    assert await sql.fetchval(lifetime, person.token_id) == 900


@pytest.mark.parametrize("end", ["revoked", "expired", "its maker revoked"])
async def test_dead_token_and_those_it_made_are_refused_on_every_replica_and_socket(
    tenants, server, replica, api, sql, end
):
    maker = await server.client("coordinator")
    pool = await maker.with_token("WORKER", tenant="acme")
    sandbox = await pool.with_token("WORKER", turn=ANN)
    holders = [
        Client(each.http, each.url, made.token) for each in (server, replica) for made in (pool, sandbox)
    ]
    assert not any([await is_dead(holder) for holder in holders])
    async with (
        sockets.connect(replica.url, pool.token) as one,
        sockets.connect(server.url, sandbox.token) as other,
    ):
        if end == "revoked":
            assert await maker.do("revokeToken", tokenId=pool.token_id) == {"changed": True}
        elif end == "expired":
            await databases.move_clock(sql, 901)
        else:
            await tokens.revoke(server.database, maker.name)
        assert [await one.closed(), await other.closed()] == [4403, 4403]
    for holder in holders:
        await databases.until(lambda holder=holder: is_dead(holder))
    assert not await is_dead(api)


def test_a_token_is_remembered_for_less_than_two_seconds():
    assert access.FRESH_SECONDS < 2


async def test_only_its_maker_or_an_admin_revokes_a_token(tenants, server, api):
    maker, colleague = [await server.client("coordinator") for _ in range(2)]
    made = await maker.with_token("READER", conversationId="c")
    for stranger in (colleague, made):
        assert await stranger.refusal("revokeToken", tokenId=made.token_id) == {
            "code": "FORBIDDEN",
            "field": "tokenId",
        }
    tenants_admin = await server.client("admin", scope=Scope("acme", None))
    assert [await each.do("revokeToken", tokenId=made.token_id) for each in (tenants_admin, maker)] == [
        {"changed": True},
        {"changed": False},
    ]


async def test_turn_token_outlives_its_turn_by_a_minute_only_to_learn_of_the_end(tenants, server, api, sql):
    sandbox = await api.with_token("WORKER", turn=ANN)
    await databases.move_clock(sql, 86_400)
    finishes = [await sandbox.do("finishTurn", **ANN, outcome="COMPLETED") for _ in range(2)]
    assert finishes == [{"changed": True}, {"changed": False}]
    await databases.move_clock(sql, 50)
    assert await server.database.fetch(tokens.holder(tokens.digest(sandbox.token)))
    assert (await sandbox.refusal("createTasks", runId="r1", tasks=[teams.task("k")]))["code"] == "TURN_ENDED"
    await databases.move_clock(sql, 11)
    await databases.until(lambda: is_dead(sandbox))


async def test_turn_token_does_not_pass_to_a_later_turn_with_the_same_id(team, api, sql):
    root = await team.start("coordinator")
    old = await api.with_token("COORDINATOR", turn=root)
    await team.finish(root)
    await team.do("cancelRun")
    await team.do("deleteRun")
    await (await teams.create(api, sql, "r2")).start("coordinator")
    assert await is_dead(old)


async def test_turn_token_that_is_still_remembered_cannot_write_as_a_later_turn_with_the_same_id(
    team, api, sql, monkeypatch
):
    monkeypatch.setattr(access, "FRESH_SECONDS", 600)
    monkeypatch.setattr(access, "RECHECK_SECONDS", 600)
    root = await team.start("coordinator")
    old = await api.with_token("COORDINATOR", turn=root)
    await team.through(old).finish(root)
    await team.do("cancelRun")
    await team.do("deleteRun")
    later = await teams.create(api, sql, "r2")
    await later.start("coordinator")
    assert await later.through(old).code("cancelRun") == "TURN_ENDED"
    assert (await old.refusal("finishTurn", **root, outcome="FAILED"))["code"] == "TURN_ENDED"


async def test_dead_rows_are_removed_and_no_secret_is_stored(tenants, server, api, sql):
    made = [await api.with_token("READER", **scope) for scope in ({"tenant": "acme"}, {"turn": ANN})]
    stored = await sql.fetchval("SELECT string_agg(t::text, '') FROM agent_org_tokens t")
    assert not any(each.token[8:] in stored for each in made)
    await api.do("finishTurn", **ANN, outcome="COMPLETED")
    await tokens.remove_expired(server.database)
    assert await sql.fetchval("SELECT count(*) FROM agent_org_tokens") == 3
    await databases.move_clock(sql, 901)
    await tokens.remove_expired(server.database)
    assert await sql.fetchval("SELECT array_agg(name) FROM agent_org_tokens") == [api.name]
