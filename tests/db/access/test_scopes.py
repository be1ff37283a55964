"""Every way into the schema, with every role and scope, against a stranger's data.

The stranger's ids must get exactly the answers that ids get which never existed. In the cases below `@` stands for
the start of someone's ids.
"""

import json
from contextlib import AsyncExitStack

import pytest

from runroster.db.actors import Scope
from runroster.db.enums import Role
from runroster.resolvers import global_ids
from runroster.schema.root import schema
from support import clients, databases, documents, legacy, sockets

OURS, THEIRS, NOBODYS = "ourco", "theco", "nobco"
SCHEMA = schema._schema

RUN = {"runId": "@-run"}
AS_ROOT, AS_WORKER = {"sessionId": "@-c", "turnId": "t"}, {"sessionId": "@-w", "turnId": "t"}
BY_ROOT, BY_WORKER = RUN | {"asTurn": AS_ROOT}, RUN | {"asTurn": AS_WORKER}
MAIL = {"text": "@ says", "toMemberId": "ann"}
PLAN = {"memberId": "ann", "title": "@ plans", "content": ""}


def worker(session_id, **more):
    return [{"sessionId": session_id, "memberId": "ann"} | more]


# How everyone's data is made. Each step is a case too, since repeating it is a replay.
HISTORY = [
    ("createConversation", {"conversationId": "@-c", "title": "@ talks", "labels": ["shared"]}),
    ("createRun", {"conversationId": "@-c", "runId": "@-deleted", "workers": worker("@-deleted-w")}),
    ("cancelRun", {"runId": "@-deleted"}),
    ("deleteRun", {"runId": "@-deleted"}),
    ("createRun", {"conversationId": "@-c", "runId": "@-old", "originatingMessageId": "chat"}),
    ("cancelRun", {"runId": "@-old"}),
    ("createRun", RUN | {"conversationId": "@-c", "goal": "@ works", "workers": worker("@-w")}),
    ("updateRun", RUN | {"metadataPatch": {"cost": 1}, "requestId": "once"}),
    ("startTurn", RUN | AS_ROOT),
    ("startTurn", RUN | AS_WORKER),
    ("mapWorkerSessions", RUN | {"workers": worker("@-claimed", memberId="bob")}),
    ("sendGroupMessage", RUN | MAIL | {"messageId": "claimed", "toMemberId": "bob"}),
    ("claimWakes", RUN | {"claimId": "@-claim"}),
    ("mapSubagentSession", BY_WORKER | {"sessionId": "@-sub", "parentSessionId": "@-w"}),
    ("sendMessage", BY_WORKER | MAIL | {"messageId": "m", "fromMemberId": "ann"}),
    ("createTasks", BY_ROOT | {"tasks": [{"taskId": "k", "subject": "@ does", "ownerMemberId": "ann"}]}),
    ("requestApproval", BY_WORKER | PLAN | {"approvalId": "a"}),
]
# Each succeeds on its own data after that, and together they give every input that is a global id.
MUTATIONS = [
    ("createConversation", {"conversationId": "@-new", "tenant": "@"}),
    ("updateConversation", {"conversationId": "@-c", "title": "New", "tenant": "@"}),
    ("recoverConversation", {"conversationId": "@-c"}),
    ("deleteConversation", {"conversationId": "@-c", "cancelLiveRun": True}),
    ("createRun", {"conversationId": "@-spare", "runId": "@-new", "continuedFromRunId": "@-spare-run"}),
    ("mapWorkerSessions", BY_ROOT | {"workers": worker("@-new", replacesSessionId="@-w")}),
    ("mapSubagentSession", BY_WORKER | {"sessionId": "@-new", "parentSessionId": "@-sub"}),
    *((name, BY_ROOT) for name in ("pauseRun", "resumeRun", "failRun", "cancelRun", "abandonRun")),
    ("startRun", RUN),
    ("completeRun", {"runId": "@-spare-run", "asTurn": AS_ROOT}),
    ("updateRun", BY_ROOT | {"metadataPatch": {"cost": 2}}),
    ("deleteRun", {"runId": "@-old"}),
    *((name, BY_WORKER | {"sessionId": "@-sub", "turnId": "t"}) for name in ("queueTurn", "startTurn")),
    ("heartbeatTurn", AS_WORKER),
    ("finishTurn", AS_WORKER | {"outcome": "FAILED"}),
    ("sendGroupMessage", RUN | MAIL | {"messageId": "new"}),
    ("sendMessage", BY_WORKER | MAIL | {"messageId": "new", "fromMemberId": "ann"}),
    ("acknowledgeMessages", BY_WORKER | {"messageIds": ["m"]}),
    ("claimWakes", RUN | {"claimId": "new", "waitSeconds": 1}),
    ("createTasks", BY_WORKER | {"tasks": [{"taskId": "new", "subject": "New"}]}),
    ("updateTask", BY_WORKER | {"taskId": "k", "status": "COMPLETED"}),
    ("requestApproval", BY_WORKER | PLAN | {"approvalId": "new"}),
    ("decideApproval", BY_ROOT | {"approvalId": "a", "decision": "APPROVE"}),
    ("cancelApproval", BY_WORKER | {"approvalId": "a"}),
    ("createToken", {"role": "READER", "conversationId": "@-c"}),
    ("createToken", {"role": "READER", "turn": AS_WORKER}),
    ("createToken", {"role": "READER", "tenant": "@"}),
    ("revokeToken", {"tokenId": "@-token"}),
    ("assignLegacySession", {"sessionId": "@-unmapped", "runId": "@-old", "memberId": "cat"}),
    ("deleteSession", {"sessionId": "@-unmapped"}),
    ("dismissAnomaly", {"anomalyId": "@-anomaly"}),
]
SPARE = [
    ("createConversation", {"conversationId": "@-spare"}),
    ("createRun", {"conversationId": "@-spare", "runId": "@-spare-run"}),
    ("completeRun", {"runId": "@-spare-run"}),
]

NODES = {
    "Conversation": ["@-c"],
    "Run": ["@-run"],
    "RunView": ["@-run"],
    "Member": ["@-run", "ann"],
    "Session": ["@-w"],
    "Turn": ["@-w", "t"],
    "Message": ["@-run", "m"],
    "Task": ["@-run", "k"],
    "Approval": ["@-run", "a"],
    "Event": ["@-c", "1"],
    "Anomaly": ["@-anomaly"],
}
QUERIES = {
    "viewer": ["{ tenant conversationId turn { runId } }"],
    "conversation": ['(conversationId: "@-c") { title }'],
    "run": ['(runId: "@-run") { goal }'],
    "session": [
        '(sessionId: "@-w") { ownerRun { goal } }',
        '(sessionId: "@-unmapped") { sessionId }',
        f'(sessionId: "{OURS}-c") {{ ownership(selectedRunId: "@-old") {{ run {{ runId }} }} }}',
    ],
    "sessions": [f'(sessionIds: ["@-w", "{OURS}-w", "@-c"]) {{ sessionId }}'],
    "conversations": [
        f"({filters}) {{ nodes {{ title }} pageInfo {{ hasNextPage }} }}"
        for order in ("orderBy: CREATED", "orderBy: ACTIVITY", 'label: "shared"')
        for filters in (order, f'{order}, tenant: "@"')
    ],
    "runs": [
        f"({filters}) {{ nodes {{ runId }} }}"
        for order in ("orderBy: CREATED", "orderBy: ACTIVITY", "orderBy: ENDED", "status: [RUNNING]")
        for filters in (order, f'{order}, tenant: "@"')
    ],
    "pendingApprovals": ["{ nodes { title } }", '(tenant: "@", policy: COORDINATOR) { nodes { title } }'],
    "anomalies": ["{ nodes { anomalyId } }"],
}
SUBSCRIPTIONS = {
    "conversationEvents": ['(conversationId: "@-c") { conversation { title } }'],
    "conversationChanges": [
        f"{given} {{ conversation {{ title }} deletedId }}" for given in ("", '(tenant: "@")')
    ],
}


def of(owner, case):
    return json.loads(json.dumps(case).replace("@", owner))


def queries(owner):
    for kind, key in NODES.items():
        yield f'{{ node(id: "{global_ids.encode(kind, *of(owner, key))}") {{ id }} }}'
    for name, cases in QUERIES.items():
        yield from (f"{{ {name} {of(owner, case)} }}" for case in cases)


def with_one_foreign_id(case):
    """Each way of keeping one `@` and making all the others ours."""
    parts = json.dumps(case).replace("@ ", f"{OURS} ").split("@")
    for kept in range(1, len(parts)):
        yield json.loads(OURS.join(parts[:kept]) + "@" + OURS.join(parts[kept:]))


def plain(answer, key=None):
    """With its global ids decoded."""
    if isinstance(answer, dict):
        return {name: plain(value, name) for name, value in answer.items()}
    if isinstance(answer, list):
        return [plain(item) for item in answer]
    return global_ids.decode(answer) if answer and key in ("id", "deletedId") else answer


def text(answer):
    return json.dumps(plain(answer))


async def make(api, sql, owner, tenant):
    for name, input in of(owner, HISTORY + SPARE):
        await api.do(name, **input, **({"tenant": tenant} if name == "createConversation" else {}))
    made = await api.do("createToken", "tokenId", role="READER", conversationId=f"{owner}-c")
    await sql.execute(
        f"""UPDATE agent_org_tokens SET token_id = '{owner}-token' WHERE token_id = '{made["tokenId"]}';
        INSERT INTO agent_org_sessions (session_id, conversation_id, parent_session_id)
        VALUES ('{owner}-unmapped', '{owner}-c', '{owner}-c');
        INSERT INTO agent_org_anomalies (anomaly_id, kind, conversation_id, run_ids, session_ids, explanation)
        VALUES ('{owner}-anomaly', 'AMBIGUOUS_WORKER', '{owner}-c', '{{}}', '{{}}', '{owner} is odd')"""
    )
    await databases.until(lambda: sql.fetchval("SELECT count(*) = 0 FROM agent_org_deletions"))


@pytest.fixture(
    params=[("tenant", THEIRS), ("tenant", None), ("conversation", OURS), ("turn", OURS)],
    ids=["another tenant", "no tenant", "another Conversation", "another Conversation than the Turn's"],
)
async def outsiders(request, server, api, sql):
    """A client for each role, with one kind of scope that covers our data and not theirs."""
    kind, their_tenant = request.param
    await make(api, sql, OURS, OURS)
    await make(api, sql, THEIRS, their_tenant)
    if kind != "turn":
        scope = Scope(OURS, None) if kind == "tenant" else Scope(None, f"{OURS}-c")
        return [await server.client(role, scope=scope) for role in Role]
    turns = {"READER": AS_WORKER, "WORKER": AS_WORKER, "COORDINATOR": AS_ROOT}
    return [await api.with_token(role, turn=of(OURS, turn)) for role, turn in turns.items()]


def test_every_way_in_has_a_case():
    assert {name for name, _ in MUTATIONS} == SCHEMA.mutation_type.fields.keys()
    assert {"node", *QUERIES} == SCHEMA.query_type.fields.keys()
    assert SUBSCRIPTIONS.keys() == SCHEMA.subscription_type.fields.keys()
    assert NODES.keys() == {kind.name for kind in SCHEMA.get_possible_types(SCHEMA.get_type("Node"))}


async def test_each_case_reaches_the_data_when_the_scope_covers_it(api, sql):
    await make(api, sql, OURS, OURS)
    await make(api, sql, THEIRS, THEIRS)
    unseen = [query for query in queries(THEIRS) if THEIRS not in text(await api.send(query))]
    assert [query.split()[1] for query in unseen] == ["viewer"]
    for number, (name, input) in enumerate(MUTATIONS):
        await make(api, sql, f"p{number}", f"p{number}")
        await api.do(name, "__typename", **of(f"p{number}", input))


async def test_no_query_tells_their_ids_from_ids_that_never_existed(outsiders):
    for outsider in outsiders:
        for theirs, nobodys in zip(queries(THEIRS), queries(NOBODYS), strict=True):
            answer = text(await outsider.send(theirs))
            assert answer.replace(THEIRS, NOBODYS) == text(await outsider.send(nobodys)), theirs
            assert THEIRS not in json.dumps(json.loads(answer).get("data")), theirs


async def test_no_mutation_or_replay_tells_more_than_that_an_id_is_taken(outsiders, sql):
    # What is created has an id that is nobody's, so such a case has nothing to do with them.
    cases = [
        (name, variant)
        for name, input in HISTORY + MUTATIONS
        for variant in (input, *with_one_foreign_id(input))
        if any(not rest.startswith(("-new", '-claim"')) for rest in json.dumps(variant).split("@")[1:])
    ]
    before, tokens = await databases.snapshot(sql), await sql.fetch("TABLE agent_org_tokens")
    for outsider in outsiders:
        for name, input in cases:
            document = clients.mutation(name, "__typename")
            answer = await outsider.send(document, {"input": of(THEIRS, input)})
            facts = answer["errors"][0]["extensions"] if "errors" in answer else {}
            if facts.get("code") == "ID_TAKEN":
                assert facts.keys() == {"code"}
                continue
            control = await outsider.send(document, {"input": of(NOBODYS, input)})
            assert text(answer).replace(THEIRS, NOBODYS) == text(control), (outsider.name, name, input)
    assert await databases.snapshot(sql) == before
    assert await sql.fetch("TABLE agent_org_tokens") == tokens


async def test_claims_take_and_replay_only_our_wakes(outsiders, api, sql):
    for owner in (THEIRS, OURS):
        await api.do("finishTurn", **of(owner, AS_WORKER), outcome="CANCELLED")
    wakes = "wakes { turn { runId } }"
    replayed = await api.do("claimWakes", wakes, claimId=f"{THEIRS}-claim", runId=f"{THEIRS}-run")
    assert replayed == {"wakes": [{"turn": {"runId": f"{THEIRS}-run"}}]}
    for outsider in outsiders:
        answer = await outsider.send(
            clients.mutation("claimWakes", wakes), {"input": {"claimId": f"{THEIRS}-claim"}}
        )
        assert THEIRS not in text(answer)
    assert await api.do("claimWakes", wakes, claimId="left", runId=f"{THEIRS}-run") == replayed


async def test_their_cursors_show_nothing_of_theirs(outsiders, api):
    for listing in ("conversations", "runs", "pendingApprovals"):
        page = "{ edges { cursor node { id } } }"
        edges = (await api.query(f"{{ {listing} {page} }}"))[listing]["edges"]
        cursors = [edge["cursor"] for edge in edges if THEIRS in text(edge["node"])]
        assert cursors
        for cursor in cursors:
            for bound in (f'first: 9, after: "{cursor}"', f'last: 9, before: "{cursor}"'):
                assert THEIRS not in text(
                    await outsiders[0].query(f"{{ {listing}({bound}) {{ nodes {{ id }} }} }}")
                )


async def test_feeds_are_silent_about_them(outsiders, server, api):
    async with AsyncExitStack() as stack:
        feeds = []
        for outsider in outsiders:
            socket = await stack.enter_async_context(sockets.connect(server.url, outsider.token))
            events = f"subscription {{ conversationEvents{SUBSCRIPTIONS['conversationEvents'][0]} }}"
            refusal = text(await socket.execute(of(THEIRS, events)))
            assert refusal.replace(THEIRS, NOBODYS) == text(await socket.execute(of(NOBODYS, events)))
            cases = SUBSCRIPTIONS["conversationChanges"]
            every, theirs = [
                await socket.subscribe(f"subscription {{ conversationChanges{of(THEIRS, case)} }}")
                for case in cases
            ]
            await socket.execute("{ __typename }")
            feeds.append((socket, every, theirs))
        await api.do("updateConversation", conversationId=f"{THEIRS}-c", title=f"{THEIRS} changed")
        await api.do("deleteConversation", conversationId=f"{THEIRS}-spare")
        for title in ("First", "Second"):
            await api.do("updateConversation", conversationId=f"{OURS}-c", title=title)
            for _, every, _ in feeds:
                change = {"conversation": {"title": title}, "deletedId": None}
                assert await every.next() == {"data": {"conversationChanges": change}}
        assert not any(socket.unread(theirs) for socket, _, theirs in feeds)


async def test_no_edge_leaves_its_conversation(api, sql, server, database_url, tmp_path):
    for owner in (OURS, THEIRS):
        await make(api, sql, owner, owner)
    # A legacy orphan and its child can each be assigned to any Run, so a parent may be another tenant's.
    file = legacy.File(tmp_path / "sessions.db")
    file.session(f"{THEIRS}-parent", "gone", "cat")
    file.session(f"{OURS}-adopted", f"{THEIRS}-parent")
    await file.load(database_url)
    file.close()
    for session_id in (f"{THEIRS}-parent", f"{OURS}-adopted"):
        await api.do("assignLegacySession", sessionId=session_id, runId=f"{session_id[:5]}-old")
    reader = await server.client("reader", scope=Scope(OURS, None))
    edges = "parent { sessionId } ownerRun { runId }"
    assert await reader.session(f"{OURS}-adopted", edges) == {
        "parent": None,
        "ownerRun": {"runId": f"{OURS}-old"},
    }
    ids = {
        "conversationId": ["c"],
        "runId": ["run", "old"],
        "sessionId": ["c", "w", "sub", "unmapped", "adopted"],
    }
    values = {name: [f"{OURS}-{each}" for each in ends] for name, ends in ids.items()}
    values |= {"sessionIds": values["sessionId"], "selectedRunId": [f"{OURS}-old", f"{THEIRS}-old"]}
    values |= {"taskId": ["k"], "messageId": ["m"], "approvalId": ["a"], "originatingMessageId": ["chat"]}
    values |= {name: [None] for name in ("after", "before", "last", "tenant")}
    seen = 0
    for seed in range(150):
        document = documents.generate(SCHEMA, seed, depth=6, values=values, exclude=["Query.anomalies"])
        data = json.dumps((await reader.send(document.text, document.variables)).get("data"))
        assert THEIRS not in data, document.text
        seen += OURS in data
    assert seen > 30
