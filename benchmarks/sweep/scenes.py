"""A new Conversation of a given size, and the steps that bring it into the state an operation needs."""

import itertools
from typing import Any

from runroster.schema.root import schema

from .. import dataset
from .clients import Clients, Request
from .timing import Size, require

MUTATIONS = schema._schema.mutation_type.fields
_SELECTIONS = {
    "ConversationPayload": "conversation { conversationId title labels metadata }",
    "RunPayload": "run { runId status goal summary endReason metadata }",
    "SessionPayload": "session { sessionId role metadata }",
    "TurnPayload": "turn { turnId status error stopReason }",
    "DeletionPayload": "deletedId",
    "MessagePayload": "message { messageId text metadata }",
    "WakesPayload": "wakes { memberId agentId turn { sessionId turnId } messages { messageId text } }",
    "TasksPayload": "tasks { taskId status output }",
    "ApprovalPayload": "approval { approvalId status content feedback }",
    "AnomalyPayload": "anomaly { anomalyId sessionIds }",
    "RevocationPayload": "",
    "TokenPayload": "tokenId secret expiresAt",
}
TENANT = "acme"
ADD_ANOMALIES = """INSERT INTO agent_org_anomalies (anomaly_id, kind, session_ids, explanation)
    SELECT $1 || '-' || n, 'ORPHAN_WORKER', $3, 'Its parent is missing.' FROM generate_series(1, $2) n"""
ADD_EVENTS = """WITH counted AS (UPDATE agent_org_conversations SET last_event_sequence = last_event_sequence + $2
        WHERE conversation_id = $1 RETURNING last_event_sequence AS last)
    INSERT INTO agent_org_events (conversation_id, sequence, kind, actor, run_id, details, activity_stored)
    SELECT $1, last - n, 'MESSAGE_SENT', 'admin', $3::text,
        json_build_object('runId', $3::text, 'messageId', 'old-' || n, 'toMemberId', 'm0'), true
    FROM counted, generate_series($2 - 1, 0, -1) n"""
_numbers = itertools.count(1)


def mutation(name: str, fields: dict[str, Any]) -> Request:
    field = MUTATIONS[name]
    selection = f"{'changed' * ('changed' in field.type.fields)} {_SELECTIONS[field.type.name]}"
    query = f"mutation($input: {field.args['input'].type}) {{ {name}(input: $input) {{ {selection} }} }}"
    return {"query": query, "variables": {"input": fields}}


class Scene:
    def __init__(self, clients: Clients, size: Size) -> None:
        self.clients, self.size, self.number = clients, size, next(_numbers)
        self.root = dataset.conversation(self.number)
        self.run_id, self.legacy_id = f"{self.root}-run", f"{self.root}-legacy"
        self.text = "word " * (size.characters // 5)
        self.metadata = {f"key-{n:05}": [n % 10, "some value."] for n in range(size.metadata_bytes // 32)}
        self.labels = [f"label-{n}" for n in range(size.items)]
        self.workers = [
            {"sessionId": f"{self.root}-{n}", "memberId": f"m{n}", "agentId": f"{self.root}-agent-{n}"}
            for n in range(size.workers)
        ]
        self.in_conversation = {"conversationId": self.root}
        self.in_run = {"runId": self.run_id}
        self.turn = {"sessionId": f"{self.root}-0", "turnId": "turn"}
        self.plan = self.in_run | {"approvalId": "plan"}

    def do(self, name: str, **fields: Any) -> Any:
        return self.clients.over_http(mutation(name, fields))[name]

    def play(self, steps: str) -> Scene:
        for step in steps.split():
            getattr(self, step)()
        return self

    def task_inputs(self, first: int, count: int) -> list[dict[str, Any]]:
        """Each worker has one ready task. Every later task waits for the first and for the three before it."""
        workers = self.size.workers
        return [
            {"taskId": f"t{n}", "subject": "Do it", "ownerMemberId": f"m{n % workers}"}
            | {"blockedBy": [f"t{k}" for k in (0, n - 3, n - 2, n - 1) if n >= workers]}
            for n in range(first, first + count)
        ]

    def conversation(self) -> None:
        self.do("createConversation", **self.in_conversation, tenant=TENANT, labels=["sweep"])

    def timeline(self, runs: int | None = None) -> None:
        runs = runs or self.size.runs
        self.clients.loop.run(dataset.add(self.clients.connection, self.number, 1, runs=runs))

    def short_timeline(self) -> None:
        self.timeline(max(self.size.runs // 5, dataset.RUNS_EACH))

    def run(self, **fields: Any) -> None:
        self.conversation()
        self.do(
            "createRun", **self.in_conversation, **self.in_run, originatingMessageId=self.run_id, **fields
        )

    def team(self) -> None:
        self.run(workers=self.workers)

    def starting(self) -> None:
        self.run(workers=self.workers, starting=True)

    def board(self, room: int = 0) -> None:
        count = self.size.board - room
        for first in range(0, count, 256):
            self.do("createTasks", **self.in_run, tasks=self.task_inputs(first, min(256, count - first)))

    def board_with_room(self) -> None:
        self.board(room=self.size.items)

    def mail(self) -> None:
        self.do("createTasks", **self.in_run, tasks=self.task_inputs(0, self.size.workers))

    def woken(self) -> None:
        claims = range(0, self.size.workers, 100)
        answers = [
            self.do("claimWakes", claimId=f"{self.root}-{n}", limit=100, **self.in_run) for n in claims
        ]
        wakes = [wake for answer in answers for wake in answer["wakes"]]
        require(len(wakes) == self.size.workers, f"Only {len(wakes)} workers woke.")
        self.turn = wakes[0]["turn"]

    def _turns(self, status: str) -> None:
        self.clients.sql(
            """INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, started_at)
            SELECT session_id, 'first', run_id, conversation_id, $2, CASE $2 WHEN 'RUNNING' THEN now() END
            FROM agent_org_run_sessions WHERE run_id = $1 AND role = 'WORKER'""",
            self.run_id,
            status,
        )
        self.turn["turnId"] = "first"

    def queued(self) -> None:
        self._turns("QUEUED")

    def working(self) -> None:
        self._turns("RUNNING")

    def read(self) -> None:
        self.clients.sql("UPDATE agent_org_messages SET read_at = now() WHERE run_id = $1", self.run_id)
        self.clients.sql("DELETE FROM agent_org_mailboxes WHERE run_id = $1", self.run_id)

    def _messages(self, count: int, unread: int) -> None:
        self.clients.sql(
            """INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text, read_at)
            SELECT $1, 'old-' || n, 'USER', 'm0', 'Hello', CASE WHEN n >= $3 THEN now() END
            FROM generate_series(0, $2 - 1) n""",
            *(self.run_id, count, unread),
        )

    def unread(self) -> None:
        self._messages(self.size.items, self.size.items)

    def history(self) -> None:
        self._messages(self.size.history, 0)
        self.clients.sql(
            """INSERT INTO agent_org_turns
                (session_id, turn_id, run_id, conversation_id, status, started_at, finished_at)
            SELECT $1, 'old-' || n, $2, $3, 'COMPLETED', now(), now() FROM generate_series(1, $4) n""",
            *(self.turn["sessionId"], self.run_id, self.root, self.size.history),
        )

    def events(self) -> None:
        self.clients.sql(ADD_EVENTS, self.root, self.size.history, self.run_id)

    def approvals(self) -> None:
        self.clients.sql(
            """INSERT INTO agent_org_approvals (run_id, approval_id, member_id, status, title, content)
            SELECT $1, 'a' || n, 'm' || n, 'PENDING', 'Plan', 'Steps' FROM generate_series(0, $2 - 1) n""",
            *(self.run_id, self.size.workers),
        )

    def plan_input(self) -> dict[str, Any]:
        return self.plan | {"memberId": "m0", "taskId": "t0", "title": "Plan", "content": self.text}

    def asked(self) -> None:
        self.do("requestApproval", **self.plan_input())

    def token(self) -> None:
        """A token that has made as many others as there are workers."""
        self.token_id = self.do("createToken", role="WORKER", tenant=TENANT)["tokenId"]
        self.clients.sql(
            """INSERT INTO agent_org_tokens (secret_hash, name, role, maker_id, tenant, expires_at)
            SELECT sha384((token_id || n)::bytea), name, role, token_id, tenant, expires_at
            FROM agent_org_tokens, generate_series(1, $2) n WHERE token_id = $1""",
            *(self.token_id, self.size.workers),
        )

    def paused(self) -> None:
        self.do("pauseRun", **self.in_run)

    def cancelled(self) -> None:
        self.do("cancelRun", **self.in_run)

    def legacy(self) -> None:
        """An unmapped Session with as many Turns as children, and an anomaly that names them all."""
        children = [f"{self.legacy_id}-{n}" for n in range(self.size.anomalies)]
        add = """INSERT INTO agent_org_sessions (session_id, conversation_id, parent_session_id)
            SELECT unnest($1::text[]), $2, $3"""
        self.clients.sql(add, [self.legacy_id], self.root, self.root)
        self.clients.sql(add, children, self.root, self.legacy_id)
        self.clients.sql(
            """INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, finished_at)
            SELECT $1, unnest($2::text[]), $3, $4, 'COMPLETED', now()""",
            *(self.legacy_id, children, self.run_id, self.root),
        )
        self.clients.sql(ADD_ANOMALIES, self.root, 1, [self.legacy_id, *children])

    def anomalies(self) -> None:
        self.clients.sql(ADD_ANOMALIES, self.run_id, self.size.anomalies, [self.legacy_id])
