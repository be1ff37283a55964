"""`conversationChanges`, and what both feeds do when the database goes back in time."""

import asyncio

import pytest

from runroster.db.engine import connections
from runroster.migrations.runner import migrate
from support import databases, servers, sockets, teams
from support.sockets import OperationFailed

CHANGES = (
    "subscription { conversationChanges { conversation { conversationId lastEventSequence } deletedId } }"
)
EVENTS = 'subscription { conversationEvents(conversationId: "c") { sequence } }'


async def begin(socket, query):
    """A query waits for the socket's earlier subscriptions to begin."""
    feed = await socket.subscribe(query)
    await socket.execute("{ __typename }")
    return feed


async def next_change(feed):
    change = (await feed.next())["data"]["conversationChanges"]
    return change["deletedId"] or tuple(change["conversation"].values())


async def test_creation_events_and_deletion_arrive_from_any_replica_with_no_history(api, replica, sql):
    await api.do("createConversation", conversationId="old")
    async with sockets.connect(replica.url, api.token) as socket:
        feed = await begin(socket, CHANGES)
        await api.do("createConversation", conversationId="c")
        assert await next_change(feed) == ("c", 1)
        # Within one second, in which lastActivityAt does not move.
        for sequence in (2, 3):
            await api.do("updateConversation", conversationId="c", title=str(sequence))
            assert await next_change(feed) == ("c", sequence)
        deleted = await api.do("deleteConversation", "deletedId", conversationId="old")
        assert await next_change(feed) == deleted["deletedId"]


async def test_write_that_commits_long_after_it_began_is_not_missed(server, api, database_url):
    slow = await connections.connect(database_url)
    async with sockets.connect(server.url, api.token) as socket:
        feed = await begin(socket, CHANGES)
        await slow.execute("""BEGIN;
            INSERT INTO agent_org_sessions (session_id, conversation_id, role) VALUES ('slow', 'slow', 'COORDINATOR');
            INSERT INTO agent_org_conversations (conversation_id) VALUES ('slow')""")
        await asyncio.sleep(3)
        await api.do("createConversation", conversationId="fast")
        assert await next_change(feed) == ("fast", 1)
        await slow.execute("COMMIT")
        assert await next_change(feed) == ("slow", 0)
    await slow.close()


async def go_back(sql, new_events):
    """As a standby that lacked the last two Events would be, after it has taken new ones."""
    await sql.execute(f"""SET session_replication_role = replica;
        UPDATE agent_org_conversations SET last_event_sequence = last_event_sequence - 2;
        DELETE FROM agent_org_events WHERE sequence > (SELECT last_event_sequence FROM agent_org_conversations);
        INSERT INTO agent_org_events (conversation_id, sequence, kind, actor, details)
        SELECT 'c', last_event_sequence + n, 'CONVERSATION_UPDATED', 'other', '{{}}'
        FROM agent_org_conversations, generate_series(1, {new_events}) n;
        UPDATE agent_org_conversations SET last_event_sequence = last_event_sequence + {new_events};
        RESET session_replication_role""")


@pytest.mark.parametrize("new_events", [0, 2, 5])
@pytest.mark.parametrize("query", [EVENTS, CHANGES], ids=["events", "changes"])
async def test_subscriber_is_told_to_read_again_and_a_new_one_hears_all(
    server, api, team, sql, query, new_events
):
    async with sockets.connect(server.url, api.token) as socket:
        feed = await begin(socket, query)
        await team.send("lost")
        await feed.next()
        await go_back(sql, new_events)
        with pytest.raises(OperationFailed, match="HISTORY_CHANGED"):
            await feed.next()
        feed = await begin(socket, query)
        await team.send("new")
        last = (await api.conversation("c", "lastEventSequence"))["lastEventSequence"]
        assert f"equence': {last}}}" in str(await feed.next())


async def test_installations_in_two_schemas_do_not_silence_each_other(empty_database_url):
    await databases.execute(empty_database_url, "CREATE SCHEMA busy", "CREATE SCHEMA quiet")
    urls = [f"{empty_database_url}&options=-csearch_path%3D{name}" for name in ("busy", "quiet")]
    for url in urls:
        await migrate(url)
    async with servers.running(urls[0]) as busy, servers.running(urls[1]) as quiet:
        loud, soft = [await teams.create(await each.client("admin"), None) for each in (busy, quiet)]
        async with sockets.connect(quiet.url, soft.api.token) as socket:
            feed = await begin(socket, EVENTS)
            for number in range(5):
                await loud.send(f"m{number}")
            await soft.send("m")
            (sent,) = await soft.events("MESSAGE_SENT")
            assert await feed.next() == {"data": {"conversationEvents": {"sequence": sent["sequence"]}}}
