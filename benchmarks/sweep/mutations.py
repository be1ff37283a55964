"""Every mutation. Each timed call gets a Conversation of its own, so that none is a cheap replay."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from . import scenes
from .clients import Clients, Request
from .scenes import Scene
from .timing import Call, Size, require

PURGE_SECONDS = 60


class Row(NamedTuple):
    name: str
    large: str
    steps: str
    input: Callable[[Scene], dict[str, Any]]

    @property
    def field(self) -> str:
        return self.name.split()[0]


def _described(s: Scene) -> dict[str, Any]:
    return s.in_conversation | {"labels": s.labels, "metadata": s.metadata}


def _message(s: Scene) -> dict[str, Any]:
    return s.in_run | {"messageId": "new", "toMemberId": "m0", "text": s.text, "metadata": s.metadata}


_TEXT, _METADATA = "200,000 characters", "256 KiB metadata"
_BOARD = "board of 1,000"
_ENDING = f"255 queued Turns, 255 approvals, {_TEXT}"
_RUN_ROWS = "20,000 messages and Turns, 255 workers"
_LEGACY = "1,000 children, 1,000 Turns"

# fmt: off
ROWS = [
    Row("createConversation", f"256 labels, {_METADATA}", "", _described),
    Row("updateConversation", f"256 labels, {_METADATA}", "conversation", _described),
    Row("updateConversation (tenant)", "10,000 Runs", "timeline", lambda s: s.in_conversation | {"tenant": "late"}),
    Row("createRun", f"255 workers, {_TEXT}, {_METADATA}", "conversation",
        lambda s: s.in_conversation | s.in_run | {"workers": s.workers, "goal": s.text, "metadata": s.metadata}),
    Row("mapWorkerSessions", "255 workers", "run", lambda s: s.in_run | {"workers": s.workers}),
    Row("mapWorkerSessions (respawn)", "255 workers in wakes", "team mail woken", lambda s: s.in_run | {"workers": [
        w | {"sessionId": f"{w['sessionId']}-again", "replacesSessionId": w["sessionId"]} for w in s.workers]}),
    Row("mapSubagentSession", f"255 workers, {_METADATA}", "team",
        lambda s: s.in_run | {"sessionId": f"{s.root}-sub", "parentSessionId": s.root, "metadata": s.metadata}),
    Row("startRun", "255 workers with mail", "starting mail", lambda s: s.in_run),
    Row("pauseRun", "255 queued Turns", "team mail queued", lambda s: s.in_run),
    Row("resumeRun", f"255 reminders, {_BOARD}", "team board read paused", lambda s: s.in_run),
    Row("completeRun", f"{_RUN_ROWS}, {_TEXT}", "team history", lambda s: s.in_run | {"summary": s.text}),
    Row("updateRun", f"a patch of {_METADATA}", "team", lambda s: s.in_run | {"metadataPatch": s.metadata}),
    *(Row(name, _ENDING, "team mail queued approvals", lambda s: s.in_run | {"reason": s.text})
      for name in ("failRun", "cancelRun", "abandonRun")),
    Row("recoverConversation (wakes)", f"255 running, {_BOARD}", "team board woken", lambda s: s.in_conversation),
    Row("recoverConversation (Turns)", f"255 running, {_BOARD}", "team board read working",
        lambda s: s.in_conversation),
    Row("queueTurn", "255 running Turns", "team working", lambda s: s.in_run | s.turn | {"turnId": "next"}),
    Row("startTurn", "255 queued Turns", "team queued", lambda s: s.in_run | s.turn | {"leaseSeconds": 600}),
    Row("heartbeatTurn", "255 running wakes", "team mail woken", lambda s: s.turn),
    Row("finishTurn", f"fails, {_BOARD}, {_TEXT}", "team board read working",
        lambda s: s.turn | {"outcome": "FAILED", "error": s.text}),
    Row("finishTurn (hands a wake back)", f"255 running wakes, a patch of {_METADATA}", "team mail woken",
        lambda s: s.turn | {"outcome": "CANCELLED", "retryAfterSeconds": 60, "metadataPatch": s.metadata}),
    Row("sendGroupMessage", f"{_TEXT}, {_METADATA}", "team", _message),
    Row("sendMessage", f"{_TEXT}, {_METADATA}", "team", lambda s: _message(s) | {"fromMemberId": "m1"}),
    Row("sendMessage (as a Turn)", f"255 running Turns, {_TEXT}, {_METADATA}", "team working",
        lambda s: _message(s) | {"fromMemberId": "m0", "toMemberId": "m1", "asTurn": s.turn}),
    Row("acknowledgeMessages", "256 messages", "team unread",
        lambda s: s.in_run | {"messageIds": [f"old-{n}" for n in range(s.size.items)]}),
    Row("claimWakes", "100 wakes", "team mail", lambda s: s.in_run | {"claimId": s.root, "limit": s.size.page}),
    Row("claimWakes (by agent, willing to wait)", "100 wakes of 255 agents", "team mail", lambda s: {
        "claimId": s.root, "limit": s.size.page, "agentIds": [w["agentId"] for w in s.workers], "waitSeconds": 5}),
    Row("createTasks", f"256 chained tasks that fill a {_BOARD}", "team board_with_room",
        lambda s: s.in_run | {"tasks": s.task_inputs(s.size.board - s.size.items, s.size.items)}),
    Row("updateTask", f"completes the blocker of 745 tasks, {_TEXT}", "team board",
        lambda s: s.in_run | {"taskId": "t0", "status": "COMPLETED", "output": s.text}),
    Row("updateTask (as a Turn)", f"{_BOARD}, a patch of {_METADATA}", "team board working",
        lambda s: s.in_run | {"taskId": "t0", "status": "IN_PROGRESS", "metadataPatch": s.metadata, "asTurn": s.turn}),
    Row("requestApproval", f"255 pending, {_TEXT}", "team mail approvals", Scene.plan_input),
    Row("decideApproval", f"completes the blocker of 745 tasks, {_TEXT}", "team board asked",
        lambda s: s.plan | {"decision": "APPROVE", "feedback": s.text}),
    Row("cancelApproval", f"255 pending, {_TEXT}", "team mail approvals asked", lambda s: s.plan),
    Row("createToken", "", "", lambda s: {"role": "USER", "tenant": scenes.TENANT}),
    Row("createToken (for a Turn)", "255 running Turns", "team working", lambda s: {"role": "WORKER", "turn": s.turn}),
    Row("revokeToken", "it has made 255 others", "token", lambda s: {"tokenId": s.token_id}),
    Row("assignLegacySession", _LEGACY, "run legacy", lambda s: s.in_run | {"sessionId": s.legacy_id}),
    Row("dismissAnomaly", "names 1,001 Sessions", "run legacy", lambda s: {"anomalyId": f"{s.root}-1"}),
    Row("deleteSession", _LEGACY, "run legacy", lambda s: {"sessionId": s.legacy_id}),
    Row("deleteRun", _RUN_ROWS, "team history cancelled", lambda s: s.in_run),
    Row("deleteRun (until purged)", _RUN_ROWS, "team history cancelled", lambda s: s.in_run),
    Row("deleteConversation", f"10,000 Events, {_RUN_ROWS}", "team history events",
        lambda s: s.in_conversation | {"cancelLiveRun": True}),
    Row("deleteConversation (until purged)", "2,000 Runs, 8,000 workers, 10,000 Events", "short_timeline events",
        lambda s: s.in_conversation | {"cancelLiveRun": True}),
]
# fmt: on


def prepare(row: Row, clients: Clients, size: Size, send: Callable[[Request], Any]) -> Call:
    scene = Scene(clients, size).play(row.steps)
    request = scenes.mutation(row.field, row.input(scene))

    def call() -> None:
        payload = send(request)[row.field]
        require(payload.get("changed") or payload.get("secret"), f"{row.name} changed nothing.")
        if "until purged" in row.name:
            wait_for_purges(clients)

    return call


def wait_for_purges(clients: Clients) -> None:
    deadline = time.monotonic() + PURGE_SECONDS
    while clients.sql("SELECT EXISTS (SELECT FROM agent_org_deletions)"):
        require(time.monotonic() < deadline, "A purge did not end.")
        time.sleep(0.01)
