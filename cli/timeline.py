"""`runroster timeline`. Runs are printed a page at a time, so memory does not grow with their number."""

import json
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import click

from ..db import errors
from ..resolvers import limits
from . import client
from .client import Client, Data
from .terminal import moment, plain

_HEAD = "query($id: String!) { conversation(conversationId: $id) { conversationId title runCount } }"
# Runs are listed newest first, so the oldest are on the last page.
_PAGE = """
query($id: String!, $size: Int!, $before: String) {
  conversation(conversationId: $id) {
    runs(last: $size, before: $before) {
      pageInfo { hasPreviousPage startCursor }
      nodes {
        runId number status pausedBy goal summary endReason createdAt completedAt
        continuedFrom { runId number }
        members { memberId role status session { sessionId } }
      }
    }
  }
}"""
_COLOURS = {"COMPLETED": "green", "FAILED": "red", "RUNNING": "cyan", "STARTING": "cyan", "PAUSED": "yellow"}
_NOTES = {"goal": "Goal", "summary": "Summary", "endReason": "Reason"}
_EXCERPT_CHARACTERS = 100


def show(conversation_id: str, as_json: bool) -> None:
    async def work(api: Client) -> None:
        head = await _conversation(api, _HEAD, conversation_id)
        await (_print_json if as_json else _draw)(head, _pages(api, conversation_id))

    client.run(work)


async def _conversation(api: Client, document: str, conversation_id: str, **variables: object) -> Data:
    conversation = (await api.execute(document, id=conversation_id, **variables))["conversation"]
    if conversation is None:
        raise errors.not_found("Conversation", conversation_id, "the id")
    return conversation


async def _pages(api: Client, conversation_id: str) -> AsyncIterator[list[Data]]:
    size, before, more = limits.MAX_PAGE_SIZE, None, True
    while more:
        try:
            page = (await _conversation(api, _PAGE, conversation_id, size=size, before=before))["runs"]
        except errors.Refusal as refusal:
            # A full page of Runs with very long texts is more than one answer may hold.
            if refusal.code != errors.Code.LIMIT_EXCEEDED or size == 1:
                raise
            size //= 2
            continue
        if page["nodes"]:
            yield page["nodes"][::-1]
        before, more = page["pageInfo"]["startCursor"], page["pageInfo"]["hasPreviousPage"]


async def _print_json(head: Data, pages: AsyncIterator[list[Data]]) -> None:
    click.echo(json.dumps(head).removesuffix("}") + ', "runs": [', nl=False)
    separator = "\n"
    async for runs in pages:
        click.echo(separator + ",\n".join(map(json.dumps, runs)), nl=False)
        separator = ",\n"
    click.echo("\n]}")


async def _draw(head: Data, pages: AsyncIterator[list[Data]]) -> None:
    count = f"({head['runCount']:,} Run{'' if head['runCount'] == 1 else 's'})"
    name = click.style(f"Conversation {plain(head['conversationId'])}", bold=True)
    click.echo("  ".join(filter(None, [name, _excerpt(head["title"] or ""), count])))
    async for runs in pages:
        click.echo("\n".join(line for run in runs for line in ("│", _heading(run), *_details(run))))


def _heading(run: Data) -> str:
    colour = _COLOURS.get(run["status"])
    status = run["status"] + (f" by {run['pausedBy'].lower()}" if run["pausedBy"] else "")
    began = datetime.fromisoformat(run["createdAt"])
    if run["completedAt"]:
        mark, lasted = "●", f"took {duration(datetime.fromisoformat(run['completedAt']) - began)}"
    else:
        mark, lasted = "○", f"live for {duration(datetime.now(UTC) - began)}"
    name = click.style(f"{mark} Run {run['number']}", fg=colour, bold=True)
    return f"{name}  {plain(run['runId'])}  {click.style(status, fg=colour)}  {moment(began)}, {lasted}"


def _details(run: Data) -> list[str]:
    rows = [(label, _excerpt(run[field])) for field, label in _NOTES.items() if run[field]]
    if earlier := run["continuedFrom"]:
        rows.insert(0, ("Continues", f"Run {earlier['number']} ({plain(earlier['runId'])})"))
    workers = [member for member in run["members"] if member["role"] == "WORKER"]
    width = max((len(worker["memberId"]) for worker in workers), default=0)
    for worker in workers:
        line = f"{worker['memberId']:{width}}  {worker['status']:7}  {worker['session']['sessionId']}"
        rows.append(("Worker", plain(line)))
    return [f"│   {label:9}  {text}" for label, text in rows]


def _excerpt(text: str) -> str:
    return plain(text[:_EXCERPT_CHARACTERS]) + ("…" if len(text) > _EXCERPT_CHARACTERS else "")


def duration(span: timedelta) -> str:
    # The database's clock may be ahead of this machine's.
    span = max(span, timedelta())
    minutes, seconds = divmod(span.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if span.days:
        return f"{span.days}d {hours}h"
    if hours:
        return f"{hours}h {minutes}m"
    if minutes:
        return f"{minutes}m {seconds}s"
    return f"{seconds}s" if seconds else f"{span.microseconds // 1000}ms"
