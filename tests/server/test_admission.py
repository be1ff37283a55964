"""No token can take all of a process's requests, sockets or subscriptions, and what it took comes back."""

import asyncio
import json

import pytest

from runroster.resolvers import limits
from runroster.server import admission
from runroster.server.websocket import transport
from support import databases, servers, sockets

FEED = 'subscription { conversationEvents(conversationId: "c", afterSequence: 0) { sequence } }'
ANSWER = {"data": {"__typename": "Query"}}


def code(answer):
    return answer["errors"][0]["extensions"]["code"]


async def test_a_token_with_all_its_requests_in_flight_leaves_room_for_another(database_url, locked):
    async with servers.running(database_url, max_requests=4) as server:
        greedy, other = await server.client("admin"), await server.client("admin")
        await greedy.do("createConversation", conversationId="c")
        made = await greedy.with_token("READER", conversationId="c")
        async with locked() as waiters:
            writes = asyncio.gather(
                *(greedy.do("updateConversation", conversationId="c", title=title) for title in "abcd")
            )
            await waiters(4)
            assert code(await greedy.send("{ __typename }")) == "UNAVAILABLE"
            assert code(await made.send("{ __typename }")) == "UNAVAILABLE"
            assert await other.send("{ __typename }") == ANSWER
        await writes


async def test_a_token_with_all_its_subscriptions_is_refused_more_until_it_ends_some(
    database_url, monkeypatch
):
    monkeypatch.setattr(transport, "SUBSCRIPTION_BYTES", admission.LEAST_LASTING_BYTES // 5)
    async with servers.running(database_url) as server:
        greedy, other = await server.client("admin"), await server.client("admin")
        await greedy.do("createConversation", conversationId="c")

        async def holds_nothing():
            held = server.app.admission
            return (
                held.lasting.used == held.requests.used == held.sockets.used == held.budgets.memory.held == 0
            )

        async with (
            sockets.connect(server.url, greedy.token) as full,
            sockets.connect(server.url, other.token) as beside,
        ):
            for socket in (full, full, full, full, beside):
                assert "data" in await (await socket.subscribe(FEED)).next()
            assert code(await full.execute(FEED)) == "UNAVAILABLE"
        await databases.until(holds_nothing)


async def test_values_are_counted_before_they_are_decoded_and_marks_in_texts_are_no_values(api, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 1000)
    assert await api.send("{ __typename }", {"v": json.dumps([{"a": '\\"'}] * 2000)}) == ANSWER
    assert await api.send("{ __typename }", {"v": [0] * 990}) == ANSWER
    assert code(await api.send("{ __typename }", {"v": [0] * 1001})) == "LIMIT_EXCEEDED"


@pytest.mark.parametrize("query", ["{ __typename }", "{ unknown }"])
async def test_requests_that_bring_the_same_new_document_together_all_get_its_answer(local, query):
    answers = await asyncio.gather(*(local.send(query) for _ in range(20)))
    assert answers == [await local.send(query)] * 20
