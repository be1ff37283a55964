"""`runroster timeline`. Runs are printed a page at a time, so memory does not grow with their number."""

from collections.abc import AsyncIterator
from datetime import datetime

import click

from ..db.enums import PauseCause, RunStatus, Stall, WakeState
from ..db.errors import not_found
from . import client, json_output, targets
from .client import BACKWARD, Client, Data, paged_query
from .terminal import age, counted, duration, excerpt, moment, plain

_HEAD = "query($id: String!) { conversation(conversationId: $id) { conversationId title tenant runCount } }"
_RUN = """
fragment run on Run {
  runId number status pausedBy goal summary endReason createdAt completedAt
  continuedFrom { runId number }
  members { memberId role status session { sessionId agentId } }
}"""
# Runs are listed newest first, so the oldest are on the last page.
_PAGE = (
    paged_query("conversation", f"runs(last: $size, before: $cursor) {{ {BACKWARD} nodes {{ ...run }} }}")
    + _RUN
)
_LIVE = f"""
query($id: String!) {{
  run(runId: $id) {{
    ...run
    updatedAt
    view {{ stalls }}
    members {{ wakeState }}
    events(last: 1, kind: [RUN_STATUS_CHANGED]) {{ nodes {{ actor createdAt }} }}
  }}
}} {_RUN}"""

_COLOURS = {"COMPLETED": "green", "FAILED": "red", "RUNNING": "cyan", "STARTING": "cyan", "PAUSED": "yellow"}
_NOTES = {"goal": "Goal", "summary": "Summary", "endReason": "Reason"}
PAUSES = {
    PauseCause.USER: "by {}",
    PauseCause.COORDINATOR: "by {}",
    PauseCause.RECOVERY: "when {} recovered the Conversation",
    PauseCause.BUDGET: "when a claim by {} found its wake budget spent",
}
STALLS = {
    Stall.WAKES_EXHAUSTED: "a member has failed all its wakes. Message or respawn it",
    Stall.UNCLAIMED_MAIL: "a member has mail, and no worker claims its wake",
    Stall.UNSTARTED_TURN: "a Turn is queued, and nobody starts it",
    Stall.BLOCKED_BY_EARLIER_RUN: "the coordinator has mail, but is still in a Turn of another Run",
    Stall.UNLEASED_TURN: "a Turn has run for long with no lease, so its holder may be dead",
    Stall.IDLE: "nobody is working, and nobody has ended the Run",
    Stall.AWAITING_RESUME: "it paused by itself, and nobody has resumed it",
}


def show(identifier: str, kind: str | None, as_json: bool) -> None:
    async def work(api: Client) -> None:
        found = await targets.find_all(
            api, identifier, [kind] if kind else ["conversation", "run", "session"]
        )
        if "conversation" in found and len(found) > 1:
            # A script that names a Conversation must not fail on the day that some Run takes the same id.
            click.echo(plain(f"{targets.ambiguity(identifier, found)} This is the Conversation."), err=True)
        conversation_id, run_id = found.get("conversation") or targets.only(identifier, found)
        head = (await api.execute(_HEAD, id=conversation_id))["conversation"]
        if head is None:
            raise not_found("Conversation", conversation_id, "the id")
        runs = _runs(api, conversation_id)
        if as_json:
            await json_output.print_document(head | {"selectedRunId": run_id, "runs": runs})
            return
        click.echo(_title(head))
        async for run in runs:
            mark = click.style(f"  ◀ {plain(identifier)}", bold=True) if run["runId"] == run_id else ""
            click.echo("\n".join(["│", _heading(run) + mark, *_details(run)]))

    client.run(work)


async def _runs(api: Client, conversation_id: str) -> AsyncIterator[Data]:
    async for page in api.pages(_PAGE, "conversation.runs", id=conversation_id):
        for run in reversed(page["nodes"]):
            more = {} if run["completedAt"] else await _as_live(api, run["runId"])
            yield run | {"pausedAt": None, "pausedByActor": None, "stalls": []} | more


async def _as_live(api: Client, run_id: str) -> Data:
    """The Run again, with what only a live one has. It is read apart, since at most one of thousands is live."""
    run = (await api.execute(_LIVE, id=run_id))["run"]
    if run is None:
        return {}
    changed_at, changes = run.pop("updatedAt"), run.pop("events")["nodes"]
    if run["status"] == RunStatus.PAUSED:
        # An imported pause has no Event, and one of another time is of a change since the Run was read.
        actors = (event["actor"] for event in changes if event["createdAt"] == changed_at)
        run |= {"pausedAt": changed_at, "pausedByActor": next(actors, None)}
    return run.pop("view") | run


def _title(head: Data) -> str:
    tenant = f", tenant {plain(head['tenant'])}" if head["tenant"] else ""
    name = click.style(f"Conversation {plain(head['conversationId'])}", bold=True)
    facts = f"({counted(head['runCount'], 'Run')}{tenant})"
    return "  ".join(filter(None, [name, excerpt(head["title"] or ""), facts]))


def _heading(run: Data) -> str:
    colour, began = _COLOURS.get(run["status"]), run["createdAt"]
    status = run["status"] + (f" by {run['pausedBy'].lower()}" if run["pausedBy"] else "")
    if run["completedAt"]:
        span = datetime.fromisoformat(run["completedAt"]) - datetime.fromisoformat(began)
        mark, lasted = "●", f"took {duration(span)}"
    else:
        mark, lasted = "○", f"live for {age(began)}"
    name = click.style(f"{mark} Run {run['number']}", fg=colour, bold=True)
    return f"{name}  {plain(run['runId'])}  {click.style(status, fg=colour)}  {moment(began)}, {lasted}"


def _details(run: Data) -> list[str]:
    rows = [(label, excerpt(run[field])) for field, label in _NOTES.items() if run[field]]
    if earlier := run["continuedFrom"]:
        rows.insert(0, ("Continues", f"Run {earlier['number']} ({plain(earlier['runId'])})"))
    workers = [member for member in run["members"] if member["role"] == "WORKER"]
    width = max((len(worker["memberId"]) for worker in workers), default=0)
    for worker in workers:
        session_id, agent_id = worker["session"]["sessionId"], worker["session"]["agentId"]
        agent = "" if agent_id in (None, worker["memberId"]) else f"  agent {agent_id}"
        rows.append(
            ("Worker", plain(f"{worker['memberId']:{width}}  {worker['status']:7}  {session_id}{agent}"))
        )
    if not run["completedAt"]:
        rows += _hindrances(run)
    return [f"│   {label:9}  {text}" for label, text in rows]


def _hindrances(run: Data) -> list[tuple[str, str]]:
    rows = []
    if paused_at := run["pausedAt"]:
        actor = run["pausedByActor"]
        cause = f", {PAUSES[run['pausedBy']].format(plain(actor))}" if actor and run["pausedBy"] else ""
        rows.append(("Paused", f"{moment(paused_at)} ({age(paused_at)} ago){cause}"))
    with_mail = [member for member in run["members"] if member.get("wakeState") not in (None, WakeState.NONE)]
    if with_mail:
        rows.append(
            ("Has mail", plain(", ".join(f"{each['memberId']} ({each['wakeState']})" for each in with_mail)))
        )
    return rows + [
        ("Stalled", f"{click.style(stall, fg='red')}: {STALLS[stall]}.") for stall in run["stalls"]
    ]
