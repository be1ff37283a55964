import pytest

from runroster.db.cleanup import purge
from support import histories
from support.clients import Refused

INFO = "pageInfo { hasNextPage hasPreviousPage startCursor endCursor }"
IN_RUN, IN_CONVERSATION = 'run(runId: "r5")', 'conversation(conversationId: "c")'
# The parent, the field and its filter, the key to compare, and the keys in order.
CONNECTIONS = [
    (None, "conversations", "", "conversationId", "e d b a c"),
    (None, "conversations", 'label: "odd"', "conversationId", "e b c"),
    (None, "runs", "", "runId", "r5 r4 r3 r2 r1 a1"),
    (None, "runs", "status: [RUNNING, FAILED, FAILED]", "runId", "r5 r3 r1 a1"),
    (None, "runs", "status: []", "runId", ""),
    (None, "anomalies", "", "anomalyId", "n1 n2 n4 n5"),
    (None, "anomalies", "resolved: true", "anomalyId", "n3 n6"),
    (None, "anomalies", "kind: FOREIGN_TURN", "anomalyId", "n2 n4"),
    (IN_CONVERSATION, "runs", "", "runId", "r5 r4 r3 r2 r1"),
    (IN_CONVERSATION, "runs", "status: [RUNNING, CANCELLED]", "runId", "r5 r4 r2"),
    ('conversation(conversationId: "a")', "events", "", "sequence", "1 2"),
    (IN_RUN, "sessions", "", "sessionId", "c z y x"),
    (IN_RUN, "turns", "", "turnId", "t3 t2 t1"),
    (IN_RUN, "tasks", "", "taskId", "t3 t2 t1"),
    (IN_RUN, "messages", "", "messageId", "m4 m3 m2 m1"),
    (IN_RUN, "messages", 'toMemberId: "z"', "messageId", "m4 m3 m1"),
    (IN_RUN, "messages", "unreadOnly: true", "messageId", "m4 m2 m1"),
    (IN_RUN, "messages", 'unreadOnly: true, toMemberId: "z"', "messageId", "m4 m1"),
    (IN_RUN, "approvals", "", "approvalId", "a3 a2 a1"),
    (IN_RUN, "approvals", "status: PENDING", "approvalId", "a3 a1"),
]


@pytest.fixture
def api(local):
    return local


async def fill(api, sql):
    for number, name in enumerate("cabde", 1):
        await histories.conversation(api, name, labels=["odd"] * (number % 2))
    # Equal times are ordered by id.
    await sql.execute("UPDATE agent_org_conversations SET created_at = now() WHERE conversation_id <> 'c'")
    await histories.live_run(api, "a1", "a")
    for number in range(1, 5):
        await histories.live_run(api, f"r{number}")
        await api.do("failRun" if number % 2 else "cancelRun", runId=f"r{number}")
    run = {"runId": "r5"}
    team = [{"sessionId": name, "memberId": name} for name in "zyx"]
    await api.do("createRun", conversationId="c", approvalPolicy="USER", workers=team, **run)
    for number, member in zip("321", "zyx", strict=True):
        await api.do("queueTurn", sessionId="c", turnId=f"t{number}", **run)
        await api.do("createTasks", tasks=[{"taskId": f"t{number}", "subject": "Do"}], **run)
        await api.do(
            "requestApproval", approvalId=f"a{number}", memberId=member, title="T", content="C", **run
        )
    for number, member in zip("4321", "zzyz", strict=True):
        await api.do("sendGroupMessage", messageId=f"m{number}", toMemberId=member, text="Hi", **run)
    await api.do("acknowledgeMessages", messageIds=["m3"], **run)
    await sql.execute("""
        UPDATE agent_org_approvals SET status = 'CANCELLED' WHERE approval_id = 'a2';
        INSERT INTO agent_org_anomalies (anomaly_id, kind, explanation, resolved_at)
        SELECT 'n' || n, (ARRAY['FOREIGN_TURN', 'ROOT_MISSING'])[1 + n % 2], '', CASE n % 3 WHEN 0 THEN now() END
        FROM generate_series(1, 6) n""")


async def page(api, parent, field, filter, key, **paging):
    selection = f"""{field}(first: $first, after: $after, last: $last, before: $before, {filter}) {{
        edges {{ cursor node {{ {key} }} }} nodes {{ {key} }} {INFO} }}"""
    selection = f"parent: {parent} {{ {selection} }}" if parent else selection
    found = await api.query(
        f"query($first: Int, $after: String, $last: Int, $before: String) {{ {selection} }}", **paging
    )
    found = found.get("parent", found)[field]
    cursors, info = [edge["cursor"] for edge in found["edges"]], found["pageInfo"]
    assert found["nodes"] == [edge["node"] for edge in found["edges"]]
    assert (info["startCursor"], info["endCursor"]) == (
        (cursors[0], cursors[-1]) if cursors else (None, None)
    )
    return [str(node[key]) for node in found["nodes"]], info["hasPreviousPage"], info["hasNextPage"], cursors


async def test_every_connection_and_filter_pages_both_ways_from_every_cursor(api, sql):
    await fill(api, sql)
    for *connection, expected in CONNECTIONS:
        keys = expected.split()
        *found, cursors = await page(api, *connection)
        assert found == [keys, False, False], connection
        cases = [({"first": 0}, [], False, bool(keys)), ({"last": 0}, [], bool(keys), False)]
        for n, cursor in enumerate([None, *cursors]):
            cases += [({"first": 2, "after": cursor}, keys[n : n + 2], n > 0, n + 2 < len(keys))]
        for n, cursor in enumerate([*cursors, None]):
            cases += [({"last": 2, "before": cursor}, keys[max(n - 2, 0) : n], n > 2, n < len(keys))]
        if len(keys) > 2:
            between, more = {"after": cursors[0], "before": cursors[-1]}, len(keys) > 3
            cases += [
                (between | {"first": 1}, keys[1:2], True, more),
                (between | {"last": 1}, keys[-2:-1], more, True),
            ]
        for paging, *wanted in cases:
            assert list((await page(api, *connection, **paging))[:3]) == wanted, (connection, paging)


async def test_a_cursor_of_another_connection_or_parent_is_refused(api, sql):
    await fill(api, sql)
    connections = [c[:4] for c in CONNECTIONS if not c[2]]
    connections += [('conversation(conversationId: "a")', "runs", "", "runId")]
    cursors = [(await page(api, *connection))[3][0] for connection in connections]
    for connection, own in zip(connections, cursors, strict=True):
        for number, cursor in enumerate(sorted({*cursors, "junk\0"} - {own})):
            side = ("after", "before")[number % 2]
            with pytest.raises(Refused) as refusal:
                await page(api, *connection, **{side: cursor})
            assert refusal.value.extensions == {"code": "INVALID_CURSOR", "field": side}


async def test_a_page_has_50_rows_by_default_and_100_at_most(api, sql):
    await histories.bulk(sql, "c", 1, 101)
    runs = ('conversation(conversationId: "c1")', "runs", "", "number")
    for paging, size in (({}, 50), ({"first": 100}, 100), ({"last": 100}, 100), ({"after": ""}, 50)):
        assert len((await page(api, *runs, **paging))[0]) == size
    for paging in ({"first": 101}, {"first": -1}, {"last": 101}, {"last": -1}, {"first": 1, "last": 1}):
        with pytest.raises(Refused) as refusal:
            await page(api, *runs, **paging)
        assert refusal.value.extensions == {"code": "INVALID_INPUT", "field": list(paging)[-1]}


@pytest.mark.parametrize("parent", [IN_CONVERSATION, None])
@pytest.mark.parametrize("forward", [True, False])
async def test_paging_returns_each_run_once_while_runs_are_added_and_deleted(api, parent, forward):
    await histories.conversation(api)
    for number in range(1, 10):
        await histories.ended_run(api, f"r{number}")
    size, side, edge = ("first", "after", -1) if forward else ("last", "before", 0)
    seen, cursor, more, added = [], None, True, 9
    while more:
        keys, previous, following, cursors = await page(
            api, parent, "runs", "", "number", **{size: 3, side: cursor}
        )
        seen += keys if forward else keys[::-1]
        cursor, more = cursors[edge], following if forward else previous
        if more:
            added += 1
            await histories.ended_run(api, f"r{added}")
            for number in (keys[edge], 5):
                await api.do("deleteRun", runId=f"r{number}")
            await purge.step(api.database)
    assert seen == [str(n) for n in (range(9, 0, -1) if forward else range(1, added + 1)) if n != 5]
