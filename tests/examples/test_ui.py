"""The JavaScript examples, with the versions that their package.json pins."""

import asyncio
import json
import shutil
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest

from runroster.db.access import tokens
from runroster.schema.root import schema
from support import node
from support.clients import workers

# Does with relay-runtime what the hooks do, and prints what a component would get from the store each time.
RELAY_SESSION = """
import relay from "relay-runtime";
import timelineQuery from "./__generated__/timelineQuery.graphql.js";
import pageQuery from "./__generated__/timelinePageQuery.graphql.js";
import runQuery from "./__generated__/timelineRunQuery.graphql.js";
import conversationFragment from "./__generated__/timeline_conversation.graphql.js";
import runFragment from "./__generated__/timeline_run.graphql.js";

const headers = { "Content-Type": "application/json", Authorization: `Bearer ${process.env.RUNROSTER_TOKEN}` };
async function post({ text }, variables) {
  const body = JSON.stringify({ query: text, variables });
  const answer = await (await fetch(process.argv[2], { method: "POST", headers, body })).json();
  if (answer.errors) throw new Error(JSON.stringify(answer.errors));
  return answer;
}
const environment = new relay.Environment({ network: relay.Network.create(post) });
const load = (query, variables) => relay.fetchQuery(environment, query, variables).toPromise();
const read = (fragment, key) => environment.lookup(relay.getSelector(fragment, key)).data;
const runsOf = (key) => read(conversationFragment, key).runs.edges.map(({ node }) => read(runFragment, node));

const { conversation } = await load(timelineQuery, { conversationId: "c", count: 2 });
const pages = [runsOf(conversation)];
for (let now; (now = read(conversationFragment, conversation)).runs.pageInfo.hasNextPage; ) {
  await load(pageQuery, { id: now.id, count: 2, cursor: now.runs.pageInfo.endCursor });
  pages.push(runsOf(conversation));
}
const { id } = read(conversationFragment, conversation);
const failed = runsOf((await load(pageQuery, { id, status: ["FAILED"] })).node);
await post({ text: 'mutation { pauseRun(input: {runId: "r5"}) { changed } }' });
await load(runQuery, { id: pages[0][0].id });
console.log(JSON.stringify({ pages, failed, refetched: runsOf(conversation)[0] }));
"""


@pytest.fixture
def ui(examples, tmp_path):
    """A copy of the folder, as after `npm install`, beside the schema of the code under test."""
    pinned = json.loads((examples / "ui/package.json").read_text())["dependencies"]
    installed = node.install(*(f"{name}@{version}" for name, version in pinned.items()), major=20)
    folder = tmp_path / "examples/ui"
    shutil.copytree(examples / "ui", folder, ignore=shutil.ignore_patterns("node_modules", "__generated__"))
    (folder / "node_modules").symlink_to(installed / "node_modules")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/schema.graphql").write_text(schema.as_str(), encoding="utf-8")
    return folder


class Wire:
    """A TCP proxy whose connections can be cut. While it is down, it drops new ones."""

    def __init__(self, port):
        self.up = True
        self.dropped = asyncio.Event()
        self._port = port
        self._writers = []

    def cut(self):
        self.up = False
        for writer in self._writers:
            writer.transport.abort()

    async def carry(self, reader, writer):
        if not self.up:
            writer.close()
            self.dropped.set()
            return
        self._writers.append(writer)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    @staticmethod
    async def _copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)


async def printed(process):
    return json.loads(await asyncio.wait_for(process.stdout.readline(), 30))


async def ended(process):
    output, errors = await asyncio.wait_for(process.communicate(), 30)
    return process.returncode, output.decode(), errors.decode()


async def test_relay_compiles_the_fragments_and_pages_filters_and_refetches_with_them(ui, api, launch):
    await api.do("createConversation", conversationId="c")
    for number, ending in enumerate(("failRun", "completeRun", "failRun", "cancelRun"), start=1):
        await api.do("createRun", conversationId="c", runId=f"r{number}")
        await api.do(ending, runId=f"r{number}")
    team = workers(w="writer")
    await api.do(
        "createRun", conversationId="c", runId="r5", continuedFromRunId="r2", goal="Ship", workers=team
    )
    compiler = subprocess.run(["npm", "run", "relay"], cwd=ui, capture_output=True, text=True, timeout=60)
    assert compiler.returncode == 0, compiler.stdout + compiler.stderr
    (ui / "session.mjs").write_text(RELAY_SESSION)

    status, output, errors = await ended(await launch(api.token, "node", ui / "session.mjs", api.url))

    assert (status, errors) == (0, ""), errors
    seen = json.loads(output)
    assert [[run["number"] for run in page] for page in seen["pages"]] == [
        [5, 4],
        [5, 4, 3, 2],
        [5, 4, 3, 2, 1],
    ]
    assert [run["number"] for run in seen["failed"]] == [3, 1]
    assert seen["pages"][0][0]["status"] == "RUNNING"
    assert seen["refetched"] == await api.run("r5", "id") | {
        "number": 5,
        "status": "PAUSED",
        "goal": "Ship",
        "continuedFrom": {"number": 2},
        "view": {"phase": "PAUSED"},
        "members": [{"memberId": "coordinator", "status": "IDLE"}, {"memberId": "writer", "status": "IDLE"}],
    }


async def test_follow_prints_each_event_after_its_read_once_across_a_lost_connection(ui, server, api, launch):
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r")
    reader = await server.client("reader")
    wire = Wire(urlsplit(server.url).port)
    async with await asyncio.start_server(wire.carry, "127.0.0.1", 0) as proxy:
        url = f"ws://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/graphql"
        follow = await launch(reader.token, "node", ui / "follow.mjs", "c", url)
        assert await printed(follow) == {
            "lastEventSequence": 2,
            "runs": {"nodes": [{"runId": "r", "status": "RUNNING"}]},
        }
        await api.do("pauseRun", runId="r")
        events = [await printed(follow)]

        wire.cut()
        await api.do("resumeRun", runId="r")
        await api.do("cancelRun", runId="r")
        await asyncio.wait_for(wire.dropped.wait(), 30)
        wire.up = True
        events += [await printed(follow), await printed(follow)]
        await api.do("deleteConversation", conversationId="c")

        assert (await ended(follow))[:2] == (0, "")
    assert [(event["sequence"], event["details"]["status"]) for event in events] == [
        (3, "PAUSED"),
        (4, "RUNNING"),
        (5, "CANCELLED"),
    ]


async def test_follow_gives_up_when_its_token_is_revoked(ui, server, api, launch):
    await api.do("createConversation", conversationId="c")
    reader = await server.client("reader")
    follow = await launch(reader.token, "node", ui / "follow.mjs", "c", server.url.replace("http", "ws"))
    await printed(follow)
    await api.do("createRun", conversationId="c", runId="r")
    await printed(follow)

    await tokens.revoke(server.database, reader.name)

    assert await ended(follow) == (1, "", "The token has expired or been revoked.\n")


async def test_follow_names_an_unknown_conversation(ui, api, launch):
    follow = await launch(api.token, "node", ui / "follow.mjs", "c", api.url.replace("http", "ws"))
    assert await ended(follow) == (1, "", 'There is no Conversation "c".\n')
