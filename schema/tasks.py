"""The task board."""

from datetime import datetime

import strawberry

from ..db import tables
from ..db.enums import TaskStatus
from ..db.work import tasks
from ..resolvers import fields
from ..resolvers.mutations import WORKER
from .declarations import field, global_id, mutation, optional, resolved, stored
from .inputs import AS_TURN, METADATA, METADATA_PATCH, OWN_METADATA, REQUEST_ID, RUN_ID, TurnInput
from .payloads import TasksPayload
from .references import ARun
from .relay import Node
from .scalars import JSON

_column = tables.tasks.c
_SUBJECT = "What is to be done, in a line."
_DESCRIPTION = "What is to be done, in full."
_OWNER = "The member that is to do it. It gets a message when the task is ready."


@strawberry.type(description="A piece of work on a Run's board.")
class Task(Node):
    id: strawberry.ID = global_id("Task")
    task_id: str = field("Your id for it, unique in its Run.")
    run: ARun = resolved(fields.run, "The Run whose board it is on.")
    subject: str = stored(_column.subject, _SUBJECT)
    description: str | None = stored(_column.description, _DESCRIPTION)
    owner_member_id: str | None = field(_OWNER)
    status: TaskStatus = field("How far it is.")
    blocked_by: list[str] = stored(
        _column.blocked_by, "The ids of the tasks that it depends on, open or not."
    )
    requires_approval: bool = field(
        "Whether only the right to decide can complete it. It holds from its creation or its first request, for good."
    )
    output: str | None = stored(_column.output, "What came of it.")
    metadata: JSON = stored(_column.metadata, OWN_METADATA)
    created_at: datetime = field("When it was created.")
    updated_at: datetime = field("When it last changed.")


@strawberry.input(description="A new task.")
class TaskInput:
    task_id: str = field("Your id for it, unique in its Run. It also identifies a retry.")
    subject: str = field(_SUBJECT)
    description: str | None = optional(_DESCRIPTION)
    owner_member_id: str | None = optional(_OWNER)
    blocked_by: list[str] | None = optional(
        "Tasks on the board or in this input that must close first. No cycles."
    )
    requires_approval: bool = field(
        "Let only an approval, or whoever may decide one, complete it.", default=False
    )
    metadata: JSON | None = optional(METADATA)


@strawberry.input(description="Tasks to add to a Run's board.")
class CreateTasksInput:
    run_id: str = field(RUN_ID)
    tasks: list[TaskInput] = field("The tasks. All are created, or none.")
    as_turn: TurnInput | None = optional(AS_TURN)


@strawberry.input(description="Changes to a task. A field left out stays as it is.")
class UpdateTaskInput:
    run_id: str = field(RUN_ID)
    task_id: str = field("The task's id.")
    status: TaskStatus | None = optional("Its new status.")
    owner_member_id: str | None = optional("Its new owner, or null for none.")
    output: str | None = optional("What came of it, or null for nothing.")
    metadata_patch: JSON | None = optional(METADATA_PATCH)
    as_turn: TurnInput | None = optional(AS_TURN)
    request_id: str | None = optional(REQUEST_ID)


@strawberry.type
class TaskMutations:
    create_tasks = mutation(
        tasks.create,
        WORKER,
        CreateTasksInput,
        TasksPayload,
        "Add PENDING tasks to a live Run. A dependency cycle is `INVALID_INPUT`.",
        "NOT_FOUND RUN_TERMINAL IDEMPOTENCY_CONFLICT LIMIT_EXCEEDED TURN_ENDED SESSION_NOT_IN_RUN INVALID_TRANSITION",
    )
    update_task = mutation(
        tasks.edit,
        WORKER,
        UpdateTaskInput,
        TasksPayload,
        "Change an open task in a live Run. Closing it or changing its owner cancels its pending approvals. Closing it "
        "messages the owners of the "
        "tasks that it unblocks. A worker's completed task messages the coordinator.",
        "NOT_FOUND RUN_TERMINAL TASK_BLOCKED INVALID_TRANSITION IDEMPOTENCY_CONFLICT TURN_ENDED SESSION_NOT_IN_RUN",
    )
