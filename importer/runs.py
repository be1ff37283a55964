"""A Conversation's Runs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import groupby
from typing import Any

from ..db import tables
from ..db.enums import LIVE_STATUSES
from ..db.values import storable
from . import cells, rosters, rows
from .drafts import Draft
from .reports import Adjustment
from .rows import Cell

STATUSES = cells.statuses("starting running paused completed failed cancelled abandoned")
_POLICIES = ("COORDINATOR", "USER", "AUTOMATIC")
type _Team = tuple[Any, rosters.Roster | None]


@dataclass
class Run:
    row: rows.Run
    run_id: str
    status: str
    created_at: datetime
    updated_at: datetime
    completed_at: datetime | None
    snapshot: Any
    roster: rosters.Roster | None
    # The Run that --keep-live chose over this one.
    abandoned_for: str | None = None

    @property
    def is_live(self) -> bool:
        return self.status in LIVE_STATUSES


def read(draft: Draft, found: list[rows.Run]) -> list[Run]:
    """The readable Runs, oldest first, which is the order in which they are numbered."""
    # Most Runs of a Conversation have the same team, and so can share one parsed snapshot.
    runs = draft.readable(found, partial(_read, team=cache(_team)))
    in_order = sorted(runs, key=lambda run: (_instant(run), run.run_id))
    return [run for _, twins in groupby(in_order, _instant) for run in _predecessors_first(list(twins))]


def _instant(run: Run) -> tuple[datetime, int]:
    return run.created_at, cells.nanoseconds(run.row.created_at)


def _predecessors_first(twins: list[Run]) -> Iterator[Run]:
    """Of Runs that began at one instant, one that continues another is the later, whatever their ids."""
    waiting = {run.run_id: run for run in twins}
    for run in twins:
        ancestry: list[Run] = []
        run_id = run.run_id
        while run_id in waiting:
            ancestry.append(waiting.pop(run_id))
            run_id = ancestry[-1].row.continued_from_run_id
        yield from reversed(ancestry)


def _team(cell: Cell) -> _Team:
    snapshot = cells.document(cell)
    return snapshot, rosters.read(snapshot)


def _read(row: rows.Run, team: Callable[[Cell], _Team]) -> Run:
    return Run(
        row,
        cells.identifier(row.id, "id"),
        cells.status(row.status, STATUSES),
        cells.time(row.created_at, "created_at"),
        cells.time(row.updated_at, "updated_at"),
        cells.optional_time(row.completed_at, "completed_at"),
        *team(row.org_snapshot_json),
    )


def keep_one_live(runs: list[Run], chosen: frozenset[str]) -> list[str]:
    """Abandon the rivals of a chosen Run. Returns the Runs that are still live."""
    live = [run for run in runs if run.is_live]
    kept = next((run for run in live if run.run_id in chosen), None)
    for run in live:
        if kept is not None and run is not kept:
            run.status, run.abandoned_for = "ABANDONED", kept.run_id
    return [run.run_id for run in live if run.is_live]


def add_all(draft: Draft, runs: Iterable[Run]) -> None:
    earlier: set[str] = set()
    origins: set[str | None] = set()
    for number, run in enumerate(runs, 1):
        predecessor, origin = run.row.continued_from_run_id, run.row.originating_message_id
        origin = origin if origin and origin not in origins and cells.is_id(origin) else None
        _add(draft, run, number, predecessor if predecessor in earlier else None, origin)
        earlier.add(run.run_id)
        origins.add(origin)


def _add(draft: Draft, run: Run, number: int, predecessor: str | None, origin: str | None) -> None:
    row = run.row
    old: dict[str, Any] = {}
    end_reason = storable(row.last_error)
    if run.abandoned_for is not None:
        draft.adjust(Adjustment.RUN_ABANDONED)
        old = {"status": row.status, "lastError": row.last_error}
        end_reason = f"Its Conversation had several live Runs, and the import kept {run.abandoned_for}."
    completed_at = None if run.is_live else run.completed_at or run.updated_at
    if completed_at != run.completed_at:
        draft.adjust(Adjustment.COMPLETED_AT_CLEARED if run.is_live else Adjustment.COMPLETED_AT_FILLED)
        old["completedAt"] = row.completed_at or cells.NULL
    if predecessor != row.continued_from_run_id:
        draft.adjust(Adjustment.LINEAGE_DROPPED)
        old["continuedFromRunId"] = row.continued_from_run_id
    if origin != row.originating_message_id:
        draft.adjust(Adjustment.ORIGIN_DROPPED)
        old["originatingMessageId"] = row.originating_message_id
    record = {
        "run_id": run.run_id,
        "conversation_id": draft.root,
        "number": number,
        "status": run.status,
        "approval_policy": _policy(draft, run.snapshot),
        "continued_from_run_id": predecessor,
        "originating_message_id": origin,
        "created_at": run.created_at,
        "updated_at": run.updated_at,
        "completed_at": completed_at,
        "summary": storable(row.summary),
        "end_reason": end_reason,
        "metadata": cells.metadata(
            orgId=row.org_id,
            coordinatorAgentId=row.coordinator_agent_id,
            entryMode=row.entry_mode,
            workItemId=row.work_item_id,
            projectSlug=row.project_slug,
            routineFireId=row.routine_fire_id,
            orgSnapshot=run.snapshot,
            **old,
        ),
    }
    draft.add(tables.runs, record, row)


def _policy(draft: Draft, snapshot: Any) -> str:
    named = snapshot.get("planApprovalPolicy") if isinstance(snapshot, dict) else None
    if isinstance(named, str) and named.upper() in _POLICIES:
        return named.upper()
    if named is not None:
        draft.adjust(Adjustment.POLICY_DEFAULTED)
    return "COORDINATOR"
