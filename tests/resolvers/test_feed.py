import asyncio
from contextlib import aclosing

import pytest

from runroster.db.access import tokens
from runroster.db.actors import NOBODY
from runroster.db.engine.lookups import Lookup
from runroster.db.ownership import changes
from runroster.resolvers import feed
from runroster.resolvers.budgets.accounts import Account, Budgets
from runroster.resolvers.loaders import Loaders
from runroster.resolvers.polling import Reader
from runroster.server.websocket.protocol import GuardedSocketProtocol
from support import databases, servers, sockets, teams
from support.clients import mutation
from support.teams import task

LISTENERS = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"


async def subscribe(socket, after, selection="sequence", conversation_id="c"):
    query = f"""subscription($id: String!, $after: Int) {{
        conversationEvents(conversationId: $id, afterSequence: $after) {{ {selection} }}
    }}"""
    return await socket.subscribe(query, {"id": conversation_id, "after": after})


async def take(operation, count):
    answers = await operation.take(count)
    assert [answer.get("errors") for answer in answers] == [None] * count
    return [answer["data"]["conversationEvents"] for answer in answers]


async def sequences(operation, count):
    return [event["sequence"] for event in await take(operation, count)]


async def last_sequence(api):
    return (await api.conversation("c", "lastEventSequence"))["lastEventSequence"]


async def until_listening(sql):
    await databases.until(lambda: sql.fetchval(f"SELECT count(*) {LISTENERS}"))


async def test_feed_repeats_the_stored_events_of_its_conversation_and_goes_on(server, api, sql, team):
    async with sockets.connect(server.url, api.token) as socket:
        events = await subscribe(socket, 0, "sequence kind actor details")
        stored = await team.events()
        assert await take(events, len(stored)) == stored
        await teams.create(api, sql, "other", "d")
        await team.send("m")
        assert await take(events, 1) == await team.events("MESSAGE_SENT")


async def test_feed_without_a_sequence_starts_now(server, api, sql, team):
    last = await last_sequence(api)
    async with sockets.connect(server.url, api.token) as socket:
        events = await subscribe(socket, None)
        await until_listening(sql)
        await team.send("m")
        assert await sequences(events, 1) == [last + 1]


async def test_bad_subscription_is_refused(server, api, team):
    future = await last_sequence(api) + 1
    async with sockets.connect(server.url, api.token) as socket:
        for conversation_id, after, code in [
            ("c", future, "INVALID_INPUT"),
            ("c", -1, "INVALID_INPUT"),
            ("c\0", 0, "INVALID_INPUT"),
            ("unknown", 0, "NOT_FOUND"),
        ]:
            with pytest.raises(sockets.OperationFailed) as failure:
                await (await subscribe(socket, after, conversation_id=conversation_id)).next()
            assert failure.value.code == code


async def test_subscriber_that_hops_between_replicas_gets_every_event_once_in_order(
    server, replica, api, team
):
    writers = [team, team.through(await replica.client("admin"))] * 2
    start = await last_sequence(api)

    async def write(number, writer):
        for batch in range(12):
            await writer.plan(*(task(f"{number}-{batch}-{each}") for each in range(5)))

    writing = asyncio.gather(*(write(*each) for each in enumerate(writers)))
    seen = [start]
    for hop, count in enumerate([1, 7, 13, 19, 29, 171]):
        async with sockets.connect((server, replica)[hop % 2].url, api.token, max_queue=None) as socket:
            seen += await sequences(await subscribe(socket, seen[-1]), count)
    await writing
    assert seen == list(range(start, start + 241))
    assert await last_sequence(api) == seen[-1]


async def test_doorbell_alone_carries_a_write_to_another_replica(monkeypatch, replica, api, sql, team):
    monkeypatch.setattr(feed, "POLL_SECONDS", 3600)
    monkeypatch.setattr(feed, "POLL_SECONDS_BEHIND_DOORBELL", 3600)
    last = await last_sequence(api)
    async with sockets.connect(replica.url, api.token) as socket:
        events = await subscribe(socket, last)
        await until_listening(sql)
        for number in (1, 2):
            await team.send(f"m{number}")
            assert await sequences(events, 1) == [last + number]


@pytest.mark.parametrize(
    "victims", ["query LIKE 'LISTEN%'", "pid <> pg_backend_pid()"], ids=["listener", "all"]
)
async def test_no_event_is_lost_when_connections_are_killed_between_writes(replica, api, sql, team, victims):
    async def send(message_id):
        input = teams.message(message_id, runId="r1")

        async def sent():
            return "errors" not in await api.send(mutation("sendMessage"), {"input": input})

        await databases.until(sent)

    last = await last_sequence(api)
    async with sockets.connect(replica.url, api.token) as socket:
        events = await subscribe(socket, last)
        await until_listening(sql)
        await send("before")
        killed = await sql.fetch(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            f"WHERE datname = current_database() AND {victims}"
        )
        assert killed
        await send("unheard")
        assert await sequences(events, 2) == [last + 1, last + 2]
        await until_listening(sql)
        await send("after")
        assert await sequences(events, 1) == [last + 3]


async def test_nested_values_are_fresh_for_each_event(replica, api, team):
    async with sockets.connect(replica.url, api.token) as socket:
        events = await subscribe(socket, await last_sequence(api), "run { status view { unreadMessages } }")
        for step, status, unread in [
            (lambda: team.send("m1"), "RUNNING", 1),
            (lambda: team.do("pauseRun"), "PAUSED", 1),
            (lambda: team.send("m2"), "PAUSED", 2),
            (lambda: team.do("cancelRun"), "CANCELLED", 2),
        ]:
            await step()
            assert await take(events, 1) == [{"run": {"status": status, "view": {"unreadMessages": unread}}}]
        await team.do("deleteRun")
        assert await take(events, 1) == [{"run": None}]


async def test_feed_ends_on_every_replica_when_its_conversation_is_deleted(server, replica, api, team):
    last = await last_sequence(api)
    async with (
        sockets.connect(server.url, api.token) as here,
        sockets.connect(replica.url, api.token) as there,
    ):
        feeds = [await subscribe(socket, last - 1) for socket in (here, there)]
        assert [await sequences(events, 1) for events in feeds] == [[last], [last]]
        await api.do("deleteConversation", conversationId="c", cancelLiveRun=True)
        assert [await events.next() for events in feeds] == [None, None]


async def test_idle_feed_ends_when_its_token_is_revoked(server, replica, api, team):
    reader = await server.client("reader")
    last = await last_sequence(api)
    async with sockets.connect(replica.url, reader.token) as socket:
        assert await sequences(await subscribe(socket, last - 1), 1) == [last]
        await tokens.revoke(server.database, reader.name)
        assert await socket.closed() == 4403


async def test_slow_subscriber_holds_no_connection_and_is_sent_no_more_than_it_reads(
    monkeypatch, database_url, sql
):
    sent = []
    send = GuardedSocketProtocol.send_texts

    async def counted(wire, texts):
        await send(wire, texts)
        sent.extend(map(len, texts))

    async def stuck():
        return any(socket.wire.connection.is_behind for socket in server.app.sockets.open)

    monkeypatch.setattr(GuardedSocketProtocol, "send_texts", counted)
    async with servers.running(database_url, pool_size=1) as server:
        api = await server.client("admin")
        team = await teams.create(api, sql, goal="x" * 200_000)
        start = await last_sequence(api)
        async with sockets.connect(server.url, api.token, max_queue=1, compression=None) as socket:
            events = await subscribe(socket, start, "sequence run { goal }")
            await team.plan(*(task(f"t{number}") for number in range(200)))
            await databases.until(stuck)
            # Each of these needs the pool's only connection.
            for number in range(10):
                await team.send(f"m{number}")
            assert len(sent) < 100
            assert await sequences(events, 210) == list(range(start + 1, start + 211))


async def test_subscriber_that_catches_up_costs_statements_for_each_page_and_not_for_each_event(
    monkeypatch, server, api, team
):
    start = await last_sequence(api)
    await team.plan(*(task(f"t{number}") for number in range(250)))
    statements, fetch = [], Lookup.fetch
    monkeypatch.setattr(Lookup, "fetch", lambda *arguments: statements.append(1) or fetch(*arguments))
    async with sockets.connect(server.url, api.token) as socket:
        events = await take(await subscribe(socket, start, "run { runId } subjects { id }"), 250)
    assert len({event["subjects"][0]["id"] for event in events}) == 250
    assert len(statements) < 40


async def follow(source, server, load):
    (latest,) = await server.database.fetch(changes.LATEST("c"))
    return source.follow(Reader(Account(Budgets(), NOBODY), load), "c", latest, 0)


async def test_subscriber_that_is_far_behind_holds_one_page(server, team):
    loaders, pages = Loaders(server.database), []

    async def load(lookup, keys):
        found = await loaders.load(lookup, keys)
        pages.extend(len(page) for page in found if isinstance(page, list))
        return found

    await team.plan(*(task(f"t{number}") for number in range(250)))
    source = feed.Feed(server.database, load)
    async with aclosing(await follow(source, server, load)) as events:
        assert [event["sequence"] for event in await anext(events)] == list(range(1, 101))
        await team.send("m")
        assert pages == [101]
        assert (await anext(events))[0]["sequence"] == 101
        assert pages == [101, 101]
    await source.close()


async def test_polling_goes_on_after_an_unexpected_error(monkeypatch, server, team):
    monkeypatch.setattr(feed, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(feed, "POLL_SECONDS_BEHIND_DOORBELL", 0.01)
    load = Loaders(server.database).load
    source, polls = feed.Feed(server.database, load), asyncio.Queue()

    async def failing(watches):
        polls.put_nowait(list(watches))
        raise ZeroDivisionError

    monkeypatch.setattr(source, "_check", failing)
    async with aclosing(await follow(source, server, load)) as events, asyncio.timeout(20):
        await anext(events)
        assert [await polls.get(), await polls.get()] == [["c"], ["c"]]
    await source.close()
