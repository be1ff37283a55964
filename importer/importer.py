"""Importing a file, a batch of whole Conversations to a transaction."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import asyncpg

from ..db.engine import connections, outages
from ..db.enums import LIVE_STATUSES
from ..db.errors import Code, Refusal
from . import cells, drafts, findings, reconciling, rows, runs, source
from .cells import quote
from .drafts import Draft
from .reconciling import Choices
from .reports import Reason, Report
from .rows import Cell
from .store import Store, has_tables
from .units import Unit, Units

BATCH_BYTES = 2 * 1024 * 1024
ATTEMPTS = 3
# The errors that one unit can cause: by its own rows, or because another writer has just taken one of its ids.
_REJECTIONS = (
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.DataError,
    asyncpg.ProgramLimitExceededError,
    asyncpg.DeadlockDetectedError,
)
# Why a row of these tables can be in no unit. A row of any other table is in none when its Run is missing.
_OUTSIDERS = {
    rows.SESSIONS: Reason.UNRELATED,
    rows.CODE_SESSIONS: Reason.UNRELATED,
    rows.TURNS: Reason.SESSION_LEFT_BEHIND,
}

# It is called with the number of Sessions that are done, and the number in all.
Progress = Callable[[int, int], object]


@contextmanager
def read(file: Path, keep_live: Iterable[str] = (), refresh: bool = False) -> Iterator[Import]:
    """Take the snapshot. Whatever is wrong with the file or the choices is refused here, before any write."""
    with source.snapshot(file) as (scratch, totals):
        units = Units(scratch)
        yield Import(units, totals, Choices(_check_keep_live(units, keep_live), refresh))


def _check_keep_live(units: Units, run_ids: Iterable[str]) -> frozenset[str]:
    chosen: dict[int, str] = {}
    for run_id in run_ids:
        found = units.find_run(run_id) if cells.is_id(run_id) else None
        if found is None:
            raise Refusal(Code.NOT_FOUND, f"The file has no Run {quote(run_id)}. Check --keep-live.")
        unit, status = found
        if runs.STATUSES.get(status) not in LIVE_STATUSES:
            message = f"Run {quote(run_id)} is {quote(status)} in the file, and --keep-live needs a live one."
            raise Refusal(Code.INVALID_INPUT, message)
        if chosen.setdefault(unit, run_id) != run_id:
            message = (
                f"Runs {quote(chosen[unit])} and {quote(run_id)} have the same root. Keep only one live."
            )
            raise Refusal(Code.INVALID_INPUT, message)
    return frozenset(chosen.values())


class Import:
    def __init__(self, units: Units, totals: dict[str, int], choices: Choices) -> None:
        self._units = units
        self._totals = totals
        self._choices = choices

    async def run(
        self,
        url: str | None,
        dry_run: bool = False,
        progress: Progress = lambda *_: None,
        tenant: str | None = None,
    ) -> Report:
        """Without a URL this is a dry run for a database that is yet to be made."""
        report, outside = Report(), dict(self._totals)
        done, total = 0, self._units.count_sessions()
        connection = None if url is None else await connections.connect(url, statement_cache_size=0)
        try:
            is_blank = connection is None or (dry_run and not await has_tables(connection))
            store = Store(None if is_blank else connection, dry_run, tenant)
            linked = await self._linked_sessions(store) if self._choices.refresh else set()
            for batch in _batches(self._units, linked):
                await self._load(store, batch, report)
                report.of_other_tenants += await store.count_of_other_tenants(batch)
                for table in (table for unit in batch for row in unit.all_rows() for table in row.tables):
                    outside[table] -= 1
                done += sum(len(unit.sessions) for unit in batch)
                progress(done, total)
            await store.analyze()
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            is_lost = connection is not None and connection.is_closed()
            cause = "connection lost" if is_lost else str(error).partition("\n")[0].rstrip(".")
            if outages.is_full_disk(error):
                cause = "its disk is full"
            message = f"The database stopped the import ({cause}). What arrived is whole; import again for the rest."
            raise Refusal(Code.UNAVAILABLE, message) from error
        finally:
            if connection is not None:
                connection.terminate()
        self._count_outsiders(report, outside)
        return report

    async def _linked_sessions(self, store: Store) -> set[Cell]:
        """A Session of each unit that a refresh moves a Run or Session into, or out of."""
        linked: set[Cell] = set()
        for batch in _batches(self._units, set()):
            async with store.transaction():
                known = await store.survey(batch)
            for unit in batch:
                if homes := reconciling.other_homes(unit, known):
                    linked.update(homes, unit.session_ids())
        return linked

    async def _load(self, store: Store, batch: list[Unit], report: Report) -> None:
        """A batch that is rejected is halved until the unit at fault is alone."""
        rule = ""
        for _ in range(ATTEMPTS if len(batch) == 1 else 1):
            try:
                return await _commit(store, batch, report, partial(self._prepare, store, batch))
            except _REJECTIONS as error:
                rule = error.as_dict().get("constraint_name") or f"SQLSTATE {error.as_dict().get('sqlstate')}"
        if len(batch) == 1:
            return await _commit(store, batch, report, partial(_rejected, batch[0], rule))
        await self._load(store, batch[: len(batch) // 2], report)
        return await self._load(store, batch[len(batch) // 2 :], report)

    async def _prepare(self, store: Store, batch: list[Unit]) -> list[Draft]:
        known = await store.survey(batch)
        locked: set[str] = set()
        # Whether a Conversation was written to is certain only under its lock, so the survey is then made again.
        while self._choices.refresh and (wanted := reconciling.replaceable(batch, known) - locked):
            await store.lock(wanted)
            locked |= wanted
            known = await store.survey(batch)
        return reconciling.prepare(batch, known, self._choices)

    def _count_outsiders(self, report: Report, outside: dict[str, int]) -> None:
        """Count the rows that are in no unit."""
        unnamed = self._units.count_turns_without_run()
        report.left_behind[rows.TURNS, Reason.NO_RUN] += unnamed
        outside[rows.TURNS] -= unnamed
        for table, count in outside.items():
            reason = _OUTSIDERS.get(table, Reason.NO_RUN) if table in rows.TABLES else Reason.LATER_TEAM
            report.left_behind[table, reason] += count
        report.left_behind = +report.left_behind


def _batches(units: Iterable[Unit], linked: set[Cell]) -> Iterator[list[Unit]]:
    """The units with a Session in `linked` come last and together, so that one transaction moves their ids."""
    batch: list[Unit] = []
    last: list[Unit] = []
    size = 0
    for unit in units:
        if linked and not linked.isdisjoint(unit.session_ids()):
            last.append(unit)
            continue
        batch.append(unit)
        size += unit.size
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield from filter(None, (batch, last))


async def _commit(
    store: Store, batch: list[Unit], report: Report, prepare: Callable[[], Awaitable[list[Draft]]]
) -> None:
    async with store.transaction():
        prepared = await prepare()
        await store.write(prepared)
        anomalies = await store.record_anomalies(batch, prepared)
    report.note(anomalies)
    for draft in prepared:
        report.add(draft.tally)


async def _rejected(unit: Unit, rule: str) -> list[Draft]:
    root = unit.root_id
    finding = findings.rejected(
        root, root or min(filter(cells.is_id, unit.session_ids()), default=None), rule
    )
    return [drafts.nothing(root, unit.all_rows(), Reason.HELD_BACK, finding)]
