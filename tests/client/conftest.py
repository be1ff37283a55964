import asyncio
from contextlib import AsyncExitStack

import pytest

from runroster_client import Client, Worker
from support import databases, wires


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
async def roster(server, api):
    """An admin's Client, straight to the server."""
    async with Client(server.url, api.token) as client:
        yield client


@pytest.fixture
async def run(roster):
    """The Run `r1` of the Conversation `c`, with the workers `ann` and `bob`."""
    await roster.create_conversation("c")
    return await roster.create_run("c", run_id="r1", workers=["ann", "bob"])


@pytest.fixture
async def wire(server):
    async with wires.running(server.url) as running:
        yield running


@pytest.fixture
async def wired(wire, api):
    """An admin's Client, through the wire."""
    async with Client(wire.url, api.token) as client:
        yield client


@pytest.fixture
async def work(server, wire):
    """`await work(ann=handler)` starts a Worker through the wire. Its `task` is that of `run`."""
    async with AsyncExitStack() as stack:

        async def work(role="worker", concurrency=10, lease_seconds=60, **handlers):
            holder = await server.client(role)
            client = await stack.enter_async_context(Client(wire.url, holder.token))
            worker = Worker(client, concurrency=concurrency, lease_seconds=lease_seconds)
            for agent_id, handler in handlers.items():
                worker.agent(agent_id)(handler)
            worker.task, worker.client, worker.token_name = (
                asyncio.create_task(worker.run()),
                client,
                holder.name,
            )
            await asyncio.sleep(0)
            return worker

        yield work


@pytest.fixture
def ended(sql):
    """`await ended(2)` waits until two Turns have ended, and gives each one's status and error, oldest first."""

    async def ended(count=1):
        async def enough():
            rows = await sql.fetch(
                "SELECT status, error FROM agent_org_turns WHERE finished_at IS NOT NULL ORDER BY position"
            )
            return len(rows) >= count and [tuple(row) for row in rows]

        return await databases.until(enough)

    return ended


@pytest.fixture
def mailbox(sql):
    """A member's count of failed wakes, and the whole seconds until its next."""

    async def mailbox(member_id="ann"):
        wait = "greatest(0, ceil(extract(epoch FROM due_at - now())))::int"
        return tuple(
            await sql.fetchrow(
                f"SELECT failed_wakes, {wait} FROM agent_org_mailboxes WHERE member_id = $1", member_id
            )
        )

    return mailbox


class Hanging:
    """A handler that never ends by itself."""

    def __init__(self):
        self.started, self.cancelled = asyncio.Queue(), asyncio.Queue()

    async def __call__(self, turn):
        self.started.put_nowait(turn)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            self.cancelled.put_nowait(turn)
            raise

    def next_start(self):
        return asyncio.wait_for(self.started.get(), 20)

    def next_cancel(self):
        return asyncio.wait_for(self.cancelled.get(), 20)


@pytest.fixture
def hanging():
    return Hanging()
