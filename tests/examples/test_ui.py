"""The Apollo data layer in examples/ui, in Chromium with a tenant's token, against a server in its own process."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import async_playwright

from runroster.db.access import tokens
from runroster.db.actors import Scope
from support import databases, node, teams
from support.commands import Commands

QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# What an application does. It shows only what its watchers were last given, as a screen would.
APPLICATION = """async ({ url, runId, options }) => {
  const { Roster, followConversations, followRun } = await import("./dist/roster.js");
  window.shown = { events: [], retries: [], ends: {} };
  const onRetry = (error) => shown.retries.push(error.message);
  window.roster = new Roster({ url, getToken: () => window.token, onRetry });
  window.list = followConversations(roster, options);
  window.run = followRun(roster, runId, { ...options, onEvent: (event) => shown.events.push(event.sequence) });
  for (const [name, following] of Object.entries({ list, run })) {
    following.watch().subscribe(({ data }) => (shown[name] = data));
    following.done.then(() => (shown.ends[name] = "done"), (error) => (shown.ends[name] = error.message));
  }
}"""
AS_JSON = """() => JSON.stringify(
  shown, (key, value) => typeof value === "bigint" ? JSON.rawJSON(`${value}`) : value
)"""


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def origin(examples, tmp_path_factory):
    """Where a copy of the folder is served, after `npm install` and `npm run build`."""
    package = json.loads((examples / "ui/package.json").read_text())
    pinned = package["dependencies"] | package["devDependencies"]
    installed = node.install(*(f"{name}@{version}" for name, version in pinned.items()))
    folder = tmp_path_factory.mktemp("examples") / "ui"
    shutil.copytree(examples / "ui", folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (folder / "node_modules").symlink_to(installed / "node_modules")
    (folder / "index.html").write_text('<link rel="icon" href="data:,">')
    build = subprocess.run(["npm", "run", "build"], cwd=folder, capture_output=True, text=True, timeout=60)
    assert build.returncode == 0, build.stdout + build.stderr
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=folder)) as files:
        threading.Thread(target=files.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{files.server_address[1]}"
        files.shutdown()


def comparable(value):
    """Without cursors, which the edges that a feed added lack, and with times as a Date prints them."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key != "pageInfo"}
    if isinstance(value, list):
        return list(map(comparable, value))
    return re.sub(r"(\.\d{3})\d{3}\+00:00$", r"\1Z", value) if isinstance(value, str) else value


class Ui:
    """A page that follows the tenant `acme`, its server, and the operations that have passed between them."""

    def __init__(self, page, commands, database):
        self.page, self._commands, self._database = page, commands, database
        self.requests, self.complaints, self._documents = Counter(), [], {}
        self.servers = ExitStack()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._token_names = (f"browser-{number}" for number in range(10))
        page.on("websocket", lambda each: each.on("framesent", self._note_frame))
        page.on("pageerror", lambda error: self.complaints.append(error.message))
        page.on("console", self._note_message)

    def _note_frame(self, text):
        if (frame := json.loads(text))["type"] == "subscribe":
            self.requests[frame["payload"]["operationName"]] += 1
            self._documents[frame["payload"]["operationName"]] = frame["payload"]["query"]

    def _note_message(self, message):
        if message.type in ("warning", "error") and "WebSocket connection" not in message.text:
            self.complaints.append(message.text)

    async def start_server(self):
        serving = self._commands.serving("--port", str(self._port))
        self._server = await asyncio.to_thread(self.servers.enter_context, serving)

    async def stop_server(self):
        await asyncio.to_thread(self.servers.close)

    async def give_token(self):
        self.token_name = next(self._token_names)
        self._token = await tokens.create(self._database, self.token_name, "user", Scope("acme", None))
        await self.page.evaluate("token => { window.token = token }", self._token)

    async def open(self, run_id, **options):
        self._run_id = run_id
        await self.start_server()
        await self.give_token()
        url = self._server.url.replace("http", "ws")
        await self.page.evaluate(APPLICATION, {"url": url, "runId": run_id, "options": options})
        await self.until(lambda shown: shown.get("list") and shown.get("run") and self.requests["Events"])

    async def shown(self):
        return comparable(json.loads(await self.page.evaluate(AS_JSON)))

    async def until(self, condition):
        async def holds():
            assert self.complaints == []
            return condition(shown := await self.shown()) and shown

        return await databases.until(holds, 60)

    async def fresh(self, name, **variables):
        """What the server answers now to a document of the page's, with no cache in between."""
        response = await asyncio.to_thread(self._server.post, self._token, self._documents[name], **variables)
        return comparable(response.json()["data"])

    async def is_right(self, conversations=100):
        """Waits until the page shows what a fresh read gives, of so many Conversations and of the whole Run."""
        deadline = asyncio.get_running_loop().time() + 30
        while True:
            fresh = [
                await self.fresh("Conversations", first=conversations),
                await self.fresh("Run", runId=self._run_id, first=100),
            ]
            shown = await self.shown()
            assert self.complaints == []
            if [shown["list"], shown["run"]] == fresh or asyncio.get_running_loop().time() > deadline:
                assert [shown["list"], shown["run"]] == fresh
                return shown


@pytest.fixture
async def ui(origin, database_url, local):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        page = await browser.new_page()
        await page.goto(origin)
        made = Ui(page, Commands(database_url=database_url, cors_origins=origin), local.database)
        with made.servers:
            yield made
            await browser.close()


@pytest.fixture
async def team(local, sql):
    """The Run `r2` of acme's Conversation `c`. It continues `r1`, whose members have the same names."""
    await local.do("createConversation", conversationId="c", tenant="acme")
    await (await teams.create(local, sql, "r1")).do("cancelRun")
    return await teams.create(local, sql, "r2", continuedFromRunId="r1")


def listed(shown):
    return [edge["node"]["conversationId"] for edge in shown["list"]["conversations"]["edges"]]


async def create(local, *conversation_ids, tenant="acme"):
    for conversation_id in conversation_ids:
        await local.do("createConversation", conversationId=conversation_id, tenant=tenant)


async def test_the_cache_equals_a_fresh_read_through_a_respawn_deletions_and_a_restart(ui, team, local, sql):
    await create(local, "doomed", "doomed-offline", "quiet")
    await databases.move_clock(sql, 5)
    await ui.open("r2")
    began_after = (await local.conversation("c", "lastEventSequence"))["lastEventSequence"]
    assert listed(await ui.is_right()) == ["quiet", "doomed-offline", "doomed", "c"]

    await team.plan(teams.task("draft", "ann"), teams.task("check", "bob", after=["draft"]))
    (wake,) = await team.claim()
    await team.move("draft", "IN_PROGRESS", asTurn=teams.turn_of(wake))
    await team.ask("plan", taskId="draft")
    await team.do("pauseRun")
    assert listed(await ui.is_right())[0] == "c"

    await team.do("resumeRun")
    respawn = {"sessionId": "ann-again", "memberId": "ann", "replacesSessionId": "r2-ann"}
    await team.do("mapWorkerSessions", workers=[respawn, {"sessionId": "cy", "memberId": "cy"}])
    await team.do("updateRun", metadataPatch={"traceId": 2**64 + 1})
    run = (await ui.is_right())["run"]["run"]
    assert [member["session"]["sessionId"] for member in run["members"]] == ["c", "r2-bob", "ann-again", "cy"]
    assert run["metadata"] == {"traceId": 2**64 + 1}
    assert await ui.page.evaluate("shown.run.run.turns.edges[0].node.startedAt instanceof Date")

    await local.do("deleteRun", runId="r1")
    await local.do("deleteConversation", conversationId="doomed")
    await create(local, "of-another-tenant", tenant="bolt")
    await create(local, "new")
    shown = await ui.is_right()
    assert (listed(shown), shown["run"]["run"]["continuedFrom"]) == (
        ["new", "c", "quiet", "doomed-offline"],
        None,
    )
    assert ui.requests == {"Changes": 1, "Conversations": 1, "Position": 1, "Run": 1, "Events": 1}

    await ui.stop_server()
    await team.do("decideApproval", approvalId="plan", decision="APPROVE")
    await team.read_all()
    await local.do("deleteConversation", conversationId="doomed-offline")
    await local.do("updateConversation", conversationId="quiet", title="Renamed offline")
    await ui.start_server()
    await ui.is_right()

    await team.do("cancelRun")
    await (await teams.create(local, sql, "r3")).start("ann")
    shown = await ui.is_right()
    own = [event["sequence"] for event in await team.nodes("events(first: 100)", "sequence")]
    assert shown["events"] == [sequence for sequence in own if sequence > began_after]
    # The restart cost a new subscription each, and one read of the list, whose feed has no history.
    assert ui.requests == {"Changes": 2, "Conversations": 2, "Position": 1, "Run": 1, "Events": 2}

    await team.do("deleteRun")
    assert (await ui.is_right())["run"] == {"run": None}
    await ui.until(lambda shown: shown["ends"] == {"run": "done"})
    assert ui.requests.total() == 8


async def test_pages_fit_together_while_rows_arrive_and_move(ui, team, local, sql):
    await create(local, *"defgh")
    # With nobody working, the watchdog would add a notice of its own.
    await team.start("ann")
    await team.plan(*(teams.task(f"t{number}") for number in range(5)))
    await databases.move_clock(sql, 5)
    await ui.open("r2", pageSize=3)

    # One of the last page moves to the top, and a task is added beyond the page that is loaded.
    await local.do("updateConversation", conversationId="d", title="Back")
    await team.plan(teams.task("t5"))
    await team.move("t4", "CANCELLED")
    shown = await ui.until(lambda shown: len(shown["events"]) == 2 and listed(shown)[:2] == ["c", "d"])
    assert [edge["node"]["taskId"] for edge in shown["run"]["run"]["tasks"]["edges"]] == ["t0", "t1", "t2"]

    # The pages are asked for while Events are arriving, and once more than there are pages.
    async def add_tasks():
        for number in range(6, 20):
            await team.plan(teams.task(f"t{number}"))

    load_some = (
        "Promise.all([list.loadMore(), list.loadMore(), run.loadMore('tasks'), run.loadMore('tasks')])"
    )
    await asyncio.gather(add_tasks(), ui.page.evaluate(load_some))
    await ui.page.evaluate("Promise.all(Array.from({ length: 6 }, () => run.loadMore('tasks')))")
    shown = await ui.is_right()
    assert (listed(shown), len(shown["run"]["run"]["tasks"]["edges"])) == (list("cdhgfe"), 20)

    await local.do("deleteConversation", conversationId="c", cancelLiveRun=True)
    assert (await ui.is_right())["run"] == {"run": None}
    assert ui.requests["Run"] == 1


async def undo_last_writes(sql):
    """As a failover to a standby that lacked them would. They added a task and changed the title."""
    await sql.execute(
        """DELETE FROM agent_org_tasks WHERE task_id = 'lost';
        UPDATE agent_org_conversations SET last_event_sequence = last_event_sequence - 2, title = NULL;
        UPDATE agent_org_sessions SET title = NULL;
        DELETE FROM agent_org_events WHERE sequence > (SELECT last_event_sequence FROM agent_org_conversations)"""
    )


async def test_what_the_database_has_lost_leaves_the_cache_whether_it_was_connected_or_not(
    ui, team, local, sql
):
    async def write():
        await team.plan(teams.task("lost"))
        await local.do("updateConversation", conversationId="c", title="Lost")
        assert (await ui.is_right())["run"]["run"]["tasks"]["edges"]

    await ui.open("r2")
    await write()
    await undo_last_writes(sql)
    shown = await ui.is_right()
    assert any("gone back in time" in message for message in shown["retries"])

    # Here the numbers are given to other Events, and the server cannot know what the page was sent.
    await write()
    await ui.stop_server()
    await undo_last_writes(sql)
    for title in ("One", "Two", "Three"):
        await local.do("updateConversation", conversationId="c", title=title)
    await ui.start_server()
    assert (await ui.is_right())["run"]["run"]["tasks"]["edges"] == []


async def test_a_stall_shows_with_no_event_and_a_dead_token_is_replaced_or_ends_the_feeds(
    ui, team, local, sql
):
    await team.send("hello")
    await ui.open("r2", clockSeconds=0.2)
    await databases.pass_time(sql, 61)
    await ui.until(lambda shown: shown["run"]["run"]["view"]["stalls"] == ["UNCLAIMED_MAIL"])

    first = ui.token_name
    await ui.give_token()
    await tokens.revoke(local.database, first)
    await ui.until(lambda shown: shown["retries"])
    await team.send("again")
    await ui.is_right()

    await tokens.revoke(local.database, ui.token_name)
    ends = (await ui.until(lambda shown: len(shown["ends"]) == 2))["ends"]
    assert all(
        message.startswith("The token is unknown, has expired or has been revoked")
        for message in ends.values()
    )
