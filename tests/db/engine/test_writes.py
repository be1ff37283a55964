"""A write may change things in any order, and what it reads under the lock is never stale."""

import asyncio

import pytest
from sqlalchemy import select, update

from runroster.db import tables
from runroster.db.actors import SYSTEM
from runroster.db.engine import locks, transactions
from runroster.db.engine.statements import statement
from runroster.db.engine.vectors import change, insert_rows
from runroster.db.enums import EventKind
from support import histories, lineups

conversation = tables.conversations.c


def retitle(conversation_id: str, title: str):
    return (
        update(tables.conversations)
        .where(conversation.conversation_id == conversation_id)
        .values(title=title)
    )


@pytest.mark.parametrize("noted", [False, True], ids=["as a statement", "as a change"])
@pytest.mark.parametrize("order", [1, -1], ids=["Event first", "update first"])
async def test_an_event_and_an_update_of_its_conversation_both_count(local, noted, order):
    async def emit(write):
        write.emit(EventKind.CONVERSATION_UPDATED)

    async def edit(write):
        if noted:
            write.apply(change(retitle)("c", "New"))
        else:
            await write.all(statement()(retitle)("c", "New"))

    async def rule(write):
        await write.lock(locks.conversation("c"))
        for step in (emit, edit)[::order]:
            await step(write)

    await histories.conversation(local)
    await transactions.run(local.database, SYSTEM, rule)
    await local.do("updateConversation", conversationId="c", labels=["later"])
    assert await local.conversation("c", "title lastEventSequence") == {
        "title": "New",
        "lastEventSequence": 3,
    }


async def test_two_changes_to_one_row_are_both_made(local):
    @change
    def append(conversation_id: str, text: str):
        return retitle(conversation_id, conversation.title + text)

    async def rule(write):
        await write.lock(locks.conversation("c"))
        write.apply(append("c", "b"))
        write.apply(append("c", "c"))

    await histories.conversation(local, title="a")
    await transactions.run(local.database, SYSTEM, rule)
    assert await local.conversation("c", "title") == {"title": "abc"}


async def test_changes_that_share_a_statement_are_made_in_the_order_asked(local, sql):
    """New Sessions must go in before their mappings, so that the order of their ids decides a race."""
    await sql.execute("""CREATE SEQUENCE step;
        ALTER TABLE agent_org_retired_ids ADD step integer DEFAULT nextval('step');
        ALTER TABLE agent_org_labels ADD step integer DEFAULT nextval('step')""")

    @change
    def first(digest: bytes):
        return insert_rows(tables.retired_ids, {"digest": digest})

    @change
    def second(label: str):
        values = {
            "label": label,
            "conversation_id": label,
            "created_at": select(conversation.created_at).scalar_subquery(),
        }
        return insert_rows(tables.labels, values)

    async def rule(write):
        write.apply(first(b"x"))
        write.apply(second("x"))
        assert len(write._pending.stages) == 1

    await histories.conversation(local)
    await transactions.run(local.database, SYSTEM, rule)
    assert [
        await sql.fetchval(f"SELECT step FROM agent_org_{name}") for name in ("retired_ids", "labels")
    ] == [1, 2]


async def test_a_lock_that_waited_sees_a_change_that_left_no_event(database_url, sql, team, replica):
    turn = await team.start("ann", leaseSeconds=300)

    @locks.on_conversation(locks.Locked)
    def lock_with_lease(conversation_id: str):
        return [select(tables.turns.c.lease_expires_at).scalar_subquery().label("lease")]

    async def read_lease(write):
        return (await write.lock(lock_with_lease("c")))["lease"]

    before, _ = await transactions.run(replica.database, SYSTEM, read_lease)
    async with lineups.holding(database_url, "agent_org_turns"):
        heartbeat = asyncio.create_task(team.api.do("heartbeatTurn", **turn))
        await lineups.until_waiting(sql, 1)
        reader = asyncio.create_task(transactions.run(replica.database, SYSTEM, read_lease))
        await lineups.until_waiting(sql, 2)
    await heartbeat
    assert (await reader)[0] > before
