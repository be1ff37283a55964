"""One Run with the members `coordinator`, `ann` and `bob`, and short ways to work in it.

The coordinator's Session is the Conversation's id, and a worker's is like `r1-ann`.
"""

import itertools

from support import databases

WAKE = "memberId attempt messages { messageId } turn { turnId run { runId } session { sessionId } }"
QUIET = {
    "phase": "COORDINATING",
    "blockers": [],
    "activeTurns": 0,
    "openTasks": 0,
    "completedTasks": 0,
    "unreadMessages": 0,
    "pendingApprovals": 0,
}

_numbers = itertools.count(1)


async def create(api, sql, run_id="r1", conversation_id="c", **options):
    team = Team(api, sql, run_id, conversation_id)
    await api.do("createConversation", conversationId=conversation_id)
    workers = [{"sessionId": team.session(member), "memberId": member} for member in ("ann", "bob")]
    await team.do("createRun", conversationId=conversation_id, workers=workers, **options)
    return team


def turn_of(wake):
    return {"sessionId": wake["turn"]["session"]["sessionId"], "turnId": wake["turn"]["turnId"]}


def mail_of(wake):
    return [message["messageId"] for message in wake["messages"]]


def message(message_id, to="ann", **others):
    """The input of `sendMessage`."""
    return {"messageId": message_id, "fromMemberId": "coordinator", "toMemberId": to, "text": "Hi"} | others


def task(task_id, owner=None, after=None):
    return {"taskId": task_id, "subject": f"Do {task_id}", "ownerMemberId": owner, "blockedBy": after}


def request(approval_id, member="ann", **others):
    """The input of `requestApproval`."""
    return {"approvalId": approval_id, "memberId": member, "title": "Plan", "content": "The plan"} | others


class Team:
    def __init__(self, api, sql, run_id, conversation_id):
        self.api, self.sql, self.run_id, self.conversation_id = api, sql, run_id, conversation_id

    def through(self, api):
        """The same Run, with another token or on another replica."""
        return Team(api, self.sql, self.run_id, self.conversation_id)

    def session(self, member):
        return self.conversation_id if member == "coordinator" else f"{self.run_id}-{member}"

    async def do(self, name, selection="changed", /, **input):
        return await self.api.do(name, selection, runId=self.run_id, **input)

    async def refusal(self, name, /, **input):
        """The extensions of a refusal, which must have changed nothing."""
        before = await databases.snapshot(self.sql)
        extensions = await self.api.refusal(name, runId=self.run_id, **input)
        assert await databases.snapshot(self.sql) == before
        return extensions

    async def code(self, name, /, **input):
        return (await self.refusal(name, **input))["code"]

    async def repeats(self, name, /, **input):
        """Asserts that the mutation succeeds and changes nothing."""
        before = await databases.snapshot(self.sql)
        assert await self.do(name, **input) == {"changed": False}
        assert await databases.snapshot(self.sql) == before

    async def send(self, message_id, to="ann", **others):
        return await self.do("sendMessage", **message(message_id, to, **others))

    async def plan(self, *tasks):
        await self.do("createTasks", tasks=list(tasks))

    async def move(self, task_id, status, **others):
        await self.do("updateTask", taskId=task_id, status=status, **others)

    async def ask(self, approval_id, member="ann", **others):
        await self.do("requestApproval", **request(approval_id, member, **others))

    async def start(self, member, turn_id="t", *, queued=False, **options):
        turn = {"sessionId": self.session(member), "turnId": turn_id}
        await self.do("queueTurn" if queued else "startTurn", **turn, **options)
        return turn

    async def finish(self, turn, outcome="COMPLETED"):
        return await self.api.do("finishTurn", **turn, outcome=outcome)

    async def claim(self, **options):
        """The wakes of a new claim, in any Run."""
        options.setdefault("claimId", f"claim-{next(_numbers)}")
        return (await self.api.do("claimWakes", f"wakes {{ {WAKE} }}", **options))["wakes"]

    async def woken(self, **options):
        return sorted((wake["memberId"], wake["attempt"]) for wake in await self.claim(**options))

    async def fail_wakes(self, count):
        """Lets the one member who is due fail that many wakes, waiting out each back-off."""
        for _ in range(count):
            await databases.pass_time(self.sql, 300)
            (wake,) = await self.claim()
            await self.finish(turn_of(wake), "FAILED")

    async def read_all(self):
        unread = await self.nodes("messages(unreadOnly: true, first: 100)", "messageId")
        await self.do("acknowledgeMessages", messageIds=[node["messageId"] for node in unread])

    async def get(self, selection):
        (value,) = (await self.api.run(self.run_id, selection)).values()
        return value

    async def nodes(self, connection, selection):
        return (await self.get(f"{connection} {{ nodes {{ {selection} }} }}"))["nodes"]

    async def view(self):
        return await self.get(f"view {{ {' '.join(QUIET)} }}")

    async def unread(self):
        """(recipient, the kind of a system notice or else the message's id), oldest first."""
        nodes = await self.nodes("messages(unreadOnly: true, first: 100)", "toMemberId messageId metadata")
        return [(node["toMemberId"], node["metadata"].get("notice", node["messageId"])) for node in nodes]

    async def statuses(self, kind):
        """By id, for the kind `task`, `approval`, `turn` or `member`."""
        selection = f"{kind}Id status"
        members = kind == "member"
        nodes = await (
            self.get(f"members {{ {selection} }}") if members else self.nodes(f"{kind}s", selection)
        )
        return {node[f"{kind}Id"]: node["status"] for node in nodes}

    async def events(self, kind=None):
        selection = "events(last: 100) { nodes { sequence kind actor details } }"
        nodes = (await self.api.conversation(self.conversation_id, selection))["events"]["nodes"]
        return [node for node in nodes if kind in (None, node["kind"])]
