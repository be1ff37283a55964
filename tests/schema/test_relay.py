"""The schema follows Relay: its compiler takes it, and its runtime pages and refetches with it."""

import asyncio
import json
import subprocess

from runroster.schema.root import schema
from support import node
from support.clients import workers

PACKAGES = ("graphql@17.2.0", "relay-compiler@21.0.1", "relay-runtime@21.0.1")
CONFIGURATION = {"src": ".", "schema": "schema.graphql", "language": "javascript", "eagerEsModules": False}
DOCUMENTS = """
import { graphql } from "relay-runtime";

export const timelineQuery = graphql`
  query timelineQuery($conversationId: String!, $count: Int = 20) {
    conversation(conversationId: $conversationId) {
      title
      lastEventSequence
      ...timeline_conversation @arguments(count: $count)
    }
  }
`;

export const conversationFragment = graphql`
  fragment timeline_conversation on Conversation
  @refetchable(queryName: "timelinePageQuery")
  @argumentDefinitions(
    count: { type: "Int", defaultValue: 20 }
    cursor: { type: "String" }
    status: { type: "[RunStatus!]" }
  ) {
    runs(first: $count, after: $cursor, status: $status) @connection(key: "timeline_runs") {
      edges {
        node {
          id
          ...timeline_run
        }
      }
    }
  }
`;

export const runFragment = graphql`
  fragment timeline_run on Run @refetchable(queryName: "timelineRunQuery") {
    number
    status
    goal
    continuedFrom {
      number
    }
    view {
      phase
    }
    members {
      memberId
      status
    }
  }
`;
"""
# Does with relay-runtime what the hooks do, and prints what a component would get from the store each time.
RELAY_SESSION = """
import relay from "relay-runtime";
import timelineQuery from "../__generated__/timelineQuery.graphql.js";
import pageQuery from "../__generated__/timelinePageQuery.graphql.js";
import runQuery from "../__generated__/timelineRunQuery.graphql.js";
import conversationFragment from "../__generated__/timeline_conversation.graphql.js";
import runFragment from "../__generated__/timeline_run.graphql.js";

const headers = { "Content-Type": "application/json", Authorization: `Bearer ${process.argv[3]}` };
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


async def test_relay_compiles_the_fragments_and_pages_filters_and_refetches_with_them(api, tmp_path):
    await api.do("createConversation", conversationId="c")
    for number, ending in enumerate(("failRun", "completeRun", "failRun", "cancelRun"), start=1):
        await api.do("createRun", conversationId="c", runId=f"r{number}")
        await api.do(ending, runId=f"r{number}")
    team = workers(w="writer")
    await api.do(
        "createRun", conversationId="c", runId="r5", continuedFromRunId="r2", goal="Ship", workers=team
    )
    (tmp_path / "node_modules").symlink_to(node.install(*PACKAGES) / "node_modules")
    (tmp_path / "schema.graphql").write_text(schema.as_str(), encoding="utf-8")
    (tmp_path / "timeline.js").write_text(DOCUMENTS)
    (tmp_path / "package.json").write_text(json.dumps({"relay": CONFIGURATION}))
    command = ["node_modules/.bin/relay-compiler"]
    compiler = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert compiler.returncode == 0, compiler.stdout + compiler.stderr

    seen = json.loads(await asyncio.to_thread(node.run, tmp_path, RELAY_SESSION, api.url, api.token))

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
