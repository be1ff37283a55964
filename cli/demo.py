"""`runroster demo`: a team of agents adds a CSV export to a billing service, in four Runs.

Every step is a real mutation with fixed ids, so a second go only replays the first, or finishes it.
"""

import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import click

from ..db.errors import Code, Refusal
from . import client
from .client import Client
from .terminal import plain

_UNREAD = "query($id: String!) { run(runId: $id) { messages(unreadOnly: true) { nodes { messageId } } } }"
_TENANT = "query($id: String!) { conversation(conversationId: $id) { tenant } }"
_STATUS = "query($id: String!) { run(runId: $id) { completedAt } }"
_SHARED_INPUTS = {"failRun": "EndRunInput", "cancelRun": "EndRunInput"}


def record(conversation_id: str) -> None:
    client.run(lambda api: _record(api, conversation_id))
    name, worker = (plain(shlex.quote(conversation_id + suffix)) for suffix in ("", "-run-1-researcher"))
    click.echo(f"The Conversation {name} is ready. Try:")
    for command in (f"timeline {name}", f"events {name}", f"owner {worker}", "runs", "serve"):
        click.echo(f"  runroster {command}")
    click.echo(
        "No worker claims the last Run's mail, so after a minute `runs` and `timeline` show it as stalled."
    )


async def _record(api: Client, conversation_id: str) -> None:
    about = {"title": "Add a CSV export to billing", "agentId": "lead", "labels": ["demo", "billing"]}
    # A tenant is set once, so one that was recorded earlier stays as it is.
    earlier = (await api.execute(_TENANT, id=conversation_id))["conversation"]
    tenant = earlier["tenant"] if earlier else "acme"
    await _mutate(api, "createConversation", conversationId=conversation_id, tenant=tenant, **about)
    for number, play in enumerate((_research, _failed_attempt, _build, _release), start=1):
        run = _Run(api, conversation_id, number)
        try:
            if not await run.has_ended():
                await play(run)
        except Refusal as refusal:
            # Someone has ended or deleted this Run, and the demo leaves it so.
            if refusal.code not in (Code.RUN_TERMINAL, Code.ID_RETIRED):
                raise


async def _mutate(api: Client, name: str, /, **fields: Any) -> None:
    input_type = _SHARED_INPUTS.get(name, f"{name[0].upper()}{name[1:]}Input")
    await api.execute(
        f"mutation($input: {input_type}!) {{ {name}(input: $input) {{ changed }} }}", input=fields
    )


class _Run:
    """One Run, as its coordinator would drive it."""

    def __init__(self, api: Client, conversation_id: str, number: int) -> None:
        self._api = api
        self._conversation_id = conversation_id
        self._number = number
        self._id = f"{conversation_id}-run-{number}"

    def session(self, member: str) -> str:
        return self._conversation_id if member == "coordinator" else f"{self._id}-{member}"

    async def do(self, mutation: str, /, **fields: Any) -> None:
        await _mutate(self._api, mutation, runId=self._id, **fields)

    async def has_ended(self) -> bool:
        run = (await self._api.execute(_STATUS, id=self._id))["run"]
        return bool(run and run["completedAt"])

    async def create(self, goal: str, *members: str, continues: int | None = None, **fields: Any) -> None:
        await self.do(
            "createRun",
            conversationId=self._conversation_id,
            originatingMessageId=f"chat-message-{self._number}",
            continuedFromRunId=continues and f"{self._conversation_id}-run-{continues}",
            goal=goal,
            workers=[
                {"sessionId": self.session(name), "memberId": name, "agentId": name} for name in members
            ],
            **fields,
        )

    async def plan(self, *tasks: tuple[str, str, str]) -> None:
        """Tasks as (id, owner, subject), each blocked by the one before."""
        inputs: list[dict[str, Any]] = []
        for task, owner, subject in tasks:
            blockers = [earlier["taskId"] for earlier in inputs[-1:]]
            inputs.append({"taskId": task, "ownerMemberId": owner, "subject": subject, "blockedBy": blockers})
        async with self.turn("coordinator", "plan"):
            await self.do("createTasks", tasks=inputs)

    async def start(self, member: str, turn: str) -> dict[str, str]:
        ids = {"sessionId": self.session(member), "turnId": f"run-{self._number}-{turn}"}
        await self.do("startTurn", **ids)
        return ids

    @asynccontextmanager
    async def turn(self, member: str, turn: str, error: str | None = None) -> AsyncIterator[None]:
        ids = await self.start(member, turn)
        yield
        await _mutate(self._api, "finishTurn", outcome="FAILED" if error else "COMPLETED", error=error, **ids)

    async def task(self, task: str, status: str, **fields: str) -> None:
        await self.do(
            "updateTask", taskId=task, status=status, requestId=f"{self._id}-{task}-{status}", **fields
        )

    async def work(self, member: str, task: str, output: str) -> None:
        async with self.turn(member, task):
            await self.task(task, "IN_PROGRESS")
            await self.task(task, "COMPLETED", output=output)

    async def read_mail(self) -> None:
        unread = (await self._api.execute(_UNREAD, id=self._id))["run"]["messages"]["nodes"]
        if unread:
            await self.do("acknowledgeMessages", messageIds=[message["messageId"] for message in unread])

    async def complete(self, summary: str) -> None:
        await self.read_mail()
        await self.do("completeRun", summary=summary)


async def _research(run: _Run) -> None:
    await run.create("Find out what customers need from an invoice export", "researcher", "designer")
    await run.plan(
        ("survey", "researcher", "Read the support tickets that ask for an export"),
        ("design", "designer", "Propose the columns and the endpoint"),
    )
    async with run.turn("researcher", "survey"):
        await run.task("survey", "IN_PROGRESS")
        await run.do(
            "mapSubagentSession",
            sessionId=run.session("ticket-search"),
            parentSessionId=run.session("researcher"),
            title="Search the ticket archive",
        )
        await run.task("survey", "COMPLETED", output="Most tickets want one row per line item, with its tax.")
    async with run.turn("designer", "design"):
        await run.do(
            "requestApproval",
            approvalId="export-design",
            memberId="designer",
            taskId="design",
            title="Design of the export",
            content="GET /invoices.csv?month=, one row per line item, with amounts in minor units.",
        )
    await run.do("decideApproval", approvalId="export-design", decision="APPROVE")
    await run.complete("Agreed on GET /invoices.csv, with one row per line item.")


async def _failed_attempt(run: _Run) -> None:
    await run.create("Build the export", "developer", continues=1)
    await run.plan(("endpoint", "developer", "Write the endpoint"))
    async with run.turn("developer", "endpoint", error="The sandbox ran out of memory."):
        await run.task("endpoint", "IN_PROGRESS")
    await run.do("failRun", reason="A month of invoices does not fit in memory.")


async def _build(run: _Run) -> None:
    await run.create("Build the export, streaming the rows", "developer", "reviewer", continues=1)
    await run.plan(
        ("endpoint", "developer", "Write the endpoint"), ("review", "reviewer", "Review the change")
    )
    await run.do("sendGroupMessage", messageId="encoding", text="Make sure that accents survive in Excel.")
    await run.do(
        "sendMessage",
        messageId="byte-order-mark",
        fromMemberId="coordinator",
        toMemberId="developer",
        text="Start the file with a UTF-8 byte order mark.",
    )
    await run.work("developer", "endpoint", "The rows come from a server-side cursor.")
    await run.work("reviewer", "review", "Approved, with one more test for credit notes.")
    await run.complete("The export is merged behind a feature flag.")


async def _release(run: _Run) -> None:
    await run.create("Release the export", "writer", "operator", continues=3, approvalPolicy="USER")
    await run.plan(("guide", "writer", "Write the help page"), ("rollout", "operator", "Turn the flag on"))
    await run.start("writer", "guide")
    await run.task("guide", "IN_PROGRESS")
    async with run.turn("operator", "propose"):
        await run.do(
            "requestApproval",
            approvalId="rollout-plan",
            memberId="operator",
            title="Rollout plan",
            content="A tenth of the accounts on Monday, and the rest on Thursday.",
        )
    await run.do("sendGroupMessage", messageId="changelog", text="Please mention it in the changelog too.")
