"""`runroster prune`."""

import sys
from collections import Counter
from collections.abc import AsyncIterator

import click

from ..db import times, values
from ..db.cleanup import pruning, purge
from ..db.cleanup.pruning import Inactive
from ..db.engine.database import Database
from ..db.json_text import JsonObject
from . import durations, json_output, progress
from .columns import Columns
from .environment import ACTOR, with_database
from .terminal import counted, moment

_LISTED, _DELETED, _KEPT = "LISTED", "DELETED", "KEPT"


def run(inactive_for: str, tenant: str | None, yes: bool, as_json: bool) -> None:
    seconds = durations.seconds(inactive_for, "--inactive-for", needs_unit=True, deletes=True)
    if tenant is not None:
        values.identifier(tenant, "--tenant")

    async def work(database: Database) -> _Pruning:
        ((now,),) = await database.fetch(pruning.clock())
        job = _Pruning(database, now - seconds * times.SECOND, tenant)
        # JSON is not printed in whole lines, so it cannot share a terminal with the bar.
        with progress.bar("Counting", hidden=not yes or (as_json and sys.stdout.isatty())) as update:
            entries = job.delete_all(update) if yes else job.list_all()
            if as_json:
                await json_output.print_document(entries)
            else:
                async for entry in entries:
                    job.table.print([_cells(entry)])
        return job

    click.echo(with_database(work).summary(), err=True)


class _Pruning:
    def __init__(self, database: Database, since: times.Time, tenant: str | None) -> None:
        self._database, self._since, self._tenant = database, since, tenant
        self._outcomes: Counter[str] = Counter()
        self.table = Columns("Conversation", "Tenant", "Runs", "Last active", "Outcome")

    async def _inactive(self) -> AsyncIterator[Inactive]:
        async for page in pruning.inactive(self._database, self._since, self._tenant):
            self.table.make_room([_cells(_entry(row, _DELETED)) for row in page])
            for row in page:
                yield row

    async def list_all(self) -> AsyncIterator[JsonObject]:
        async for row in self._inactive():
            self._outcomes[_LISTED] += 1
            yield _entry(row, _LISTED)

    async def delete_all(self, update: progress.Update) -> AsyncIterator[JsonObject]:
        total = sum([len(page) async for page in pruning.inactive(self._database, self._since, self._tenant)])
        async for row in self._inactive():
            update("Deleting", self._outcomes.total(), total)
            outcome = _DELETED if await pruning.delete_unless_changed(self._database, ACTOR, row) else _KEPT
            self._outcomes[outcome] += 1
            yield _entry(row, outcome)
            await self._purge()
        # An earlier go that was interrupted may have left rows, even if this one found nothing to delete.
        await self._purge()

    async def _purge(self) -> None:
        """A deletion only hides rows. A server would remove them, but none may be running."""
        while await purge.step(self._database):
            pass

    def summary(self) -> str:
        listed, deleted, kept = (self._outcomes[outcome] for outcome in (_LISTED, _DELETED, _KEPT))
        since = moment(times.rfc3339(self._since))
        if not self._outcomes:
            return f"No Conversation without a live Run has been inactive since {since}."
        if listed:
            return (
                f"Would delete {counted(listed, 'Conversation')}, inactive since {since}. Add --yes to do it."
            )
        others = f" Kept {kept:,} that came into use meanwhile." if kept else ""
        return f"Deleted {counted(deleted, 'Conversation')}.{others}"


def _entry(row: Inactive, outcome: str) -> JsonObject:
    return {
        "conversationId": row["conversation_id"],
        "tenant": row["tenant"],
        "runCount": row["run_count"],
        "lastActivityAt": times.rfc3339(row["last_activity_at"]),
        "outcome": outcome,
    }


def _cells(entry: JsonObject) -> list[str]:
    count, last_active = f"{entry['runCount']:,}", moment(entry["lastActivityAt"])
    return [entry["conversationId"], entry["tenant"] or "-", count, last_active, entry["outcome"]]
