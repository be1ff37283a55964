"""A Conversation's Runs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeAlias

from ..db import tables
from ..db.enums import LIVE_STATUSES
from ..db.values import storable
from . import cells, rosters, rows
from .drafts import Draft
from .reports import Adjustment
from .rows import Cell

STATUSES = cells.statuses("starting running paused completed failed cancelled abandoned")
_POLICIES = ("COORDINATOR", "USER", "AUTOMATIC")
_Team: TypeAlias = tuple[Any, rosters.Roster | None]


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
    return sorted(runs, key=lambda run: (run.created_at, cells.nanoseconds(run.row.created_at), run.run_id))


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


def add(draft: Draft, run: Run, number: int) -> None:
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
    record = {
        "run_id": run.run_id,
        "conversation_id": draft.root,
        "number": number,
        "status": run.status,
        "approval_policy": _policy(draft, run.snapshot),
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
