"""Programs written to the manual of 0.1.0 still complete their Runs, with polling wakes or with none.

They use only what that release had: one coordinator token, no agent ids, no waiting claims, and no newer notices.
In each Run a planner gets its plan approved, and a builder builds it.
"""

from contextlib import suppress
from uuid import uuid4

import pytest

GOALS = ("Add a CSV export", "Add a date filter to the export")
TASKS = (
    {"taskId": "plan", "subject": "Write a plan", "ownerMemberId": "planner"},
    {"taskId": "build", "subject": "Build it", "ownerMemberId": "builder", "blockedBy": ["plan"]},
)
STATE = """status pausedBy goal view { blockers } members { memberId session { sessionId } }
    tasks { nodes { taskId subject status ownerMemberId blockedBy } }
    approvals(status: PENDING) { nodes { approvalId taskId } }
    messages(unreadOnly: true) { nodes { messageId toMemberId } }"""
RESUME = "mutation($id: String!) { resumeRun(input: {runId: $id}, ifPausedBy: RECOVERY) { changed } }"
# Far more than a Run needs, so that one which would never complete fails its test at once.
MOST_STEPS = 30


class Killed(Exception):
    pass


class Program:
    """It keeps no state of its own, so a restart is another call of `run`."""

    def __init__(self, client, dies_after=lambda name: False):
        self.client, self.dies_after = client, dies_after

    async def do(self, name, selection="", /, **input):
        payload = await self.client.do(name, f"changed {selection}", **input)
        if payload["changed"] and self.dies_after(name):
            raise Killed
        return payload

    async def run(self):
        await self.do("createConversation", conversationId="c")
        await self.do("recoverConversation", conversationId="c", requestId=str(uuid4()))
        previous = None
        for number, goal in enumerate(GOALS, start=1):
            run = {"runId": f"run-{number}"}
            await self.do(
                "createRun", conversationId="c", continuedFromRunId=previous, goal=goal, starting=True, **run
            )
            workers = [{"sessionId": f"{name}-{number}", "memberId": name} for name in ("planner", "builder")]
            await self.do("mapWorkerSessions", workers=workers, **run)
            await self.do("createTasks", tasks=TASKS, **run)
            await self.do("startRun", requestId="start", **run)
            await self.drive(previous := run["runId"])

    async def drive(self, run_id):
        for _ in range(MOST_STEPS):
            run = await self.client.run(run_id, STATE)
            if run["status"] == "COMPLETED":
                return
            if run["pausedBy"] == "RECOVERY":
                await self.client.query(RESUME, id=run_id)
            elif not run["view"]["blockers"]:
                await self.do("completeRun", runId=run_id, summary="Planned, approved and built.")
            else:
                await self.take_turns(run_id, run)
        pytest.fail(f"The Run does not complete: {run}")

    async def act(self, run_id, member_id, turn):
        run = await self.client.run(run_id, STATE)
        approvals = run["approvals"]["nodes"]
        for approval in approvals if member_id == "coordinator" else ():
            await self.do(
                "decideApproval", runId=run_id, approvalId=approval["approvalId"], decision="APPROVE"
            )
        unfinished = {task["taskId"]: task for task in run["tasks"]["nodes"] if task["status"] != "COMPLETED"}
        for task_id, task in unfinished.items():
            is_ready = unfinished.keys().isdisjoint(task["blockedBy"]) and not approvals
            if task["ownerMemberId"] == member_id and is_ready:
                about = {"runId": run_id, "taskId": task_id, "asTurn": turn}
                output = f"{task['subject']}: {run['goal']}"
                await self.do("updateTask", status="IN_PROGRESS", **about)
                if task_id == "plan":
                    plan = {"approvalId": str(uuid4()), "title": "Plan", "content": output}
                    await self.do("requestApproval", memberId=member_id, **plan, **about)
                else:
                    await self.do("updateTask", status="COMPLETED", output=output, **about)


class WithPollingWakes(Program):
    WRITES = frozenset({"claimWakes"})

    async def take_turns(self, run_id, _):
        selection = "wakes { memberId turn { turnId sessionId } }"
        claim = await self.do("claimWakes", selection, claimId=str(uuid4()), runId=run_id, limit=1)
        for wake in claim["wakes"]:
            await self.act(run_id, wake["memberId"], wake["turn"])
            await self.do("finishTurn", outcome="COMPLETED", **wake["turn"])


class WithNoWakes(Program):
    WRITES = frozenset({"startTurn", "acknowledgeMessages"})

    async def take_turns(self, run_id, run):
        for member in run["members"]:
            turn = {"sessionId": member["session"]["sessionId"], "turnId": str(uuid4())}
            await self.do("startTurn", runId=run_id, **turn)
            await self.act(run_id, member["memberId"], turn)
            mail = [
                each["messageId"]
                for each in run["messages"]["nodes"]
                if each["toMemberId"] == member["memberId"]
            ]
            if mail:
                await self.do("acknowledgeMessages", runId=run_id, messageIds=mail)
            await self.do("finishTurn", outcome="COMPLETED", **turn)


async def assert_everything_was_done_once(api):
    assert await api.conversation("c", "runCount") == {"runCount": 2}
    for number, goal in enumerate(GOALS, start=1):
        fields = "status tasks { nodes { status output } } approvals { nodes { status decidedBy } }"
        assert await api.run(f"run-{number}", fields) == {
            "status": "COMPLETED",
            "tasks": {
                "nodes": [{"status": "COMPLETED", "output": f"{task['subject']}: {goal}"} for task in TASKS]
            },
            "approvals": {"nodes": [{"status": "APPROVED", "decidedBy": "lead"}]},
        }
        assert await api.owner(f"planner-{number}") == (f"run-{number}", "EXACT_MAPPING")


pytestmark = pytest.mark.parametrize("kind", [WithPollingWakes, WithNoWakes])


async def test_two_runs_complete_and_a_second_start_writes_nothing(kind, server, api):
    program = kind(await server.client("coordinator", "lead"))
    await program.run()
    await assert_everything_was_done_once(api)
    before = await api.conversation("c", "lastEventSequence")

    await program.run()
    assert await api.conversation("c", "lastEventSequence") == before


async def test_it_carries_on_after_dying_behind_every_kind_of_write(kind, server, api):
    deaths = []

    def dies_after(name):
        return name not in deaths and not deaths.append(name)

    program = kind(await server.client("coordinator", "lead"), dies_after)
    while True:
        with suppress(Killed):
            await program.run()
            break

    assert set(deaths) == kind.WRITES | {
        *(
            "createConversation",
            "createRun",
            "mapWorkerSessions",
            "createTasks",
            "startRun",
            "recoverConversation",
        ),
        *("updateTask", "requestApproval", "decideApproval", "finishTurn", "completeRun"),
    }
    await assert_everything_was_done_once(api)
