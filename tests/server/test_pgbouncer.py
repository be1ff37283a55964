import asyncio

from runroster.migrations.runner import migrate
from support import clients, servers, sockets

FEED = 'subscription { conversationEvents(conversationId: "c0", afterSequence: 0) { kind run { runId } } }'


async def test_migrations_writes_reads_and_the_feed_work_in_transaction_mode(pooled_url):
    assert await migrate(pooled_url)
    async with servers.running(pooled_url) as one, servers.running(pooled_url) as other:
        assert one.database.behind_pooler
        writer, reader = await one.client("admin"), await other.client("reader")

        async def record(n):
            await writer.do(
                "createRun", conversationId=f"c{n}", runId=f"r{n}", workers=clients.workers(**{f"w{n}": "m"})
            )
            await writer.do("cancelRun", runId=f"r{n}")
            return await reader.owner(f"w{n}")

        await asyncio.gather(*(writer.do("createConversation", conversationId=f"c{n}") for n in range(20)))
        async with sockets.connect(other.url, reader.token) as socket:
            feed = await socket.subscribe(FEED)
            assert (await feed.next())["data"]["conversationEvents"]["kind"] == "CONVERSATION_CREATED"
            assert await asyncio.gather(*map(record, range(20))) == [
                (f"r{n}", "EXACT_MAPPING") for n in range(20)
            ]
            assert await feed.next() == {
                "data": {"conversationEvents": {"kind": "RUN_CREATED", "run": {"runId": "r0"}}}
            }
        assert not other.database.doorbell.listening
