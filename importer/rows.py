"""The legacy rows, as they are read: every cell is text or null, and may hold anything."""

from typing import Any, NamedTuple

RUNS = "agent_org_runs"
SESSIONS = "agent_sessions"
CODE_SESSIONS = "code_sessions"
MAPPINGS = "agent_org_run_sessions"
TURNS = "session_turn_intents"
MAIL = "agent_inbox"
RESOLUTIONS = "agent_inbox_delivery_resolutions"
TASKS = "agent_org_tasks"
APPROVALS = "agent_org_plan_approvals"
TABLES = (RUNS, SESSIONS, CODE_SESSIONS, MAPPINGS, TURNS, MAIL, RESOLUTIONS, TASKS, APPROVALS)

type Cell = Any


class Run(NamedTuple):
    id: Cell
    root_session_id: Cell
    org_id: Cell
    coordinator_agent_id: Cell
    org_snapshot_json: Cell
    entry_mode: Cell
    status: Cell
    work_item_id: Cell
    project_slug: Cell
    routine_fire_id: Cell
    summary: Cell
    last_error: Cell
    created_at: Cell
    updated_at: Cell
    completed_at: Cell
    continued_from_run_id: Cell = None
    originating_message_id: Cell = None
    predecessor_is_missing: bool = False

    def without_lineage(self) -> tuple[Cell, ...]:
        """The cells that every file has."""
        return self[:-3]

    @property
    def tables(self) -> tuple[str, ...]:
        return (RUNS,)

    @property
    def key(self) -> tuple[Cell, ...]:
        return (self.id,)


class Session(NamedTuple):
    session_id: Cell
    parent_session_id: Cell
    org_member_id: Cell
    agent_definition_id: Cell
    name: Cell
    status: Cell
    session_type: Cell
    created_at: Cell
    updated_at: Cell
    # The table that it is from. Null for the stand-in of a root that has no row.
    origin: str | None
    is_root: bool

    @property
    def tables(self) -> tuple[str, ...]:
        return (self.origin,) if self.origin else ()

    @property
    def key(self) -> tuple[Cell, ...]:
        return (self.session_id,)

    @property
    def is_worker(self) -> bool:
        return self.org_member_id not in (None, "coordinator")


class Mapping(NamedTuple):
    org_run_id: Cell
    member_id: Cell
    session_id: Cell
    role: Cell
    run_is_missing: bool
    # Where its Run and its Session are in different units, both get the row, and only the Run's counts it.
    is_counted: bool

    @property
    def tables(self) -> tuple[str, ...]:
        return (MAPPINGS,) if self.is_counted else ()

    @property
    def key(self) -> tuple[Cell, ...]:
        return self.org_run_id, self.member_id, self.session_id

    @property
    def seat(self) -> tuple[Cell, Cell]:
        return self.org_run_id, self.member_id

    @property
    def is_worker(self) -> bool:
        return self.role != "coordinator"


class Turn(NamedTuple):
    session_id: Cell
    turn_intent_id: Cell
    org_run_id: Cell
    source: Cell
    status: Cell
    created_at: Cell
    updated_at: Cell
    run_is_missing: bool

    @property
    def tables(self) -> tuple[str, ...]:
        return (TURNS,)

    @property
    def key(self) -> tuple[Cell, ...]:
        return self.session_id, self.turn_intent_id


class Mail(NamedTuple):
    id: Cell
    org_run_id: Cell
    recipient_agent_id: Cell
    recipient_member_id: Cell
    sender_agent_id: Cell
    sender_member_id: Cell
    payload_kind: Cell
    payload_json: Cell
    display_text: Cell
    created_at: Cell
    read_at: Cell
    is_resolved: bool
    resolution_kind: Cell
    resolved_at: Cell

    @property
    def tables(self) -> tuple[str, ...]:
        return (MAIL, RESOLUTIONS) if self.is_resolved else (MAIL,)

    @property
    def key(self) -> tuple[Cell, ...]:
        return (self.id,)


class Task(NamedTuple):
    id: Cell
    org_run_id: Cell
    subject: Cell
    description: Cell
    owner: Cell
    status: Cell
    blocks_json: Cell
    blocked_by_json: Cell
    metadata_json: Cell
    created_at: Cell
    updated_at: Cell

    @property
    def tables(self) -> tuple[str, ...]:
        return (TASKS,)

    @property
    def key(self) -> tuple[Cell, ...]:
        return self.org_run_id, self.id


class Approval(NamedTuple):
    approval_id: Cell
    org_run_id: Cell
    source_task_id: Cell
    source_member_id: Cell
    policy: Cell
    status: Cell
    plan_title: Cell
    plan_content: Cell
    decision_by: Cell
    feedback: Cell
    created_at: Cell
    resolved_at: Cell

    @property
    def tables(self) -> tuple[str, ...]:
        return (APPROVALS,)

    @property
    def key(self) -> tuple[Cell, ...]:
        return (self.approval_id,)


type LegacyRow = Run | Session | Mapping | Turn | Mail | Task | Approval
