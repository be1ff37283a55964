"""Every document that the client sends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .records import Approval, Conversation, Event, Json, Run, Task, Token, TurnState, Wake
from .shapes import read, selection


@dataclass(frozen=True, slots=True)
class _Payload[Result]:
    selection: str
    read: Callable[[Json], Result]


def _one[Result](field: str, record: type[Result]) -> _Payload[Result]:
    return _Payload(f"{field} {{ {selection(record)} }}", lambda payload: read(record, payload[field]))


def _many[Result](field: str, record: type[Result]) -> _Payload[list[Result]]:
    return _Payload(
        _one(field, record).selection, lambda payload: [read(record, it) for it in payload[field]]
    )


def _id(field: str) -> _Payload[str]:
    return _Payload(f"{field} {{ {field}Id }}", lambda payload: payload[field][f"{field}Id"])


_NOTHING = _Payload("changed", lambda _: None)
_CONVERSATION, _RUN = _one("conversation", Conversation), _one("run", Run)
_TURN, _APPROVAL = _one("turn", TurnState), _one("approval", Approval)


class Mutation[Result]:
    """`key` is the input field by which the server knows a repeat. The client makes one if it is left out."""

    def __init__(
        self, name: str, payload: _Payload[Result], key: str | None = None, input_type: str | None = None
    ) -> None:
        self.name, self.key = name, key
        self.input_type = input_type or f"{name[0].upper()}{name[1:]}Input"
        field = f"{name}(input: $input) {{ {payload.selection} }}"
        self.document = f"mutation {name}($input: {self.input_type}!) {{ {field} }}"
        self._payload = payload

    def read(self, data: dict[str, Any]) -> Result:
        return self._payload.read(data[self.name])


CREATE_CONVERSATION = Mutation("createConversation", _CONVERSATION, "conversationId")
UPDATE_CONVERSATION = Mutation("updateConversation", _CONVERSATION, "requestId")
RECOVER_CONVERSATION = Mutation("recoverConversation", _CONVERSATION, "requestId", "ConversationInput")
DELETE_CONVERSATION = Mutation("deleteConversation", _NOTHING)
CREATE_RUN = Mutation("createRun", _RUN)
START_RUN = Mutation("startRun", _RUN, "requestId", "RunInput")
PAUSE_RUN = Mutation("pauseRun", _RUN, "requestId", "RunInput")
UPDATE_RUN = Mutation("updateRun", _RUN, "requestId")
COMPLETE_RUN = Mutation("completeRun", _RUN)
FAIL_RUN = Mutation("failRun", _RUN, input_type="EndRunInput")
CANCEL_RUN = Mutation("cancelRun", _RUN, input_type="EndRunInput")
ABANDON_RUN = Mutation("abandonRun", _RUN, input_type="EndRunInput")
DELETE_RUN = Mutation("deleteRun", _NOTHING, input_type="RunInput")
MAP_WORKER_SESSIONS = Mutation("mapWorkerSessions", _NOTHING)
MAP_SUBAGENT_SESSION = Mutation("mapSubagentSession", _id("session"), "sessionId")
SEND_GROUP_MESSAGE = Mutation("sendGroupMessage", _id("message"), "messageId")
SEND_MESSAGE = Mutation("sendMessage", _id("message"), "messageId")
ACKNOWLEDGE_MESSAGES = Mutation("acknowledgeMessages", _NOTHING)
CLAIM_WAKES = Mutation("claimWakes", _many("wakes", Wake), "claimId")
QUEUE_TURN = Mutation("queueTurn", _TURN, "turnId")
START_TURN = Mutation("startTurn", _TURN, "turnId")
HEARTBEAT_TURN = Mutation("heartbeatTurn", _TURN, input_type="TurnInput")
FINISH_TURN = Mutation("finishTurn", _NOTHING)
CREATE_TASKS = Mutation("createTasks", _many("tasks", Task))
UPDATE_TASK = Mutation("updateTask", _many("tasks", Task), "requestId")
REQUEST_APPROVAL = Mutation("requestApproval", _APPROVAL, "approvalId")
DECIDE_APPROVAL = Mutation("decideApproval", _APPROVAL)
CANCEL_APPROVAL = Mutation("cancelApproval", _APPROVAL)
CREATE_TOKEN = Mutation("createToken", _Payload(selection(Token), lambda payload: read(Token, payload)))
REVOKE_TOKEN = Mutation("revokeToken", _NOTHING)

# The one mutation with an argument beside its input.
RESUME_RUN = Mutation("resumeRun", _RUN, "requestId", "RunInput")
RESUME_RUN.document = f"""mutation resumeRun($input: RunInput!, $ifPausedBy: PauseCause) {{
  resumeRun(input: $input, ifPausedBy: $ifPausedBy) {{ {_RUN.selection} }}
}}"""


def _page(field: str, record: type, arguments: str) -> str:
    nodes = f"nodes {{ {selection(record)} }} pageInfo {{ hasNextPage endCursor }}"
    return f"page: {field}(first: $first, after: $after, {arguments}) {{ {nodes} }}"


CONVERSATION = f"""query conversation($id: String!) {{
  conversation(conversationId: $id) {{ {selection(Conversation)} }}
}}"""
RUN = f"query run($id: String!) {{ run(runId: $id) {{ {selection(Run)} }} }}"
OWNER = f"""query owner($id: String!, $selectedRunId: String) {{
  session(sessionId: $id) {{ ownerRun(selectedRunId: $selectedRunId) {{ {selection(Run)} }} }}
}}"""
RUNS = f"""query runs(
  $first: Int, $after: String, $status: [RunStatus!], $tenant: String, $orderBy: RunOrder! = CREATED,
  $since: DateTime, $until: DateTime
) {{
  {_page("runs", Run, "status: $status, tenant: $tenant, orderBy: $orderBy, since: $since, until: $until")}
}}"""
RUNS_OF_CONVERSATION = f"""query runs($id: String!, $first: Int, $after: String, $status: [RunStatus!]) {{
  parent: conversation(conversationId: $id) {{ {_page("runs", Run, "status: $status")} }}
}}"""
TASKS = f"""query tasks($id: String!, $first: Int, $after: String, $ownerMemberId: String) {{
  parent: run(runId: $id) {{ {_page("tasks", Task, "ownerMemberId: $ownerMemberId")} }}
}}"""
APPROVALS = f"""query approvals($id: String!, $first: Int, $after: String, $status: ApprovalStatus) {{
  parent: run(runId: $id) {{ {_page("approvals", Approval, "status: $status")} }}
}}"""
EVENTS = f"""subscription events($id: String!, $after: Int) {{
  conversationEvents(conversationId: $id, afterSequence: $after) {{ {selection(Event)} }}
}}"""
ACTIVE_TURNS = """query activeTurns($ids: [String!]!) {
  sessions(sessionIds: $ids) { activeTurn { turnId stopReason } }
}"""
