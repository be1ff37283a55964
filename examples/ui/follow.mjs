// Reads a Conversation, then prints every later Event once and in order, across lost connections.
import { createClient } from "graphql-ws";
import WebSocket from "ws"; // A browser has its own.

const [conversationId, url = "ws://127.0.0.1:8000/graphql"] = process.argv.slice(2);

const READ = `query ($conversationId: String!) {
  conversation(conversationId: $conversationId) {
    lastEventSequence
    runs(first: 20) { nodes { runId status } }
  }
}`;
const FEED = `subscription ($conversationId: String!, $after: Int!) {
  conversationEvents(conversationId: $conversationId, afterSequence: $after) { sequence kind details }
}`;

const client = createClient({
  url,
  webSocketImpl: WebSocket,
  connectionParams: { Authorization: `Bearer ${process.env.RUNROSTER_TOKEN ?? ""}` },
  // The client's own retry would subscribe with the first afterSequence again, and so repeat Events.
  retryAttempts: 0,
});

async function* answers(query, variables) {
  for await (const { data, errors } of client.iterate({ query, variables })) {
    if (errors) throw errors;
    yield data;
  }
}

// A failure is a list of GraphQL errors, or a socket's error or close event. Close codes from 4400 blame the client.
const mayPass = (failure) =>
  Array.isArray(failure)
    ? failure[0].extensions.code === "UNAVAILABLE"
    : failure.target instanceof WebSocket && !(failure.code >= 4400);

const describe = (failure) => failure[0]?.message || failure.reason || failure.message || "Connection lost.";

async function retrying(work) {
  for (;;) {
    try {
      return await work();
    } catch (failure) {
      console.error(describe(failure));
      if (!mayPass(failure)) process.exit(1);
      await new Promise((resolve) => setTimeout(resolve, 500 + Math.random() * 1000));
    }
  }
}

let after;

await retrying(async () => {
  for await (const { conversation } of answers(READ, { conversationId })) {
    if (!conversation) throw new Error(`There is no Conversation ${JSON.stringify(conversationId)}.`);
    console.log(JSON.stringify(conversation));
    after = conversation.lastEventSequence;
  }
});

// The feed ends when the Conversation is deleted.
await retrying(async () => {
  for await (const { conversationEvents: event } of answers(FEED, { conversationId, after })) {
    console.log(JSON.stringify(event));
    after = event.sequence;
  }
});
await client.dispose();
