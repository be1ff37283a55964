"""`runroster events`."""

import asyncio
import errno
import fcntl
import os
import re
import stat
import sys
from collections.abc import Coroutine
from contextlib import aclosing
from datetime import datetime
from typing import Any

import click

from ..db.enums import EventKind
from ..db.errors import Code, Refusal, not_found
from . import client, durations, json_output, targets
from .client import BACKWARD, FORWARD, Client, Data, paged_query
from .targets import Target
from .terminal import moment, plain

_EVENT = "sequence kind createdAt actor asTurn { sessionId turnId } details"
_LAST = "query($id: String!) { conversation(conversationId: $id) { lastEventSequence } }"
_FEED = f"""
subscription($id: String!, $after: Int!) {{
  event: conversationEvents(conversationId: $id, afterSequence: $after) {{ {_EVENT} }}
}}"""
_KIND_WIDTH = max(map(len, EventKind))
_NEEDS_NO_QUOTES = re.compile(r"[^\s\"=\\]+")


def show(identifier: str, kind: str | None, follow: bool, since: str | None, as_json: bool) -> None:
    start = None if since is None else durations.moment(since, "--since")

    async def work(api: Client) -> None:
        found = await targets.find_all(api, identifier, [kind] if kind else ["conversation", "run"])
        log = _Log(api, targets.only(identifier, found), start, as_json)
        await (_while_output_is_read(log.follow()) if follow else log.print_stored())

    client.run(work)


class _Log:
    def __init__(self, api: Client, target: Target, start: datetime | None, as_json: bool) -> None:
        self._api, self._target, self._start = api, target, start
        self._format = json_output.line if as_json else _line
        self._parent = "run" if target.run_id else "conversation"
        self._id = target.run_id or target.conversation_id

    async def print_stored(self) -> int:
        """Returns the last one's sequence, or 0."""
        document = paged_query(
            self._parent, f"events(first: $size, after: $cursor) {{ {FORWARD} nodes {{ {_EVENT} }} }}"
        )
        cursor, last = await self._cursor_before_start(), 0
        async for page in self._api.pages(document, f"{self._parent}.events", cursor, id=self._id):
            self._print(page["nodes"])
            last = page["nodes"][-1]["sequence"] if page["nodes"] else last
        return last

    async def follow(self) -> None:
        conversation_id, run_id = self._target
        # This is read first. A Run's last Event may be long ago, and the feed need not go through all that came after.
        conversation = (await self._api.execute(_LAST, id=conversation_id))["conversation"]
        if conversation is None:
            raise not_found("Conversation", conversation_id, "the id")
        after = max(conversation["lastEventSequence"], await self.print_stored())
        try:
            async with aclosing(self._api.subscribe(_FEED, id=conversation_id, after=after)) as feed:
                async for answer in feed:
                    event = answer["event"]
                    if run_id in (None, event["details"].get("runId")):
                        self._print([event])
                        if run_id and event["kind"] == EventKind.RUN_DELETED:
                            break
        except Refusal as refusal:
            if refusal.code != Code.HISTORY_CHANGED:
                raise
            message = "The database has gone back in time, as after a restore. Events above may no longer be stored."
            raise Refusal(refusal.code, message) from refusal
        click.echo(f"The {self._parent.title()} has been deleted.", err=True)

    async def _cursor_before_start(self) -> str | None:
        """It is sought from the end, so the cost is that of the Events to print and not of all before them."""
        if self._start is None:
            return None
        edges = "edges { cursor node { createdAt } }"
        document = paged_query(self._parent, f"events(last: $size, before: $cursor) {{ {BACKWARD} {edges} }}")
        async for page in self._api.pages(document, f"{self._parent}.events", id=self._id):
            for edge in reversed(page["edges"]):
                if self._is_too_early(edge["node"]):
                    return edge["cursor"]
        return None

    def _is_too_early(self, event: Data) -> bool:
        return self._start is not None and datetime.fromisoformat(event["createdAt"]) < self._start

    def _print(self, events: list[Data]) -> None:
        if lines := [self._format(event) for event in events if not self._is_too_early(event)]:
            click.echo("\n".join(lines))


def _line(event: Data) -> str:
    turn = event["asTurn"]
    facts = {"by": event["actor"]} | ({"asTurn": f"{turn['sessionId']}/{turn['turnId']}"} if turn else {})
    pairs = " ".join(f"{name}={_word(value)}" for name, value in (facts | event["details"]).items())
    return plain(
        f"{event['sequence']:5}  {moment(event['createdAt'])}  {event['kind']:{_KIND_WIDTH}}  {pairs}"
    )


def _word(value: Any) -> str:
    """An id may hold spaces, and must not read as two facts."""
    return value if isinstance(value, str) and _NEEDS_NO_QUOTES.fullmatch(value) else json_output.line(value)


async def _while_output_is_read(work: Coroutine[Any, Any, None]) -> None:
    """Without this, `events --follow | head` would end only with the next Event, which may never come."""
    output, loop = sys.stdout.fileno(), asyncio.get_running_loop()
    task = asyncio.create_task(work)

    def stop() -> None:
        loop.remove_reader(output)
        task.cancel()

    only_writes = fcntl.fcntl(output, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
    if only_writes and stat.S_ISFIFO(os.fstat(output).st_mode):
        # The writing end of a pipe counts as readable once its reader has gone.
        loop.add_reader(output, stop)
    await asyncio.wait([task])
    if task.cancelled():
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
    task.result()
