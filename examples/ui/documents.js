// What is read, and what the feeds send. Each type's fields are listed once, so a feed updates all that a read gave.
import { gql } from "@apollo/client";

// Leave out Turn.leaseExpiresAt: a heartbeat moves it, and makes no Event.
const FIELDS = {
  Run: [
    ...["runId", "number", "status", "pausedBy", "goal", "summary", "endReason", "metadata"],
    ...["createdAt", "completedAt", "continuedFrom { id number }"],
  ],
  RunView: ["phase", "blockers", "stalls", "openTasks", "completedTasks", "unreadMessages", "pendingApprovals"],
  Member: ["memberId", "role", "status", "unreadMessages", "wakeState", "session { id sessionId agentId }"],
  Session: ["sessionId", "role", "memberId", "agentId", "title", "replacedBy { id sessionId }", "activeTurn { id }"],
  Turn: [
    ...["turnId", "sessionId", "memberId", "status", "stopReason", "error", "metadata"],
    ...["createdAt", "startedAt", "finishedAt"],
  ],
  Task: ["taskId", "subject", "status", "ownerMemberId", "blockedBy", "requiresApproval", "output", "updatedAt"],
  Message: ["messageId", "sender", "actor", "fromMemberId", "toMemberId", "text", "createdAt", "readAt"],
  Approval: ["approvalId", "memberId", "taskId", "title", "content", "status", "feedback", "decidedBy", "decidedAt"],
};

// Each list of a Run: the type in it, and the kind of Event that tells of a new one.
export const LISTS = {
  sessions: { type: "Session", addedBy: "SESSION_MAPPED" },
  turns: { type: "Turn", addedBy: "TURN_STATUS_CHANGED" },
  tasks: { type: "Task", addedBy: "TASK_CHANGED" },
  messages: { type: "Message", addedBy: "MESSAGE_SENT" },
  approvals: { type: "Approval", addedBy: "APPROVAL_CHANGED" },
};

const fieldsOf = (type) => `id ${FIELDS[type].join(" ")}`;
const page = (node) => `edges { node { ${node} } } pageInfo { hasNextPage endCursor }`;

// GraphQL refuses one name with two types, such as the `status` of a Task and of a Turn, so every field gets an alias.
// The cache stores a field under its real name.
const asSubject = (type) =>
  `... on ${type} { ${FIELDS[type].map((field) => `${type}_${field.split(" ")[0]}: ${field}`).join(" ")} }`;

// This latestRun has no `id`, so it is stored inside its Conversation. The Run's own entry then has a single writer,
// the feed of Events, and a late answer on the other feed cannot put an older status there.
const CONVERSATION = `
  id conversationId title labels metadata runCount createdAt lastActivityAt
  latestRun @connection(key: "summary") { runId number status }`;

export const CONVERSATIONS = gql(`
  query Conversations($first: Int, $after: String) {
    conversations(orderBy: ACTIVITY, first: $first, after: $after) { ${page(CONVERSATION)} }
  }`);

export const CHANGES = gql(`
  subscription Changes { conversationChanges { deletedId conversation { ${CONVERSATION} } } }`);

export const RUN = gql(`
  query Run($runId: String!, $first: Int) {
    run(runId: $runId) {
      ${fieldsOf("Run")}
      lastActivityAt
      view { ${fieldsOf("RunView")} }
      members { ${fieldsOf("Member")} }
      ${Object.entries(LISTS)
        .map(([list, { type }]) => `${list}(first: $first) { ${page(fieldsOf(type))} }`)
        .join(" ")}
    }
  }`);

export const NEXT_PAGE = Object.fromEntries(
  Object.entries(LISTS).map(([list, { type }]) => [
    list,
    gql(`
      query NextPage($runId: String!, $first: Int, $after: String) {
        run(runId: $runId) { id ${list}(first: $first, after: $after) { ${page(fieldsOf(type))} } }
      }`),
  ]),
);

export const POSITION = gql(`
  query Position($runId: String!) {
    run(runId: $runId) { conversation { conversationId events(last: 1) { nodes { sequence createdAt } } } }
  }`);

// A stall can begin, and a back-off can end, by the clock alone.
export const CLOCKED = gql(`
  query Clocked($runId: String!) { run(runId: $runId) { id view { id stalls } members { id wakeState } } }`);

export const EVENTS = gql(`
  subscription Events($conversationId: String!, $after: Int!) {
    conversationEvents(conversationId: $conversationId, afterSequence: $after) {
      sequence kind createdAt actor details deletedId
      run { id lastActivityAt }
      subjects { id ${Object.keys(FIELDS).map(asSubject).join(" ")} }
    }
  }`);
