"""The import's side of PostgreSQL: what is there already, and writing a batch of drafts."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from enum import Enum
from itertools import chain
from typing import NamedTuple

import asyncpg
from sqlalchemy import and_, case, exists, func, or_, select

from ..db import tables
from ..db.engine.statements import Call, Query, T, among, statement
from ..db.errors import Code, Refusal
from ..db.ownership import anomalies, retired_ids
from ..migrations import runner
from . import cells
from .drafts import Draft
from .findings import Finding
from .rows import Cell
from .units import Unit

# Each table refers only to earlier ones, or by a foreign key that is checked at commit.
TABLES = (
    tables.sessions,
    tables.conversations,
    tables.runs,
    tables.mappings,
    tables.turns,
    tables.messages,
    tables.mailboxes,
    tables.tasks,
    tables.approvals,
    tables.events,
)

# A foreign key's check is planned once, perhaps while its table is empty, and must not scan it when it is full.
# The lock makes imports take turns, batch by batch. Lock and settings end with the transaction, as PgBouncer needs.
PREPARE = """
SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
SELECT pg_advisory_xact_lock(hashtext('agent_org_import'), 0)"""


class Use(Enum):
    """What has become of a Session id here."""

    DELETED = "DELETED"
    IMPORTED = "IMPORTED"
    OTHER = "OTHER"


class Known(NamedTuple):
    """What the database holds of a batch's ids."""

    fingerprints: dict[str, bytes | None]
    sessions: dict[str, Use]
    run_ids: set[str]


_session, _conversation = tables.sessions.c, tables.conversations.c
# A Session that the API created has an input_hash, except for a root, whose Conversation has no source_hash.
_imported = and_(
    _session.input_hash.is_(None),
    ~exists().where(
        _conversation.conversation_id == _session.session_id, _conversation.source_hash.is_(None)
    ),
)


@statement(tuple[str, str])
def _session_uses(session_ids: list[str]) -> Query:
    wanted = func.unnest(session_ids).table_valued("id").render_derived("wanted")
    stored = select(case((_imported, Use.IMPORTED.value), else_=Use.OTHER.value))
    stored = stored.where(_session.session_id == wanted.c.id).correlate(wanted).scalar_subquery()
    use = case((retired_ids.has(retired_ids.session(wanted.c.id)), Use.DELETED.value), else_=stored)
    uses = select(wanted.c.id, use.label("use")).cte("uses").prefix_with("MATERIALIZED")
    return select(uses).where(uses.c.use.is_not(None))


@statement(tuple[str])
def _used_run_ids(run_ids: list[str]) -> Query:
    run_id = func.unnest(run_ids).table_valued("id").render_derived("wanted").c.id
    stored = select(tables.runs.c.run_id).where(tables.runs.c.run_id == run_id).scalar_subquery()
    return select(run_id).where(or_(stored.is_not(None), retired_ids.has(retired_ids.run(run_id))))


@statement(tuple[str, bytes | None])
def _fingerprints(conversation_ids: list[str]) -> Query:
    return select(*_conversation["conversation_id", "source_hash"]).where(
        among(_conversation.conversation_id, conversation_ids)
    )


def _valid(ids: Iterable[Cell]) -> list[str]:
    return list(filter(cells.is_id, ids))


def _roots(units: list[Unit]) -> list[str]:
    return _valid(unit.root.session_id for unit in units if unit.root)


async def has_tables(connection: asyncpg.Connection) -> bool:
    """For a dry run, which migrates nothing and cannot read the tables of an older revision."""
    revision = await runner.revision_of(connection)
    if revision not in (None, runner.REVISIONS[-1]):
        raise Refusal(
            Code.INVALID_INPUT,
            f"The database is at revision {revision}, not {runner.REVISIONS[-1]}, and a dry run does not "
            "migrate it. Run `runroster migrate` first.",
        )
    return revision is not None


class Store:
    def __init__(self, connection: asyncpg.Connection | None, dry_run: bool) -> None:
        """A dry run needs no connection to a database that has no tables yet, and so holds nothing."""
        self._connection = connection
        self._dry_run = dry_run
        self._written: set[str] = set()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        if self._connection is None:
            yield
            return
        async with self._connection.transaction(isolation="read_committed", readonly=self._dry_run):
            await self._connection.execute(PREPARE)
            yield

    async def _fetch(self, call: Call[T]) -> list[T]:
        return [] if self._connection is None else await self._connection.fetch(*call.bound())

    async def survey(self, units: list[Unit]) -> Known:
        fingerprints = await self._fetch(_fingerprints(_roots(units)))
        uses = await self._fetch(_session_uses(_valid(chain(*map(Unit.session_ids, units)))))
        runs = await self._fetch(_used_run_ids(_valid(run.id for unit in units for run in unit.runs)))
        return Known(
            dict(fingerprints),
            {session_id: Use(use) for session_id, use in uses},
            {run_id for (run_id,) in runs},
        )

    async def write(self, drafts: list[Draft]) -> None:
        if self._connection is None or self._dry_run:
            return
        for table in TABLES:
            if writers := [draft for draft in drafts if table in draft.columns]:
                await self._connection.copy_records_to_table(
                    table.name,
                    columns=writers[0].columns[table],
                    records=chain.from_iterable(draft.values[table] for draft in writers),
                )
                self._written.add(table.name)

    async def record_anomalies(self, units: list[Unit], drafts: list[Draft]) -> list[Finding]:
        """Store the new ones, and resolve those that held back what has now arrived. Returns the open ones."""
        found = {key: finding for draft in drafts for key, finding in draft.findings.items()}
        orphans = _valid(key for unit in units if not unit.root for key in unit.session_ids())
        stored = await self._fetch(anomalies.about(list(found), _roots(units), orphans))
        arrived = {session_id for draft in drafts for session_id in draft.session_ids}
        still_open: dict[str, Finding] = {}
        settled: list[str] = []
        for row in stored:
            anomaly = Finding(*row[:-1])
            if row[-1]:
                del found[anomaly.anomaly_id]
            elif (
                anomaly.anomaly_id not in found
                and (anomaly.conversation_id or anomaly.session_ids[0]) in arrived
            ):
                settled.append(anomaly.anomaly_id)
            else:
                still_open[anomaly.anomaly_id] = anomaly
        new = [finding for key, finding in found.items() if finding != still_open.get(key)]
        if settled and not self._dry_run:
            await self._fetch(anomalies.resolve(settled))
        if new and self._connection and not self._dry_run:
            bound = [anomalies.record(*finding).bound() for finding in new]
            await self._connection.executemany(bound[0][0], [arguments for _, *arguments in bound])
            self._written.add(tables.anomalies.name)
        reported = (still_open | found).values()
        return sorted(reported, key=lambda each: (each.conversation_id or "", each.kind, each.explanation))

    async def analyze(self) -> None:
        if self._connection and self._written:
            await self._connection.execute(f"ANALYZE {', '.join(sorted(self._written))}")
