"""Takes a Conversation through two Runs. In each, a planner gets its plan approved and a builder builds it.

It keeps no state of its own: kill it at any moment, start it again, and it carries on.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from gql import Client
from gql.transport.exceptions import TransportError
from gql.transport.httpx import HTTPXTransport
from roster import Json, Refused, Roster

GOALS = ("Add a CSV export", "Add a date filter to the export")
TASKS = (
    {"taskId": "plan", "subject": "Write a plan", "ownerMemberId": "planner"},
    {"taskId": "build", "subject": "Build it", "ownerMemberId": "builder", "blockedBy": ["plan"]},
)
POLL_SECONDS = 0.5

# The condition keeps a user's Stop in force, also one that arrives after the state was read.
RESUME = """mutation resumeRun($runId: String!) {
  resumeRun(input: {runId: $runId}, ifPausedBy: RECOVERY) { changed }
}"""
STATE = """query state($runId: String!) {
  run(runId: $runId) { status pausedBy completedAt view { blockers } }
}"""
WAKES = """wakes {
  memberId
  messages { text }
  turn {
    turnId
    sessionId
    run {
      runId
      goal
      tasks { nodes { taskId subject status ownerMemberId blockedBy } }
      approvals(status: PENDING) { nodes { approvalId taskId } }
    }
  }
}"""


def think(goal: str, subject: str, mail: list[str]) -> str:
    """Call your model here. Send `heartbeatTurn` if that may outlast the lease."""
    return f"{subject}: {goal}"


@contextmanager
def overtaken_by(*codes: str) -> Iterator[None]:
    """A user or a lapsed lease may change a Run between a read and a write. The next read shows how."""
    try:
        yield
    except Refused as refusal:
        if refusal.code not in codes:
            raise


def coordinate(roster: Roster, conversation_id: str) -> bool:
    """Whether every Run completed."""
    roster.mutate("createConversation", conversationId=conversation_id, title="CSV export")
    # The last process's Turns died with it. Only one coordinator may run per Conversation.
    roster.mutate("recoverConversation", conversationId=conversation_id, requestId=str(uuid4()))
    previous = None
    for number, goal in enumerate(GOALS, start=1):
        run_id = f"{conversation_id}-run-{number}"
        roster.mutate(
            "createRun",
            conversationId=conversation_id,
            runId=run_id,
            continuedFromRunId=previous,
            goal=goal,
            starting=True,
        )
        with overtaken_by("RUN_TERMINAL"):
            set_up(roster, run_id)
        status = drive(roster, run_id)
        print(run_id, status, flush=True)
        if status != "COMPLETED":
            return False
        previous = run_id
    return True


def set_up(roster: Roster, run_id: str) -> None:
    """Every id is fixed, so after a restart these are replays."""
    workers = [{"sessionId": f"{run_id}-{name}", "memberId": name} for name in ("planner", "builder")]
    roster.mutate("mapWorkerSessions", runId=run_id, workers=workers)
    roster.mutate("createTasks", runId=run_id, tasks=TASKS)
    roster.mutate("startRun", runId=run_id, requestId="start")


def drive(roster: Roster, run_id: str) -> str:
    """Wakes members until the Run has ended, and returns its status."""
    while not (run := roster.query(STATE, runId=run_id)["run"])["completedAt"]:
        if run["pausedBy"] == "RECOVERY":
            with overtaken_by("RUN_TERMINAL"):
                roster.query(RESUME, runId=run_id)
        elif run["status"] == "PAUSED":
            time.sleep(POLL_SECONDS)  # A user's Stop is the user's to lift.
        elif not run["view"]["blockers"]:
            with overtaken_by("RUN_NOT_FINAL", "INVALID_TRANSITION", "RUN_TERMINAL"):
                roster.mutate("completeRun", runId=run_id, summary="Planned, approved and built.")
        # One at a time, because a lease starts with its claim and this process works alone.
        elif wakes := roster.mutate("claimWakes", WAKES, claimId=str(uuid4()), runId=run_id, limit=1)[
            "wakes"
        ]:
            with overtaken_by("TURN_ENDED"):
                take_turn(roster, wakes[0])
        else:
            time.sleep(POLL_SECONDS)
    return run["status"]


def take_turn(roster: Roster, wake: Json) -> None:
    """Mail comes again after a crash, so members act on the Run's state and not on the mail alone."""
    run = wake["turn"]["run"]
    turn = {"sessionId": wake["turn"]["sessionId"], "turnId": wake["turn"]["turnId"]}
    outcome = "CANCELLED"  # Leaves the mail unread, for when the Run is resumed.
    with overtaken_by("RUN_NOT_RUNNING", "RUN_TERMINAL"):
        if wake["memberId"] == "coordinator":
            for approval in run["approvals"]["nodes"]:
                roster.mutate(
                    "decideApproval",
                    runId=run["runId"],
                    approvalId=approval["approvalId"],
                    decision="APPROVE",
                )
        for task in ready_tasks(run, wake["memberId"]):
            work(roster, run, task, turn, [message["text"] for message in wake["messages"]])
        outcome = "COMPLETED"
    roster.mutate("finishTurn", outcome=outcome, **turn)


def ready_tasks(run: Json, member_id: str) -> list[Json]:
    unfinished = {t["taskId"]: t for t in run["tasks"]["nodes"] if t["status"] in ("PENDING", "IN_PROGRESS")}
    in_review = {approval["taskId"] for approval in run["approvals"]["nodes"]}
    return [
        task
        for task_id, task in unfinished.items()
        if task["ownerMemberId"] == member_id
        and task_id not in in_review
        and unfinished.keys().isdisjoint(task["blockedBy"])
    ]


def work(roster: Roster, run: Json, task: Json, turn: Json, mail: list[str]) -> None:
    # With asTurn, a holder whose Turn was taken away can write nothing more.
    about = {"runId": run["runId"], "taskId": task["taskId"], "asTurn": turn}
    roster.mutate("updateTask", status="IN_PROGRESS", requestId=str(uuid4()), **about)
    output = think(run["goal"], task["subject"], mail)
    if task["taskId"] == "plan":
        # Approving the plan completes its task, which wakes the builder.
        plan = {"approvalId": str(uuid4()), "title": task["subject"], "content": output}
        roster.mutate("requestApproval", memberId=task["ownerMemberId"], **plan, **about)
    else:
        roster.mutate("updateTask", status="COMPLETED", output=output, requestId=str(uuid4()), **about)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation_id")
    parser.add_argument("--url", default="http://127.0.0.1:8000/graphql")
    arguments = parser.parse_args()
    token = os.environ.get("RUNROSTER_TOKEN", "").strip() or sys.exit("Set RUNROSTER_TOKEN.")
    transport = HTTPXTransport(arguments.url, headers={"Authorization": f"Bearer {token}"}, timeout=35)
    try:
        with Client(transport=transport) as session:
            sys.exit(0 if coordinate(Roster(session), arguments.conversation_id) else 1)
    except (Refused, TransportError) as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
