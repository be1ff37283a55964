"""A team that writes reports. Start it four times: as coordinator, researcher, writer and user."""

import asyncio
import os
import sys

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from runroster_client import Client, NewTask, Turn, Worker


async def scripted(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    print(f"The {ROLE} is thinking.", flush=True)
    await asyncio.sleep(float(os.environ.get("THINK_SECONDS", 2)))
    return ModelResponse([TextPart(f"{ROLE}({getattr(messages[-1].parts[-1], 'content', '')})")])


ROLE, URL = sys.argv[1], os.environ.get("RUNROSTER_URL", "http://127.0.0.1:8000/graphql")
agent = Agent(FunctionModel(scripted), instructions=f"You are the team's {ROLE}.")


async def coordinate(turn: Turn) -> None:
    if not (tasks := [task async for task in turn.tasks()]):
        brief = (await agent.run((await turn.run()).goal)).output
        research = NewTask("Find the facts", "facts", brief, owner_member_id="researcher")
        write = NewTask("Write it up", owner_member_id="writer", blocked_by=["facts"], requires_approval=True)
        await turn.create_tasks([research, write])
    elif all(task.status == "COMPLETED" for task in tasks):
        await turn.complete_run(tasks[-1].output)


async def work(turn: Turn) -> None:
    tasks = {task.task_id: task async for task in turn.tasks()}
    task = next(task for task in tasks.values() if task.owner_member_id == turn.member_id)
    if task.status == "COMPLETED" or [each async for each in turn.approvals(status="PENDING")]:
        return  # Mail comes again after a crash, so it is the task's state that says what is left to do.
    feedback = [each.feedback async for each in turn.approvals(status="CHANGES_REQUESTED")]
    notes = [task.description, *(tasks[blocker].output for blocker in task.blocked_by), *feedback]
    output = (await agent.run("; ".join(filter(None, notes)))).output
    if task.requires_approval:
        await turn.request_approval("Publish this?", output, task_id=task.task_id)
    else:
        await turn.update_task(task.task_id, status="COMPLETED", output=output)


async def ask_for(roster: Client, run_id: str, goal: str, after: str | None = None) -> None:
    team = ["researcher", "writer"]
    await roster.create_run(
        "reports", run_id=run_id, continued_from_run_id=after, goal=goal, workers=team, approval_policy="USER"
    )
    await roster.send_group_message(run_id, goal, message_id="request")
    async for event in roster.events("reports", after_sequence=0):
        if event.kind == "APPROVAL_CHANGED":
            async for each in roster.approvals(run_id, status="PENDING"):
                wish = await asyncio.to_thread(input, f"{each.content}\nPress Enter, or ask for changes: ")
                decision = "REQUEST_CHANGES" if wish.strip() else "APPROVE"
                await roster.decide_approval(run_id, each.approval_id, decision, wish)
        elif event.kind == "RUN_STATUS_CHANGED" and (run := await roster.run(run_id)) and run.completed_at:
            print(run_id, run.status, flush=True)
            return


async def main() -> None:
    async with Client(URL, os.environ["RUNROSTER_TOKEN"]) as roster:
        if ROLE == "user":
            await roster.create_conversation("reports")
            await ask_for(roster, "tides", "Why are there two tides a day?")
            await ask_for(roster, "springs", "Why are some tides higher?", after="tides")
        else:
            worker = Worker(roster, lease_seconds=10)
            worker.agent(ROLE)(coordinate if ROLE == "coordinator" else work)
            await worker.run()


asyncio.run(main())
