"""Every order and filter of the lists at the root gives what sorting and filtering by hand gives."""

import itertools
from datetime import datetime, timedelta

import pytest

from runroster.db.actors import Scope
from support import databases, teams

SCOPES = [None, Scope("t0", None), Scope(None, "c1")]
FIELDS = {
    "runs": "runId status createdAt completedAt lastActivityAt conversation { conversationId tenant }",
    "conversations": "conversationId tenant labels createdAt lastActivityAt",
}
TIMES = {"CREATED": "createdAt", "ENDED": "completedAt", "ACTIVITY": "lastActivityAt"}


@pytest.fixture
async def history(api, sql):
    """Six Conversations of three Runs, which were last active in another order than they were created."""
    for n in range(6):
        await api.do(
            "createConversation",
            conversationId=f"c{n}",
            tenant=[None, "t0", "t1"][n % 3],
            labels=["odd"][: n % 2],
        )
    for round, n in itertools.product(range(3), range(6)):
        await api.do(
            "createRun",
            conversationId=f"c{n}",
            runId=f"r{n}-{round}",
            approvalPolicy=["USER", "COORDINATOR"][n % 2],
        )
        if round < 2:
            await api.do(["failRun", "completeRun"][(n + round) % 2], runId=f"r{n}-{round}")
    for n in (4, 1, 5, 0, 3, 2):
        await databases.move_clock(sql, 10)
        await api.do("requestApproval", runId=f"r{n}-2", **teams.request(f"a{n}", "coordinator"))
        if n % 2:
            await api.do("pauseRun", runId=f"r{n}-2")


async def paged(api, listing, arguments, selection, backward=False):
    size, cursor, more, edge = (
        ("last", "before", "Previous", "start") if backward else ("first", "after", "Next", "end")
    )
    query = f"""query($cursor: String) {{ {listing}({size}: 2, {cursor}: $cursor, {arguments}) {{
        nodes {{ {selection} }} pageInfo {{ more: has{more}Page cursor: {edge}Cursor }} }} }}"""
    nodes, info = [], {"more": True, "cursor": None}
    while info["more"]:
        page = (await api.query(query, cursor=info["cursor"]))[listing]
        nodes, info = (page["nodes"] + nodes if backward else nodes + page["nodes"]), page["pageInfo"]
    return nodes


def home(node):
    return node.get("conversation", node)


@pytest.mark.parametrize("scope", SCOPES, ids=["unscoped", "tenant", "conversation"])
@pytest.mark.parametrize(
    ("listing", "order"),
    [*(("runs", order) for order in TIMES), ("conversations", "CREATED"), ("conversations", "ACTIVITY")],
)
async def test_each_order_with_each_filter(history, server, api, scope, listing, order):
    reader, time = await server.client("reader", scope=scope), TIMES[order]
    everything = (await api.query(f"{{ {listing}(first: 100) {{ nodes {{ {FIELDS[listing]} }} }} }}"))[
        listing
    ]["nodes"]
    listed = [
        node for node in everything if node[time] and not (order == "ACTIVITY" and node.get("completedAt"))
    ]
    listed.sort(key=lambda node: datetime.fromisoformat(node[time]), reverse=True)
    late, early = listed[1][time], listed[-2][time]
    filters = {
        'tenant: "t0"': lambda node: home(node)["tenant"] == "t0",
        f'since: "{early}"': lambda node: datetime.fromisoformat(node[time]) >= datetime.fromisoformat(early),
        f'until: "{late}"': lambda node: datetime.fromisoformat(node[time]) < datetime.fromisoformat(late),
    }
    if listing == "runs":
        filters["status: [FAILED, PAUSED]"] = lambda node: node["status"] in ("FAILED", "PAUSED")
    elif order == "CREATED":
        filters['label: "odd"'] = lambda node: node["labels"]
    for chosen in (each for size in range(5) for each in itertools.combinations(filters, size)):
        expected = [
            node
            for node in listed
            if all(filters[name](node) for name in chosen)
            and (scope is None or scope.covers(*list(home(node).values())[:2]))
        ]
        arguments = ", ".join([f"orderBy: {order}", *chosen])
        for backward in (False, True):
            assert await paged(reader, listing, arguments, FIELDS[listing], backward) == expected, arguments


async def test_last_activity_is_the_latest_events_time_and_the_busiest_comes_first(history, api):
    selection = (
        "conversationId lastActivityAt liveRun { lastActivityAt } events(last: 1) { nodes { createdAt } }"
    )
    nodes = await paged(api, "conversations", "orderBy: ACTIVITY", selection)
    assert [node["conversationId"] for node in nodes] == ["c2", "c3", "c0", "c5", "c1", "c4"]
    for node, seen in itertools.product(nodes, (lambda node: node, lambda node: node["liveRun"])):
        latest = datetime.fromisoformat(node["events"]["nodes"][0]["createdAt"])
        assert (
            timedelta()
            <= latest - datetime.fromisoformat(seen(node)["lastActivityAt"])
            < timedelta(seconds=1)
        )


async def test_pending_approvals_are_oldest_first_and_go_when_decided_or_their_run_ends(history, api):
    async def pending(arguments=""):
        return [node["approvalId"] for node in await paged(api, "pendingApprovals", arguments, "approvalId")]

    assert await pending() == ["a4", "a1", "a5", "a0", "a3", "a2"]
    assert await pending("policy: USER") == ["a4", "a0", "a2"]
    assert await pending('policy: USER, tenant: "t0"') == ["a4"]
    await api.do("decideApproval", runId="r4-2", approvalId="a4", decision="APPROVE")
    await api.do("cancelRun", runId="r0-2")
    await api.do("deleteConversation", conversationId="c2", cancelLiveRun=True)
    assert await pending("policy: USER") == []


async def test_empty_label_is_no_filter_in_any_order(history, api):
    for order in ("CREATED", "ACTIVITY"):
        assert len(await paged(api, "conversations", f'label: "", orderBy: {order}', "id")) == 6


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ('label: "odd", orderBy: ACTIVITY', "INVALID_INPUT"),
        ('since: "2020-01-01T00:00:00"', "INVALID_INPUT"),
        ('until: "yesterday"', "INVALID_INPUT"),
        ("orderBy: ACTIVITY, after: $cursor", "INVALID_CURSOR"),
    ],
)
async def test_refusals(api, team, arguments, code):
    cursor = (await api.query("{ conversations { pageInfo { endCursor } } }"))["conversations"]["pageInfo"][
        "endCursor"
    ]
    answer = await api.send(
        f"{{ conversations({arguments.replace('$cursor', f'{chr(34)}{cursor}{chr(34)}')}) {{ nodes {{ id }} }} }}"
    )
    assert answer["errors"][0]["extensions"]["code"] == code
