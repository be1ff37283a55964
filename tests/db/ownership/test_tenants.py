"""A Conversation's tenant is set once, and takes everything in it along."""

import asyncpg
import pytest

from runroster.db.actors import Scope
from support import clients

LISTS = """{
    conversations(label: "x") { nodes { conversationId } }
    runs { nodes { runId } }
    active: runs(orderBy: ACTIVITY) { nodes { runId } }
    pendingApprovals { nodes { approvalId } }
}"""


@pytest.fixture
async def acme(server):
    return await server.client("admin", scope=Scope("acme", None))


async def test_what_a_tenants_token_creates_is_that_tenants(acme, api):
    assert await acme.do("createConversation", "conversation { tenant }", conversationId="c") == {
        "conversation": {"tenant": "acme"}
    }
    assert await acme.do("createConversation", conversationId="c", tenant="acme") == {"changed": False}
    refusal = await acme.refusal("createConversation", conversationId="d", tenant="other")
    assert refusal == {"code": "FORBIDDEN", "field": "tenant"}


async def test_giving_a_tenant_later_brings_lists_and_claims_along(acme, api, team):
    await api.do("updateConversation", conversationId="c", labels=["x"])
    await team.ask("a")
    assert [found["nodes"] for found in (await acme.query(LISTS)).values()] == [[]] * 4
    assert await team.through(acme).claim() == []
    await api.do("updateConversation", conversationId="c", tenant="acme")
    assert await acme.query(LISTS) == await api.query(LISTS)
    assert await team.through(acme).woken() == [("coordinator", 1)]


@pytest.mark.parametrize("tenant", ["other", None, ""])
async def test_tenant_never_changes(api, refused, sql, tenant):
    await api.do("createConversation", conversationId="c", tenant="acme")
    refusal = await refused("updateConversation", conversationId="c", tenant=tenant)
    assert refusal == {"code": "INVALID_INPUT", "field": "tenant"}
    with pytest.raises(asyncpg.IntegrityConstraintViolationError):
        await sql.execute("UPDATE agent_org_conversations SET tenant = $1", tenant)


async def test_conversations_token_can_neither_give_a_tenant_nor_create(server, team):
    link = await server.client("admin", scope=Scope(None, "c"))
    assert (await link.refusal("updateConversation", conversationId="c", tenant="acme"))[
        "code"
    ] == "FORBIDDEN"
    assert (await link.refusal("createConversation", conversationId="d"))["code"] == "FORBIDDEN"


@pytest.mark.parametrize("listing", ["conversations", "runs", "pendingApprovals"])
async def test_empty_tenant_never_means_all(api, listing):
    answer = await api.send(f'{{ {listing}(tenant: "") {{ nodes {{ id }} }} }}')
    assert answer["errors"][0]["extensions"] == {"code": "INVALID_INPUT", "field": "tenant"}


async def test_taken_and_retired_ids_are_refused_with_no_facts(acme, api, team):
    await acme.do("createConversation", conversationId="own")
    takes = [
        ("createConversation", {"conversationId": "c"}),
        ("createRun", {"conversationId": "own", "runId": "r1"}),
        (
            "createRun",
            {"conversationId": "own", "runId": "new", "workers": clients.workers(**{"r1-ann": "ann"})},
        ),
    ]
    for _ in ("taken", "retired"):
        assert [await acme.refusal(name, **input) for name, input in takes] == [{"code": "ID_TAKEN"}] * 3
        await api.do("deleteConversation", conversationId="c", cancelLiveRun=True)


async def test_repeated_deletion_is_not_found(acme):
    await acme.do("createConversation", conversationId="c")
    await acme.do("deleteConversation", conversationId="c")
    assert (await acme.refusal("deleteConversation", conversationId="c"))["code"] == "NOT_FOUND"


async def test_claim_replays_only_within_one_scope_and_role(server, api, team):
    await api.do("updateConversation", conversationId="c", tenant="acme")
    await team.send("m")
    first, same, *others = [
        team.through(await server.client(role, scope=scope))
        for role, scope in [
            *[("worker", Scope("acme", None))] * 2,
            ("coordinator", Scope("acme", None)),
            ("worker", None),
        ]
    ]
    wakes = await first.claim(claimId="x")
    assert len(wakes) == 1
    assert await same.claim(claimId="x") == wakes
    assert [await other.claim(claimId="x") for other in others] == [[], []]
