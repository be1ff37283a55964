"""The task board of a Run."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from sqlalchemy import LargeBinary, Text, any_, func, insert, select, update

from .. import json_text, records
from ..engine import id_lists, locks, retries
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import NOW, RUN_ID, Row, Statement, among, arrays, param, unnested
from ..engine.writes import Write
from ..errors import Code, Refusal, invalid, not_found
from ..ownership import members
from ..tables import tasks
from . import approvals, mailboxes
from .mailboxes import Notice

MAX_TASKS = 1000
OPEN_STATUSES = ("PENDING", "IN_PROGRESS")

_t = tasks.c

BY_ID = by(records.in_visible_run(tasks, records.TASK), _t.run_id, _t.task_id)
OF_RUN = Listing("Run.tasks", select(*records.TASK), (_t.position,), _t.run_id)

OPEN = _t.status.in_(OPEN_STATUSES)
_blocker = tasks.alias("blocker")
OPEN_BLOCKERS = (
    select(func.array_agg(_blocker.c.task_id))
    .where(
        _blocker.c.run_id == _t.run_id,
        _blocker.c.task_id == any_(_t.blocked_by),
        _blocker.c.status.in_(OPEN_STATUSES),
    )
    .correlate(tasks)
    .scalar_subquery()
)

_IN_RUN = _t.run_id == RUN_ID
_THIS = (_IN_RUN, _t.task_id == param("task_id"))
_LOCK = locks.run_with(members.ROSTER, *locks.HOLDER)
_BOARD = Statement(select(_t.task_id, _t.status, _t.input_hash).where(_IN_RUN))
_READ_MANY = Statement(select(*records.TASK).where(_IN_RUN, among(_t.task_id, "task_ids")))
_READ = Statement(
    select(
        *records.TASK,
        _t.subject.label("whole_subject"),
        _t.output.label("whole_output"),
        OPEN_BLOCKERS.label("blockers"),
    ).where(*_THIS)
)
_new = unnested(
    "task",
    task_id=Text,
    subject=Text,
    description=Text,
    owner_member_id=Text,
    input_hash=LargeBinary,
    blockers=Text,
)
_INSERT = Statement(
    insert(tasks).from_select(
        ["run_id", "status", "created_at", "updated_at", *_new.c.keys()[:-2], "blocked_by"],
        select(
            RUN_ID,
            param("status"),
            NOW,
            NOW.label("updated_at"),
            *list(_new.c)[:-2],
            id_lists.split(_new.c.blockers),
        ),
    )
)
_UPDATE = Statement(
    update(tasks)
    .where(*_THIS)
    .values(
        status=param("status"),
        owner_member_id=param("owner_member_id"),
        output=param("output"),
        updated_at=NOW,
    )
    .returning(*records.TASK)
)
_UNBLOCKED = Statement(
    select(_t.task_id, _t.subject, _t.owner_member_id)
    .where(
        _IN_RUN,
        OPEN,
        _t.owner_member_id.is_not(None),
        param("task_id") == any_(_t.blocked_by),
        OPEN_BLOCKERS.is_(None),
    )
    .order_by(_t.position)
)
_RELEASE = Statement(
    update(tasks)
    .where(_IN_RUN, _t.owner_member_id == param("member_id"), _t.status == "IN_PROGRESS")
    .values(status="PENDING", updated_at=NOW)
    .returning(_t.task_id, _t.status, _t.owner_member_id)
)


async def create(
    write: Write, run_id: str, tasks: list[dict[str, Any]], as_turn: dict[str, str] | None = None
) -> list[Row]:
    run = await locks.run(write, run_id, _LOCK, as_turn)
    board = {task["task_id"]: task for task in await write.all(_BOARD, run_id=run_id)}
    new: dict[str, Row] = {}
    for task in tasks:
        task_id, input_hash = task["task_id"], json_text.fingerprint(**task)
        stored = (board[task_id]["input_hash"] or b"") if task_id in board else None
        if not retries.is_replay(stored, input_hash, "taskId", task_id):
            blocked_by = list(dict.fromkeys(task.get("blocked_by") or ()))
            derived = {"status": "PENDING", "blocked_by": blocked_by, "blockers": id_lists.join(blocked_by)}
            new[task_id] = {"owner_member_id": None, "input_hash": input_hash} | task | derived
    if new:
        locks.require_holder(run, as_turn)
        locks.require_live(run)
        await _add(write, run, board | new, new)
    task_ids = [task["task_id"] for task in tasks]
    rows = {row["task_id"]: row for row in await write.all(_READ_MANY, run_id=run_id, task_ids=task_ids)}
    return [rows[task_id] for task_id in task_ids]


async def _add(write: Write, run: Row, board: dict[str, Row], new: dict[str, Row]) -> None:
    if len(board) > MAX_TASKS:
        raise Refusal(Code.LIMIT_EXCEEDED, f"A Run holds at most {MAX_TASKS:,} tasks.", field="tasks")
    for task in new.values():
        members.require(run, task["owner_member_id"], "ownerMemberId")
        if unknown := [blocker for blocker in task["blocked_by"] if blocker not in board]:
            raise not_found("task in this Run named", unknown[0], "blockedBy")
        _announce(write, run["run_id"], task)
    # Dependencies never change and older tasks cannot name newer ones, so any cycle lies within `new`.
    try:
        TopologicalSorter({task_id: task["blocked_by"] for task_id, task in new.items()}).prepare()
    except CycleError as error:
        raise invalid("blockedBy", f"forms a cycle through task {error.args[1][0]!r}") from None
    await write.all(
        _INSERT, run_id=run["run_id"], status="PENDING", **arrays("task", _new, list(new.values()))
    )
    ready = [
        _ready_notice(task["task_id"], task["subject"], task["owner_member_id"])
        for task in new.values()
        if task["owner_member_id"]
        and not any(board[key]["status"] in OPEN_STATUSES for key in task["blocked_by"])
    ]
    await mailboxes.notify(write, run["run_id"], ready)


async def edit(
    write: Write,
    run_id: str,
    task_id: str,
    as_turn: dict[str, str] | None = None,
    request_id: str | None = None,
    **changes: Any,
) -> list[Row]:
    """A field that is left out stays as it is. A null owner or output is cleared."""
    run = await locks.run(write, run_id, _LOCK, as_turn)
    task = await read(write, run_id, task_id)
    if await retries.is_repeat(write, request_id, run_id, task_id=task_id, **changes):
        return [task]
    locks.require_holder(run, as_turn)
    changes["status"] = changes.get("status") or task["status"]
    if _state(task) | changes == _state(task):
        return [task]
    locks.require_live(run)
    require_open(task)
    members.require(run, changes.get("owner_member_id"), "ownerMemberId")
    if changes["status"] in ("IN_PROGRESS", "COMPLETED"):
        require_unblocked(task)
    if changes["status"] == "IN_PROGRESS" and (_state(task) | changes)["owner_member_id"] is None:
        message = f"Task {task_id!r} cannot be IN_PROGRESS without an owner. Give ownerMemberId."
        raise Refusal(Code.TASK_BLOCKED, message, field="ownerMemberId", blockers=[])
    return [await change(write, task, changes)]


async def read(write: Write, run_id: str, task_id: str) -> Row:
    task = await write.one(_READ, run_id=run_id, task_id=task_id)
    if task is None:
        raise not_found("task in this Run named", task_id, "taskId")
    return task


def require_open(task: Row) -> None:
    if task["status"] not in OPEN_STATUSES:
        message = f"Task {task['task_id']!r} is {task['status']}, which is final. Create a new task."
        raise Refusal(Code.INVALID_TRANSITION, message, status=task["status"])


def require_unblocked(task: Row) -> None:
    if task["blockers"]:
        message = f"Task {task['task_id']!r} waits for other tasks. Complete or cancel them first."
        raise Refusal(Code.TASK_BLOCKED, message, blockers=sorted(task["blockers"]))


async def change(write: Write, before: Row, changes: dict[str, Any]) -> Row:
    """Apply checked changes to an open task from `read`, with all that follows from them."""
    run_id, task_id, subject = before["run_id"], before["task_id"], before["whole_subject"]
    task = await write.one(_UPDATE, run_id=run_id, task_id=task_id, **(_state(before) | changes))
    _announce(write, run_id, task)
    owner = task["owner_member_id"]
    notices: list[Notice] = []
    if task["status"] not in OPEN_STATUSES:
        await approvals.withdraw(write, run_id, task_id=task_id)
        if task["status"] == "COMPLETED" and owner not in (None, members.COORDINATOR):
            text = f"Member {owner} completed task {task_id}: {subject}"
            notices.append(Notice(members.COORDINATOR, text, {"notice": "TASK_COMPLETED", "taskId": task_id}))
        notices += [
            _ready_notice(*row) for row in await write.all(_UNBLOCKED, run_id=run_id, task_id=task_id)
        ]
    elif owner not in (None, before["owner_member_id"]) and not before["blockers"]:
        notices.append(_ready_notice(task_id, subject, owner))
    await mailboxes.notify(write, run_id, notices)
    return task


async def release(write: Write, run_id: str, member_id: str) -> None:
    """Return the member's IN_PROGRESS tasks to PENDING."""
    for task in await write.all(_RELEASE, run_id=run_id, member_id=member_id):
        _announce(write, run_id, task)


def _state(task: Row) -> dict[str, Any]:
    return {
        "status": task["status"],
        "owner_member_id": task["owner_member_id"],
        "output": task["whole_output"],
    }


def _announce(write: Write, run_id: str, task: Row) -> None:
    write.emit(
        "TASK_CHANGED",
        run_id,
        taskId=task["task_id"],
        status=task["status"],
        ownerMemberId=task["owner_member_id"],
    )


def _ready_notice(task_id: str, subject: str, owner: str) -> Notice:
    return Notice(owner, f"Task {task_id} is ready: {subject}", {"notice": "TASK_READY", "taskId": task_id})
