"""The task board of a Run."""

from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, NotRequired, TypedDict

from sqlalchemy import any_, select, update

from .. import indexes, json_text, records
from .. import metadata as metadata_patches
from ..access import authority
from ..engine import retries
from ..engine.listings import Listing, equal
from ..engine.lookups import by
from ..engine.statements import Query, among, statement
from ..engine.vectors import change, insert_rows
from ..engine.writes import Write
from ..enums import OPEN_STATUSES, EventKind, NoticeKind, TaskStatus
from ..errors import Code, Refusal, forbidden, invalid, not_found
from ..json_text import JsonObject
from ..ownership import members, runs
from ..rows import TaskRow
from ..tables import tasks
from ..times import Time
from ..values import LEFT_OUT, LeftOut, given
from . import mailboxes, notices, pending_approvals
from .boards import OPEN, OPEN_BLOCKERS
from .mailboxes import Notice

MAX_TASKS = 1000

_task = tasks.c

BY_ID = by(
    TaskRow, records.in_visible_run(tasks, records.TASK), _task.run_id, _task.task_id, home="conversation_id"
)
OF_RUN = Listing(
    "Run.tasks",
    select(*records.TASK),
    (_task.position,),
    (indexes.TASKS_IN_ORDER, indexes.TASKS_BY_OWNER),
    _task.run_id,
    filters=equal(_task.owner_member_id),
)


class TaskInput(TypedDict):
    task_id: str
    subject: str
    description: NotRequired[str | None]
    owner_member_id: NotRequired[str | None]
    blocked_by: NotRequired[list[str] | None]
    requires_approval: bool
    metadata: NotRequired[JsonObject | None]


class WholeTask(TaskRow):
    whole_subject: str
    whole_output: str | None
    whole_metadata: str
    blockers: list[str] | None


class State(NamedTuple):
    """What can change of a task."""

    status: TaskStatus
    owner_member_id: str | None
    output: str | None
    metadata: str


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
        _task.metadata.label("whole_metadata"),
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
    created_for_approval: bool,
    metadata: str,
    input_hash: bytes,
) -> Query:
    return insert_rows(tasks, locals() | {"updated_at": created_at, "status": TaskStatus.PENDING})


@statement(TaskRow)
def _update(
    run_id: str,
    task_id: str,
    now: Time,
    status: TaskStatus,
    owner: str | None,
    output: str | None,
    metadata: str,
) -> Query:
    this = update(tasks).where(_task.run_id == run_id, _task.task_id == task_id).returning(*records.TASK)
    return this.values(status=status, owner_member_id=owner, output=output, metadata=metadata, updated_at=now)


@statement(tuple[str, str, str])
def _unblocked_by(run_id: str, task_id: str) -> Query:
    waiting = indexes.TASKS_IN_ORDER.select(*_task["task_id", "subject", "owner_member_id"], key=[run_id])
    waiting = waiting.where(OPEN, _task.owner_member_id.is_not(None), any_(_task.blocked_by) == task_id)
    return waiting.where(OPEN_BLOCKERS.is_(None))


@statement(tuple[str, str, int])
def _release(run_id: str, member_ids: list[str], now: Time) -> Query:
    begun = (
        _task.run_id == run_id,
        among(_task.owner_member_id, member_ids),
        _task.status == TaskStatus.IN_PROGRESS,
    )
    released = update(tasks).where(*begun).values(status=TaskStatus.PENDING, updated_at=now)
    return released.returning(_task.task_id, _task.owner_member_id, _task.position)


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
        await authority.of_worker(write, run_id)
        runs.require_live(run)
        _add(write, run, {task_id: status for task_id, status, _ in board}, new)
    task_ids = [task["task_id"] for task in tasks]
    rows = {row["task_id"]: row for row in await write.all(_read_many(run_id, task_ids))}
    return [rows[task_id] for task_id in task_ids]


def _hash(task: TaskInput) -> bytes:
    return json_text.fingerprint({**task, "requires_approval": task["requires_approval"] or None})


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
        texts = subject, task.get("description"), owner, blockers[task_id]
        more = task["requires_approval"], json_text.dumps(task.get("metadata")), _hash(task)
        write.apply(_insert(run_id, write.now, task_id, *texts, *more))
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
    metadata_patch: JsonObject | None = None,
    request_id: str | None = None,
) -> list[TaskRow]:
    """A field that is left out stays as it is. A null owner or output is cleared."""
    run = await write.lock(members.lock(run_id))
    task = await read(write, run_id, task_id)
    input = {"task_id": task_id, "status": status, "owner_member_id": owner_member_id, "output": output}
    input = given(input | {"metadata_patch": metadata_patch or LEFT_OUT})
    if await retries.is_repeat(write, request_id, input, run_id):
        return [task]
    worker = await authority.of_worker(write, run_id)
    old = state_of(task)
    new = State(
        old.status if status is LEFT_OUT or status is None else status,
        old.owner_member_id if owner_member_id is LEFT_OUT else owner_member_id,
        old.output if output is LEFT_OUT else output,
        metadata_patches.patched(old.metadata, metadata_patch),
    )
    if worker:
        instead = "It may change a task that it owns, or take one that has no owner by giving its own ownerMemberId."
        worker.require_member(old.owner_member_id or new.owner_member_id, "taskId", instead)
    if new == old:
        return [task]
    runs.require_live(run)
    require_open(task)
    if task["requires_approval"]:
        _require_may_close(
            new.status, worker is None, authority.may_decide(write.actor, run["approval_policy"])
        )
    members.require(run, input.get("owner_member_id"), "ownerMemberId")
    if new.status in (TaskStatus.IN_PROGRESS, TaskStatus.COMPLETED):
        require_unblocked(task)
    if new.status == TaskStatus.IN_PROGRESS and new.owner_member_id is None:
        message = f"Task {task_id!r} cannot be IN_PROGRESS without an owner. Give ownerMemberId."
        raise Refusal(Code.TASK_BLOCKED, message, field="ownerMemberId", blockers=[])
    return [await move(write, task, new)]


def _require_may_close(status: TaskStatus, is_root: bool, token_may_decide: bool) -> None:
    """For a task that requires approval. Cancelling it would unblock the tasks that wait for that approval."""
    if status == TaskStatus.COMPLETED and not (is_root and token_may_decide):
        raise forbidden(
            "status", "This task requires approval. Call requestApproval for it: approving completes it."
        )
    if status == TaskStatus.CANCELLED and not is_root:
        raise forbidden(
            "status", "This task requires approval, so only the coordinator can cancel it. Ask it to."
        )


async def read(write: Write, run_id: str, task_id: str) -> WholeTask:
    task = await write.maybe(_read(run_id, task_id))
    if task is None:
        raise not_found("task in this Run named", task_id, "taskId")
    return task


def state_of(task: WholeTask) -> State:
    return State(task["status"], task["owner_member_id"], task["whole_output"], task["whole_metadata"])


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
    is_closed, old_owner = new.status not in OPEN_STATUSES, task["owner_member_id"]
    if is_closed or owner != old_owner:
        await pending_approvals.withdraw(write, pending_approvals.of_task(run_id, task_id))
        if old_owner:
            notices.doubt(write, old_owner, NoticeKind.TASK_READY, {"taskId": task_id})
    mail: list[Notice] = []
    if new.status == TaskStatus.COMPLETED:
        write.conversation.wakes_in_a_row = 0
        if owner not in (None, members.COORDINATOR):
            text = f"Member {owner} completed task {task_id}: {subject}"
            mail.append(Notice(members.COORDINATOR, NoticeKind.TASK_COMPLETED, text, {"taskId": task_id}))
    if is_closed:
        mail += [_ready_notice(*row) for row in await write.all(_unblocked_by(run_id, task_id))]
    elif owner and owner != old_owner and not task["blockers"]:
        mail.append(_ready_notice(task_id, subject, owner))
    mailboxes.notify(write, run_id, mail)
    return moved


async def release(write: Write, run_id: str, member_ids: list[str]) -> None:
    """Return these members' IN_PROGRESS tasks to PENDING."""
    released = await write.all(_release(run_id, member_ids, write.now)) if member_ids else []
    for task_id, owner, _ in sorted(released, key=lambda task: task[2]):
        _announce(write, run_id, task_id, TaskStatus.PENDING, owner)


def _announce(write: Write, run_id: str, task_id: str, status: TaskStatus, owner: str | None) -> None:
    write.emit(
        EventKind.TASK_CHANGED, run_id, details={"taskId": task_id, "status": status, "ownerMemberId": owner}
    )


def _ready_notice(task_id: str, subject: str, owner: str) -> Notice:
    return Notice(owner, NoticeKind.TASK_READY, f"Task {task_id} is ready: {subject}", {"taskId": task_id})
