"""The task board of a Run."""

from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, NotRequired, TypedDict

from sqlalchemy import any_, func, select, update

from .. import json_text, records
from ..access import authority
from ..engine import retries
from ..engine.listings import Listing
from ..engine.lookups import by
from ..engine.statements import Query, among, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import OPEN_STATUSES, EventKind, TaskStatus
from ..errors import Code, Refusal, invalid, not_found
from ..ownership import members, runs
from ..rows import TaskRow
from ..tables import tasks
from ..times import Time
from ..values import LEFT_OUT, LeftOut, given
from . import mailboxes, pending_approvals
from .mailboxes import Notice

MAX_TASKS = 1000

_task = tasks.c

BY_ID = by(TaskRow, records.in_visible_run(tasks, records.TASK), _task.run_id, _task.task_id)
OF_RUN = Listing("Run.tasks", select(*records.TASK), (_task.position,), _task.run_id)

OPEN = _task.status.in_(OPEN_STATUSES)
_blocker = tasks.alias("blocker")
OPEN_BLOCKERS = (
    select(func.array_agg(_blocker.c.task_id))
    .where(_blocker.c.run_id == _task.run_id, _blocker.c.task_id == any_(_task.blocked_by))
    .where(_blocker.c.status.in_(OPEN_STATUSES))
    .correlate(tasks)
    .scalar_subquery()
)


class TaskInput(TypedDict):
    task_id: str
    subject: str
    description: NotRequired[str | None]
    owner_member_id: NotRequired[str | None]
    blocked_by: NotRequired[list[str] | None]


class WholeTask(TaskRow):
    whole_subject: str
    whole_output: str | None
    blockers: list[str] | None


class State(NamedTuple):
    """What can change of a task."""

    status: TaskStatus
    owner_member_id: str | None
    output: str | None


@statement(tuple[str, TaskStatus, bytes | None])
def _board(run_id: str) -> Query:
    return select(*_task["task_id", "status", "input_hash"]).where(_task.run_id == run_id)


@statement(TaskRow)
def _read_many(run_id: str, task_ids: list[str]) -> Query:
    return select(*records.TASK).where(_task.run_id == run_id, among(_task.task_id, task_ids))


@statement(WholeTask)
def _read(run_id: str, task_id: str) -> Query:
    more = (
        _task.subject.label("whole_subject"),
        _task.output.label("whole_output"),
        OPEN_BLOCKERS.label("blockers"),
    )
    return select(*records.TASK, *more).where(_task.run_id == run_id, _task.task_id == task_id)


@change
def _insert(
    run_id: str,
    created_at: Time,
    task_id: str,
    subject: str,
    description: str | None,
    owner_member_id: str | None,
    blocked_by: list[str],
    input_hash: bytes,
) -> Query:
    return insert_rows(tasks, locals() | {"updated_at": created_at, "status": TaskStatus.PENDING})


@statement(TaskRow)
def _update(
    run_id: str, task_id: str, now: Time, status: TaskStatus, owner: str | None, output: str | None
) -> Query:
    this = update(tasks).where(_task.run_id == run_id, _task.task_id == task_id).returning(*records.TASK)
    return this.values(status=status, owner_member_id=owner, output=output, updated_at=now)


@statement(tuple[str, str, str])
def _unblocked_by(run_id: str, task_id: str) -> Query:
    waiting = select(*_task["task_id", "subject", "owner_member_id"]).where(_task.run_id == run_id, OPEN)
    waiting = waiting.where(_task.owner_member_id.is_not(None), any_(_task.blocked_by) == task_id)
    return waiting.where(OPEN_BLOCKERS.is_(None)).order_by(_task.position)


@statement(tuple[str])
def _release(run_id: str, member_id: str, now: Time) -> Query:
    begun = _task.run_id == run_id, _task.owner_member_id == member_id, _task.status == TaskStatus.IN_PROGRESS
    return (
        update(tasks).where(*begun).values(status=TaskStatus.PENDING, updated_at=now).returning(_task.task_id)
    )


async def create(write: Write, run_id: str, tasks: list[TaskInput]) -> list[TaskRow]:
    run = await write.lock(members.lock(run_id))
    board = await write.all(_board(run_id))
    stored = {task_id: input_hash or b"" for task_id, _, input_hash in board}
    new = [
        task
        for task in tasks
        if not retries.is_replay(stored.get(task["task_id"]), _hash(task), "taskId", task["task_id"])
    ]
    if new:
        await authority.check(write, run_id)
        runs.require_live(run)
        _add(write, run, {task_id: status for task_id, status, _ in board}, new)
    task_ids = [task["task_id"] for task in tasks]
    rows = {row["task_id"]: row for row in await write.all(_read_many(run_id, task_ids))}
    return [rows[task_id] for task_id in task_ids]


def _hash(task: TaskInput) -> bytes:
    return json_text.fingerprint(dict(task))


def _add(
    write: Write, run: members.WithRoster, statuses: dict[str, TaskStatus], new: list[TaskInput]
) -> None:
    run_id = run["run_id"]
    blockers = {task["task_id"]: list(dict.fromkeys(task.get("blocked_by") or ())) for task in new}
    statuses = statuses | dict.fromkeys(blockers, TaskStatus.PENDING)
    if len(statuses) > MAX_TASKS:
        raise Refusal(Code.LIMIT_EXCEEDED, f"A Run holds at most {MAX_TASKS:,} tasks.", field="tasks")
    ready: list[Notice] = []
    for task in new:
        task_id, subject, owner = task["task_id"], task["subject"], task.get("owner_member_id")
        members.require(run, owner, "ownerMemberId")
        if unknown := [blocker for blocker in blockers[task_id] if blocker not in statuses]:
            raise not_found("task in this Run named", unknown[0], "blockedBy")
        _announce(write, run_id, task_id, TaskStatus.PENDING, owner)
        description = task.get("description")
        write.apply(
            _insert(run_id, write.now, task_id, subject, description, owner, blockers[task_id], _hash(task))
        )
        if owner and not any(statuses[blocker] in OPEN_STATUSES for blocker in blockers[task_id]):
            ready.append(_ready_notice(task_id, subject, owner))
    # Dependencies never change and older tasks cannot name newer ones, so any cycle lies among the new ones.
    try:
        TopologicalSorter(blockers).prepare()
    except CycleError as error:
        raise invalid("blockedBy", f"forms a cycle through task {error.args[1][0]!r}") from None
    mailboxes.notify(write, run_id, ready)


async def edit(
    write: Write,
    run_id: str,
    task_id: str,
    status: TaskStatus | LeftOut | None = LEFT_OUT,
    owner_member_id: str | LeftOut | None = LEFT_OUT,
    output: str | LeftOut | None = LEFT_OUT,
    request_id: str | None = None,
) -> list[TaskRow]:
    """A field that is left out stays as it is. A null owner or output is cleared."""
    run = await write.lock(members.lock(run_id))
    task = await read(write, run_id, task_id)
    input = given(
        {"task_id": task_id, "status": status, "owner_member_id": owner_member_id, "output": output}
    )
    if await retries.is_repeat(write, request_id, input, run_id):
        return [task]
    await authority.check(write, run_id)
    old = state_of(task)
    new = State(
        old.status if status is LEFT_OUT or status is None else status,
        old.owner_member_id if owner_member_id is LEFT_OUT else owner_member_id,
        old.output if output is LEFT_OUT else output,
    )
    if new == old:
        return [task]
    runs.require_live(run)
    require_open(task)
    members.require(run, input.get("owner_member_id"), "ownerMemberId")
    if new.status in (TaskStatus.IN_PROGRESS, TaskStatus.COMPLETED):
        require_unblocked(task)
    if new.status == TaskStatus.IN_PROGRESS and new.owner_member_id is None:
        message = f"Task {task_id!r} cannot be IN_PROGRESS without an owner. Give ownerMemberId."
        raise Refusal(Code.TASK_BLOCKED, message, field="ownerMemberId", blockers=[])
    return [await move(write, task, new)]


async def read(write: Write, run_id: str, task_id: str) -> WholeTask:
    task = await write.maybe(_read(run_id, task_id))
    if task is None:
        raise not_found("task in this Run named", task_id, "taskId")
    return task


def state_of(task: WholeTask) -> State:
    return State(task["status"], task["owner_member_id"], task["whole_output"])


def require_open(task: TaskRow) -> None:
    if task["status"] not in OPEN_STATUSES:
        message = f"Task {task['task_id']!r} is {task['status']}, which is final. Create a new task."
        raise Refusal(Code.INVALID_TRANSITION, message, status=task["status"])


def require_unblocked(task: WholeTask) -> None:
    if task["blockers"]:
        message = f"Task {task['task_id']!r} waits for other tasks. Complete or cancel them first."
        raise Refusal(Code.TASK_BLOCKED, message, blockers=sorted(task["blockers"]))


async def move(write: Write, task: WholeTask, new: State) -> TaskRow:
    """Give an open task a state that has been checked, with all that follows from it."""
    run_id, task_id, subject, owner = (
        task["run_id"],
        task["task_id"],
        task["whole_subject"],
        new.owner_member_id,
    )
    _announce(write, run_id, task_id, new.status, owner)
    moved = await write.one(_update(run_id, task_id, write.now, *new))
    notices: list[Notice] = []
    if new.status not in OPEN_STATUSES:
        await pending_approvals.withdraw(write, run_id, task_id=task_id)
        if new.status == TaskStatus.COMPLETED and owner not in (None, members.COORDINATOR):
            text = f"Member {owner} completed task {task_id}: {subject}"
            notices.append(Notice(members.COORDINATOR, text, {"notice": "TASK_COMPLETED", "taskId": task_id}))
        notices += [_ready_notice(*row) for row in await write.all(_unblocked_by(run_id, task_id))]
    elif owner and owner != task["owner_member_id"] and not task["blockers"]:
        notices.append(_ready_notice(task_id, subject, owner))
    mailboxes.notify(write, run_id, notices)
    return moved


async def release(write: Write, run_id: str, member_id: str) -> None:
    """Return the member's IN_PROGRESS tasks to PENDING."""
    for (task_id,) in await write.all(_release(run_id, member_id, write.now)):
        _announce(write, run_id, task_id, TaskStatus.PENDING, member_id)


def _announce(write: Write, run_id: str, task_id: str, status: TaskStatus, owner: str | None) -> None:
    write.emit(
        EventKind.TASK_CHANGED, run_id, details={"taskId": task_id, "status": status, "ownerMemberId": owner}
    )


def _ready_notice(task_id: str, subject: str, owner: str) -> Notice:
    return Notice(owner, f"Task {task_id} is ready: {subject}", {"notice": "TASK_READY", "taskId": task_id})
