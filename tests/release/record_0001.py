"""Makes the test data in `0001/`: a backup by release 0.1.0, the calls that it took, and what it answered.

It imports that release's modules, so run it with the Python of a checkout of commit 00ba61d:

    PYTHONPATH=CHECKOUT/tests CHECKOUT/.venv/bin/python -P tests/release/record_0001.py
"""

import asyncio
import json
import tempfile
from pathlib import Path

import graphql

from runroster.db.cleanup import purge
from runroster.db.engine import connections
from runroster.postgres import cluster
from runroster.schema.root import schema
from support import clients, legacy, local
from support.commands import Commands

FOLDER = Path(__file__).with_name("0001")
EXACT = {"b": 10**30, "a": [1.5, None, "é"], "empty": {}}
LONG = "long " * 200
ANN = {"sessionId": "live-ann", "turnId": "t1"}


def worker(session_id, member_id, **others):
    return {"sessionId": session_id, "memberId": member_id} | others


def in_run(run_id, *calls):
    return [(name, {"runId": run_id} | given) for name, given in calls]


def short_run(run_id, ending):
    team = [worker(f"{run_id}-w", "w")]
    return in_run(
        run_id,
        ("createRun", {"conversationId": "c", "originatingMessageId": f"m-{run_id}", "workers": team}),
        (ending, {}),
    )


NAMED = {"agentId": "agent", "title": "A title", "metadata": EXACT}
PLAN = {"memberId": "ann", "title": "Plan", "content": LONG}
# Each mutation with the least and the most input. The purge runs after the first list, and not after the second.
PURGED = [
    ("createConversation", {"conversationId": "c", "labels": ["x", "y", "x"]} | NAMED),
    ("createConversation", {"conversationId": "gone"}),
    ("deleteConversation", {"conversationId": "gone"}),
    *short_run("purged", "abandonRun"),
    ("deleteRun", {"runId": "purged"}),
    ("deleteSession", {"sessionId": "old-unwanted"}),
]
KEPT = [
    ("createConversation", {"conversationId": "bare"}),
    ("updateConversation", {"conversationId": "c", "title": None, "requestId": "u1"}),
    (
        "updateConversation",
        {"conversationId": "c", "title": LONG, "labels": [], "metadata": EXACT, "requestId": "u2"},
    ),
    ("recoverConversation", {"conversationId": "c", "requestId": "recover"}),
    *short_run("done", "completeRun"),
    *short_run("failed", "failRun"),
    *short_run("hidden", "cancelRun"),
    ("deleteRun", {"runId": "hidden"}),
    *in_run(
        "live",
        (
            "createRun",
            {
                "conversationId": "c",
                "continuedFromRunId": "done",
                "goal": LONG,
                "starting": True,
                "approvalPolicy": "USER",
                "workers": [worker("live-ann", "ann", **NAMED), worker("live-bob", "bob")],
                "metadata": EXACT,
            },
        ),
        ("startRun", {"requestId": "start"}),
        ("pauseRun", {"requestId": "pause"}),
        ("resumeRun", {"requestId": "resume"}),
        ("mapWorkerSessions", {"workers": [worker("live-bob2", "bob", replacesSessionId="live-bob")]}),
        ("mapSubagentSession", {"sessionId": "live-sub", "parentSessionId": "live-ann"} | NAMED),
        ("mapSubagentSession", {"sessionId": "live-sub2", "parentSessionId": "live-sub"}),
        ("queueTurn", ANN),
        ("startTurn", ANN | {"leaseSeconds": 86400}),
        ("startTurn", {"sessionId": "c", "turnId": "t1"}),
        ("sendGroupMessage", {"messageId": "g1", "text": "Go"}),
        ("sendGroupMessage", {"messageId": "g2", "text": LONG, "toMemberId": "bob", "metadata": EXACT}),
        ("sendMessage", {"messageId": "m1", "fromMemberId": "bob", "toMemberId": "ann", "text": "Hi"}),
        (
            "sendMessage",
            {"messageId": "m2", "fromMemberId": "ann", "toMemberId": "bob", "text": "Hi"}
            | {"metadata": EXACT, "asTurn": ANN},
        ),
        ("acknowledgeMessages", {"messageIds": ["g1"]}),
        (
            "createTasks",
            {
                "tasks": [
                    {"taskId": "a", "subject": "First"},
                    {"taskId": "b", "subject": "Second", "description": LONG}
                    | {"ownerMemberId": "ann", "blockedBy": ["a"]},
                ]
            },
        ),
        ("updateTask", {"taskId": "a", "ownerMemberId": None, "requestId": "t1"}),
        (
            "updateTask",
            {"taskId": "a", "status": "COMPLETED", "ownerMemberId": "ann", "output": LONG}
            | {"asTurn": ANN, "requestId": "t2"},
        ),
        ("requestApproval", {"approvalId": "decided"} | PLAN),
        ("decideApproval", {"approvalId": "decided", "decision": "REQUEST_CHANGES", "feedback": "No"}),
        ("requestApproval", {"approvalId": "cancelled"} | PLAN),
        ("cancelApproval", {"approvalId": "cancelled"}),
        ("requestApproval", {"approvalId": "pending", "taskId": "b", "asTurn": ANN} | PLAN),
        ("claimWakes", {"claimId": "claim", "limit": 5, "leaseSeconds": 86400}),
    ),
    ("finishTurn", {"sessionId": "c", "turnId": "t1", "outcome": "FAILED", "error": LONG}),
    ("assignLegacySession", {"sessionId": "old-settled", "runId": "old-1", "memberId": "settled"}),
]
CONDITIONAL_RESUME = (
    'mutation { resumeRun(input: {runId: "live", requestId: "if"}, ifPausedBy: RECOVERY) { changed } }'
)


def write_legacy(path):
    file = legacy.File(path)
    file.team("old", "old-1", **{"old-writer": "writer"})
    file.run("old-2", "old", "failed")
    file.turn("old-writer", "old-1")
    for name in ("ambiguous", "settled", "unwanted"):
        file.session(f"old-{name}", "old", name)
    file.session("old-orphan", "missing", "orphan")
    file.mail("old-1", "writer")
    file.task("t", "old-1", "completed", owner="writer")
    file.approval("a", "old-1", "t", "writer", "approved")
    file.close()


def every_field(kind):
    """A selection of all the fields that need no argument, in which other Nodes give only their id."""
    parts = []
    for name, field in kind.fields.items():
        inner = graphql.get_named_type(field.type)
        if name == "edges" or any(map(graphql.is_required_argument, field.args.values())):
            continue
        if graphql.is_leaf_type(inner):
            parts.append(name)
        else:
            page = "(first: 100)" if "first" in field.args else ""
            parts.append(f"{name}{page} {{ {'id' if inner.interfaces else every_field(inner)} }}")
    return " ".join(parts)


def global_ids(value):
    if isinstance(value, dict):
        return [*filter(None, [value.get("id")]), *global_ids(list(value.values()))]
    return [found for item in value for found in global_ids(item)] if isinstance(value, list) else []


async def read_everything(api):
    core = schema._schema
    kinds = core.get_possible_types(core.type_map["Node"])
    roots = "{ conversations { nodes { id } } runs { edges { cursor } } anomalies { nodes { id } } "
    roots += 'sessions(sessionIds: ["old-ambiguous", "old-orphan"]) { id } }'
    documents = {"roots": roots} | {
        kind.name: f"query($id: ID!) {{ node(id: $id) {{ ... on {kind.name} {{ {every_field(kind)} }} }} }}"
        for kind in kinds
    }
    readings = [{"document": "roots", "variables": {}, "data": await api.query(roots)}]
    seen = set()
    for reading in readings:
        for global_id in sorted(set(global_ids(reading["data"])) - seen):
            seen.add(global_id)
            kind = (await api.query("query($id: ID!) { node(id: $id) { __typename } }", id=global_id))["node"]
            data = await api.query(documents[kind["__typename"]], id=global_id)
            readings.append({"document": kind["__typename"], "variables": {"id": global_id}, "data": data})
    return documents, readings


async def record(url):
    calls = []
    async with local.client(url) as api:

        async def call(document, variables=None):
            await api.query(document, **variables or {})
            calls.append({"document": document, "variables": variables})

        for name, given in PURGED:
            await call(clients.mutation(name), {"input": given})
        while await purge.step(api.database):
            pass
        for name, given in KEPT:
            await call(clients.mutation(name), {"input": given})
        await call(CONDITIONAL_RESUME)
        last = (await legacy.anomalies(api))[-1]
        await call(clients.mutation("dismissAnomaly"), {"input": {"anomalyId": last["anomalyId"]}})
        documents, readings = await read_everything(api)
    connection = await connections.connect(url)
    retired = await connection.fetch("SELECT encode(digest, 'hex') FROM agent_org_retired_ids ORDER BY 1")
    await connection.close()
    return {"calls": calls, "documents": documents, "readings": readings, "retired": [r[0] for r in retired]}


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        write_legacy(Path(folder, "sessions.db"))
        with cluster.running(Path(folder, "data")) as url:
            runroster = Commands(database_url=url)
            runroster.output("demo")
            assert runroster.start("import", Path(folder, "sessions.db")).wait() == 3
            tokens = {
                name: runroster.output("token", "create", name, "--role", role).strip()
                for name, role in (("valid", "coordinator"), ("revoked", "admin"))
            }
            runroster.output("token", "revoke", "revoked")
            recorded = asyncio.run(record(url)) | {"tokens": tokens}
            runroster.output("backup", FOLDER / "backup.dump", "--replace")
    (FOLDER / "record.json").write_text(
        json.dumps(recorded, default=float, ensure_ascii=False) + "\n", "utf-8"
    )


if __name__ == "__main__":
    main()
