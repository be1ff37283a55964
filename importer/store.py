"""The import's side of PostgreSQL: what is there already, and writing a batch of drafts."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import chain
from typing import Any

import asyncpg
from sqlalchemy import Column, and_, case, exists, func, or_, select, true

from ..db import tables
from ..db.engine.statements import Call, Query, among, statement
from ..db.enums import AnomalyKind, EventKind
from ..db.errors import Code, Refusal
from ..db.ownership import anomalies, retired_ids
from ..db.tables import Expression
from ..migrations import runner
from . import cells, replacing
from .drafts import Draft
from .findings import Finding
from .holdings import Holder, Imported, Known, Use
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


_session, _conversation, _run = tables.sessions.c, tables.conversations.c, tables.runs.c
_Held = tuple[str, str, str | None]


def _holders(
    ids: list[str], key: Column[str], digest: Callable[[Expression], Expression], imported: Expression
) -> Query:
    """What has become of each of the ids that is in use or retired, and in which Conversation it is."""
    wanted = func.unnest(ids).table_valued("id").render_derived("wanted")
    stored_use = case((imported, Use.IMPORTED.value), else_=Use.OTHER.value).label("use")
    stored = select(stored_use, key.table.c.conversation_id).where(key == wanted.c.id).correlate(wanted)
    # The limit keeps this a probe for each id, whatever the planner believes of the table's size.
    holder = stored.limit(1).lateral("holder")
    use = case((retired_ids.has(digest(wanted.c.id)), Use.DELETED.value), else_=holder.c.use).label("use")
    found = select(wanted.c.id, use, holder.c.conversation_id).select_from(wanted.outerjoin(holder, true()))
    uses = found.cte("uses").prefix_with("MATERIALIZED")
    return select(uses).where(uses.c.use.is_not(None))


@statement(_Held)
def _session_holders(session_ids: list[str]) -> Query:
    """A Session that the API created has an input_hash, except for a root, whose Conversation has no source_hash."""
    is_api_root = exists().where(
        _conversation.conversation_id == _session.session_id, _conversation.source_hash.is_(None)
    )
    imported = and_(_session.input_hash.is_(None), ~is_api_root)
    return _holders(session_ids, _session.session_id, retired_ids.session, imported)


@statement(_Held)
def _run_holders(run_ids: list[str]) -> Query:
    return _holders(run_ids, _run.run_id, retired_ids.run, _run.input_hash.is_(None))


@statement(tuple[str, bytes, int, bool])
def _imported_conversations(conversation_ids: list[str]) -> Query:
    """Each one's id, and the fields of `Imported`.

    A Conversation's Events begin with one for each time that it arrived. Every write here then adds another, except
    for a request that changed nothing, which leaves only its requestId.
    """
    event, key = tables.events.c, _conversation.conversation_id
    writes = select(event.sequence).where(
        event.conversation_id == key, event.kind != EventKind.CONVERSATION_IMPORTED
    )
    first_write = writes.order_by(event.sequence).limit(1).scalar_subquery()
    requested = select(true()).where(tables.requests.c.conversation_id == key).limit(1).scalar_subquery()
    return select(
        key,
        _conversation.source_hash,
        func.coalesce(first_write - 1, _conversation.last_event_sequence),
        or_(first_write.is_not(None), requested.is_not(None)),
    ).where(among(key, conversation_ids), _conversation.source_hash.is_not(None))


@statement()
def _of_other_tenants(conversation_ids: list[str], tenant: str) -> Query:
    conversation = tables.conversations.c
    named = select(conversation.conversation_id).where(among(conversation.conversation_id, conversation_ids))
    return named.where(conversation.tenant.is_distinct_from(tenant))


def _valid(ids: Iterable[Cell]) -> list[str]:
    return list(filter(cells.is_id, ids))


def _roots(units: list[Unit]) -> list[str]:
    return _valid(unit.root.session_id for unit in units if unit.root)


def _moved_orphans(drafts: list[Draft]) -> list[str]:
    return [session_id for draft in drafts for session_id in draft.moved_orphans]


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
    def __init__(
        self, connection: asyncpg.Connection | None, dry_run: bool, tenant: str | None = None
    ) -> None:
        """A dry run needs no connection to a database that has no tables yet, and so holds nothing."""
        self._connection = connection
        self._dry_run = dry_run
        self._tenant = tenant
        self._written: set[str] = set()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        if self._connection is None:
            yield
            return
        async with self._connection.transaction(isolation="read_committed", readonly=self._dry_run):
            await self._connection.execute(PREPARE)
            yield

    async def _fetch[T](self, call: Call[T]) -> list[T]:
        return [] if self._connection is None else await self._connection.fetch(*call.bound())

    async def _change(self, change: Callable[[list[str]], Call[Any]], ids: list[str]) -> None:
        """Run a statement about some ids, unless there are none or this is a dry run."""
        if ids and not self._dry_run:
            await self._fetch(change(ids))

    async def _change_each(self, calls: list[Call[None]]) -> None:
        """Run calls of one statement, unless this is a dry run."""
        if calls and self._connection and not self._dry_run:
            await self._connection.executemany(calls[0].bound()[0], [call.bound()[1:] for call in calls])
            self._written |= calls[0].statement.compiled.written

    async def _find_holders(
        self, find: Callable[[list[str]], Call[_Held]], ids: Iterable[Cell]
    ) -> dict[str, Holder]:
        return {key: Holder(Use(use), home) for key, use, home in await self._fetch(find(_valid(ids)))}

    async def survey(self, units: list[Unit]) -> Known:
        conversations = await self._fetch(_imported_conversations(_roots(units)))
        return Known(
            {row[0]: Imported(*row[1:]) for row in conversations},
            await self._find_holders(_run_holders, (run.id for unit in units for run in unit.runs)),
            await self._find_holders(_session_holders, chain.from_iterable(map(Unit.session_ids, units))),
        )

    async def count_of_other_tenants(self, units: list[Unit]) -> int:
        """How many of these Conversations are here already, and not as the tenant's."""
        found = await self._fetch(_of_other_tenants(_roots(units), self._tenant)) if self._tenant else []
        return len(found)

    async def lock(self, conversation_ids: Iterable[str]) -> None:
        await self._change(replacing.lock, list(conversation_ids))

    async def write(self, drafts: list[Draft]) -> None:
        if self._connection is None or self._dry_run:
            return
        await self._change(replacing.remove_orphans, _moved_orphans(drafts))
        if replacements := [draft for draft in drafts if draft.replaces]:
            await self._connection.execute(replacing.DEFER_ROOT_CHECK)
            await self._change(replacing.empty, [draft.root for draft in replacements])
            rewrite = replacing.conversation_update(replacements[0].columns[tables.conversations])
            await self._change_each(
                [rewrite(*draft.values[tables.conversations][0]) for draft in replacements]
            )
        for table in TABLES:
            writers = [draft for draft in drafts if table in draft.columns]
            if table is tables.conversations:
                writers = [draft for draft in writers if not draft.replaces]
            if writers:
                columns, records = (
                    writers[0].columns[table],
                    chain.from_iterable(draft.values[table] for draft in writers),
                )
                # A trigger gives each Run its Conversation's tenant, but by writing the row a second time.
                if self._tenant is not None and table in (tables.conversations, tables.runs):
                    columns, records = [*columns, "tenant"], ((*record, self._tenant) for record in records)
                await self._connection.copy_records_to_table(table.name, columns=columns, records=records)
                self._written.add(table.name)

    async def record_anomalies(self, units: list[Unit], drafts: list[Draft]) -> list[Finding]:
        """Store the new ones, and resolve those that held back what has now arrived. Returns the open ones."""
        found = {key: finding for draft in drafts for key, finding in draft.findings.items()}
        moved = _moved_orphans(drafts)
        orphans = _valid(key for unit in units if not unit.root for key in unit.session_ids())
        stored = await self._fetch(anomalies.about(list(found), _roots(units), orphans + moved))
        arrived = {session_id for draft in drafts for session_id in draft.session_ids}
        replaced = {*moved, *(draft.root for draft in drafts if draft.replaces)}
        reopened = {key for draft in drafts for key in draft.reopens}
        still_open: dict[str, Finding] = {}
        settled: list[str] = []
        removed: list[str] = []
        for row in stored:
            anomaly, resolved = Finding(*row[:-1]), row[-1]
            key, subject = anomaly.anomaly_id, anomaly.conversation_id or anomaly.session_ids[0]
            if resolved and key in reopened:
                removed.append(key)
            elif resolved:
                del found[key]
            elif key in found or subject not in arrived:
                still_open[key] = anomaly
            elif subject in replaced and anomaly.kind != AnomalyKind.SOURCE_CHANGED:
                # It goes with the rows that it was about. If it were kept as resolved, it could not be found again.
                removed.append(key)
            else:
                settled.append(key)
        new = [finding for key, finding in found.items() if finding != still_open.get(key)]
        await self._change(anomalies.resolve, settled)
        await self._change(replacing.remove_anomalies, removed)
        await self._change_each([anomalies.record(*finding) for finding in new])
        reported = (still_open | found).values()
        return sorted(reported, key=lambda each: (each.conversation_id or "", each.kind, each.explanation))

    async def analyze(self) -> None:
        if self._connection and self._written:
            await self._connection.execute(f"ANALYZE {', '.join(sorted(self._written))}")
