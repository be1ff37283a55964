"""Every root query field, the main connections below them, and the subscription."""

from collections.abc import Callable
from string import Template
from typing import Any, NamedTuple

from .. import dataset
from .clients import Clients, Request
from .scenes import Scene
from .timing import Call, Size, require


class Row(NamedTuple):
    name: str
    large: str
    query: str

    @property
    def field(self) -> str:
        return self.query.partition("(")[0]


def _of_run(selection: str) -> str:
    return f'run(runId: "$run") {{ {selection} }}'


_MEMBERS = "members { memberId status unreadMessages session { sessionId } }"
_OWNER = "sessionId ownership { source run { runId number } }"

# fmt: off
ROWS = [
    Row("node", "200,000 characters, 256 KiB metadata", 'node(id: "$node") { ... on Message { text metadata } }'),
    Row("conversation", "10,000 Runs",
        'conversation(conversationId: "$long") { runCount liveRun { runId } latestRun { runId } }'),
    Row("conversation.runs with members", "100 of 10,000",
        f'conversation(conversationId: "$long") {{ runs(first: $page) {{ nodes {{ runId status {_MEMBERS} }} }} }}'),
    Row("conversation.events", "100 of 10,000", 'conversation(conversationId: "$root") '
        "{ events(first: $page) { nodes { sequence kind details run { runId } } } }"),
    Row("conversations", "100", "conversations(first: $page) { nodes { conversationId liveRun { status } } }"),
    Row("runs with views", "100 of 10,000", "runs(first: $page, status: [FAILED]) { nodes { runId view { phase } } }"),
    Row("run", "20,000 messages and Turns", _of_run("runId status conversation { runCount }")),
    Row("run.members", "256", _of_run(_MEMBERS)),
    Row("run.view", "1,000 tasks, 255 running Turns", _of_run("view { phase blockers openTasks unreadMessages }")),
    Row("run.sessions", "100 of 256", _of_run("sessions(first: $page) { nodes { sessionId activeTurn { turnId } } }")),
    Row("run.turns", "100 of 10,000", _of_run("turns(first: $page) { nodes { turnId status session { role } } }")),
    Row("run.tasks", "100 of 1,000", _of_run("tasks(last: $page) { nodes { taskId subject status blockedBy } }")),
    Row("run.messages", "100 of 10,000", _of_run("messages(last: $page) { nodes { messageId text readAt } }")),
    Row("run.approvals", "100 of 255", _of_run("approvals(first: $page) { nodes { approvalId status content } }")),
    Row("session with owner", "the root of 10,000 Runs", f'session(sessionId: "$long") {{ {_OWNER} }}'),
    Row("sessions with owners", "256", f"sessions(sessionIds: [$workers]) {{ {_OWNER} }}"),
    Row("anomalies", "100 of 1,000", "anomalies(first: $page) { nodes { anomalyId kind sessionIds explanation } }"),
]
# fmt: on
SUBSCRIPTION = "conversationEvents"
FEED_ROWS = {
    f"{SUBSCRIPTION} (first Event)": "of a backlog of 10,000",
    f"{SUBSCRIPTION} (catch up)": "10,000 Events",
}


def fill(clients: Clients, size: Size) -> dict[str, Any]:
    """Makes the data that the queries read, and returns the values for their placeholders."""
    for _ in range(size.page):
        Scene(clients, size).conversation()
    long = Scene(clients, size).play("timeline")
    scene = Scene(clients, size).play("team board history working approvals events anomalies")
    scene.do("sendGroupMessage", **scene.in_run, messageId="long", text=scene.text, metadata=scene.metadata)
    found = clients.over_http(
        {"query": f'{{ run(runId: "{scene.run_id}") {{ message(messageId: "long") {{ id }} }} }}'}
    )
    clients.sql("ANALYZE")
    return {
        "node": found["run"]["message"]["id"],
        "long": long.root,
        "root": scene.root,
        "run": scene.run_id,
        "page": size.page,
        "workers": " ".join(f'"{dataset.worker(long.number, r, 1)}"' for r in range(1, size.items + 1)),
    }


def _is_found(value: Any) -> bool:
    """No object on the way to a page's nodes is missing, and there are nodes."""
    if not isinstance(value, dict):
        return bool(value)
    if "nodes" in value:
        return bool(value["nodes"])
    return all(_is_found(inner) for inner in value.values() if isinstance(inner, dict | list | None))


def prepare(row: Row, values: dict[str, Any], send: Callable[[Request], Any]) -> Call:
    request = {"query": f"{{ {Template(row.query).substitute(values)} }}"}
    return lambda: require(_is_found(send(request)), f"{row.name} found nothing.")


def prepare_feed(name: str, clients: Clients, values: dict[str, Any], size: Size) -> Call:
    last = clients.sql(
        "SELECT last_event_sequence FROM agent_org_conversations WHERE conversation_id = $1", values["root"]
    )
    after = last - size.history
    arguments = f'conversationId: "{values["root"]}", afterSequence: {after}'
    request = {
        "query": f"subscription {{ {SUBSCRIPTION}({arguments}) {{ sequence kind details run {{ status }} }} }}"
    }
    # Whatever an earlier subscription had sent ahead is read here, and not on the clock.
    clients.over_socket({"query": "{ __typename }"})

    def call() -> None:
        operation = clients.subscribe(request)
        for sequence in range(after + 1, (after + 1 if "first" in name else last) + 1):
            require(clients.receive(operation)[SUBSCRIPTION]["sequence"] == sequence, "An Event was missed.")
        clients.send(type="complete", id=operation)

    return call
