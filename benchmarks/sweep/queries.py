"""Every field that a query can read, and every filter."""

from collections.abc import Callable, Mapping
from string import Template
from typing import Any, NamedTuple

from graphql import get_named_type, is_leaf_type

from runroster.schema.root import schema

from .. import dataset
from .clients import Clients, Request
from .scenes import TENANT, Scene
from .timing import Call, Size, require


class Row(NamedTuple):
    name: str
    large: str
    query: str

    def document(self, values: Mapping[str, Any]) -> str:
        return f"{{ {Template(self.query).substitute(values)} }}"


def _whole(type_name: str) -> str:
    """Every scalar of a type, and the id of each object that it links to."""
    selections = []
    for name, field in schema._schema.type_map[type_name].fields.items():
        target = get_named_type(field.type)
        if is_leaf_type(target):
            selections.append(name)
        elif "id" in target.fields and not field.args:
            selections.append(f"{name} {{ id }}")
    return " ".join(selections)


def _page(connection: str, type_name: str) -> str:
    return f"{connection} {{ nodes {{ {_whole(type_name)} }} }}"


def _of_run(selection: str) -> str:
    return f'run(runId: "$run") {{ {selection} }}'


_MEMBERS = "members { memberId status unreadMessages session { sessionId } }"
_OWNER = "sessionId ownership { source run { runId number } }"
_PERIOD = 'since: "2000-01-01T00:00:00Z", until: "2999-01-01T00:00:00Z"'
_OF_TENANT = f'first: $page, tenant: "{TENANT}"'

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
    Row("anomalies by kind, every field", "100 of 1,000",
        _page("anomalies(first: $page, kind: ORPHAN_WORKER, resolved: false)", "Anomaly")),
    Row("viewer", "", f"viewer {{ {_whole('Viewer')} }}"),
    Row("conversations by activity, every field", "100",
        _page("conversations(first: $page, orderBy: ACTIVITY)", "Conversation")),
    Row("conversations by tenant, label and period", "100",
        f'conversations({_OF_TENANT}, label: "sweep", {_PERIOD}) {{ nodes {{ conversationId }} }}'),
    Row("runs by end, every field", "100 of 10,000",
        _page(f"runs(first: $page, orderBy: ENDED, status: [FAILED], {_PERIOD})", "Run")),
    Row("runs by tenant and activity, with stalls", "100",
        f"runs({_OF_TENANT}, orderBy: ACTIVITY) {{ nodes {{ runId lastActivityAt view {{ stalls }} }} }}"),
    Row("pendingApprovals, every field", "100 of 255",
        _page(f"pendingApprovals({_OF_TENANT}, policy: COORDINATOR)", "Approval")),
    Row("conversation.run by number", "of 10,000",
        'conversation(conversationId: "$long") { run(number: 7) { runId } }'),
    Row("conversation.run by message", "",
        'conversation(conversationId: "$root") { run(originatingMessageId: "$run") { runId } }'),
    Row("conversation.runs by status", "100 of 10,000",
        'conversation(conversationId: "$long") { runs(first: $page, status: [FAILED]) { nodes { runId } } }'),
    Row("run.members, every field", "256", _of_run(f"members {{ {_whole('Member')} }}")),
    Row("run.view, every field", "1,000 tasks, 255 running Turns", _of_run(f"view {{ {_whole('RunView')} }}")),
    Row("run.sessions, every field", "100 of 256", _of_run(_page("sessions(first: $page)", "Session"))),
    Row("run.events by kind, every field", "100 of 10,000",
        _of_run(_page("events(last: $page, kind: [MESSAGE_SENT, TASK_CHANGED])", "Event"))),
    Row("run.tasks by owner, every field", "4 of 1,000",
        _of_run(_page('tasks(first: $page, ownerMemberId: "m1")', "Task"))),
    Row("run.messages by sender, every field", "1 of 10,000",
        _of_run(_page('messages(first: $page, fromMemberId: "m1")', "Message"))),
    Row("run.messages unread, by recipient", "2 of 10,000",
        _of_run('messages(first: $page, toMemberId: "m0", unreadOnly: true) { nodes { messageId } }')),
    Row("run.approvals by status", "100 of 255",
        _of_run("approvals(first: $page, status: PENDING) { nodes { approvalId } }")),
    Row("run.task, message and approval", "of 1,000, 10,000 and 255",
        _of_run('task(taskId: "t1") { id } message(messageId: "long") { id } approval(approvalId: "a1") { id }')),
    Row("session.turns, every field", "100 of 10,000",
        f'session(sessionId: "$worker") {{ {_page("turns(last: $page)", "Turn")} }}'),
    Row("session with a selected Run", "the root of 10,000 Runs",
        'session(sessionId: "$long") { ownerRun(selectedRunId: "$old") { runId } '
        'ownership(selectedRunId: "$old") { source } }'),
]
# fmt: on


def fill(clients: Clients, size: Size) -> dict[str, Any]:
    """Makes the data that the queries read, and returns the values for their placeholders."""
    for _ in range(size.page):
        Scene(clients, size).play("team mail")
    long = Scene(clients, size).play("timeline")
    scene = Scene(clients, size).play("team board history working approvals events anomalies")
    scene.do("sendGroupMessage", **scene.in_run, messageId="long", text=scene.text, metadata=scene.metadata)
    scene.do("sendMessage", **scene.in_run, messageId="short", fromMemberId="m1", toMemberId="m0", text="Hi")
    found = clients.over_http(
        {"query": f'{{ run(runId: "{scene.run_id}") {{ message(messageId: "long") {{ id }} }} }}'}
    )
    clients.sql("ANALYZE")
    return {
        "node": found["run"]["message"]["id"],
        "long": long.root,
        "root": scene.root,
        "run": scene.run_id,
        "old": dataset.run(long.number, 1),
        "worker": scene.turn["sessionId"],
        "page": size.page,
        "workers": " ".join(f'"{dataset.worker(long.number, r, 1)}"' for r in range(1, size.items + 1)),
    }


def _is_found(value: Any) -> bool:
    """No object on the way to a page's nodes is missing, and there are nodes."""
    if not isinstance(value, dict):
        return bool(value)
    if value.keys() & {"id", "role"}:
        return True  # It was asked for every field, and some are rightly null or empty.
    if "nodes" in value:
        return bool(value["nodes"])
    return all(_is_found(inner) for inner in value.values() if isinstance(inner, dict | list | None))


def prepare(row: Row, values: dict[str, Any], send: Callable[[Request], Any]) -> Call:
    request = {"query": row.document(values)}
    return lambda: require(_is_found(send(request)), f"{row.name} found nothing.")
