// One Run with its members and lists, kept live by its Conversation's Events: read, then subscribe from before the read.
import { addToList, evict } from "./cache.js";
import { CLOCKED, EVENTS, LISTS, NEXT_PAGE, POSITION, RUN } from "./documents.js";
import { codeOf } from "./roster.js";

const EVENTS_BETWEEN_COLLECTIONS = 100;
// After the database has gone back in time, a sequence may be from the future and a Conversation may be gone.
const CODES_THAT_VOID_THE_CACHE = ["HISTORY_CHANGED", "INVALID_INPUT", "NOT_FOUND"];

class HistoryChanged extends Error {
  message = "The Events that the cache was built from are no longer the stored ones.";
}

// `onEvent` gets each later Event of the Run once, in order, after the cache has it.
export function followRun(roster, runId, { pageSize = 50, clockSeconds = 30, onEvent = () => {} } = {}) {
  const { cache } = roster;
  const cached = () => cache.readQuery({ query: RUN, variables: { runId } })?.run;
  // The Run's global id, its Conversation's id, and the last Event that the cache has. Null while the Run must be read.
  let position = null;

  async function read(query, variables = {}) {
    variables = { runId, first: pageSize, ...variables };
    const data = await roster.fetch(query, variables);
    cache.writeQuery({ query, variables, data });
    return data.run;
  }

  // The position is a request of its own. In the same one it could be read after the Run, and so skip a change.
  async function readFromScratch() {
    const conversation = (await roster.fetch(POSITION, { runId })).run?.conversation;
    const run = await read(RUN);
    if (run && !conversation) return readFromScratch();
    return run && { id: run.id, conversationId: conversation.conversationId, last: conversation.events.nodes[0] };
  }

  function addNewObjects({ kind, subjects }) {
    const id = cache.identify({ __typename: "Run", id: position.id });
    const first = (type) => subjects.find(({ __typename }) => __typename === type);
    for (const [field, { type, addedBy }] of Object.entries(LISTS)) {
      // Lists are oldest first, so a new object comes with the last page unless that is loaded already.
      if (kind === addedBy && first(type)) addToList(cache, { id, field }, first(type), (info) => !info.hasNextPage);
    }
    if (kind === "SESSION_MAPPED" && first("Member")) {
      // A member that is respawned moves to the end.
      const members = (links, { toReference }) => {
        const joined = toReference(first("Member"));
        return [...links.filter((link) => link.__ref !== joined.__ref), joined];
      };
      cache.modify({ id, fields: { members } });
    }
  }

  function apply(data) {
    const event = data.conversationEvents;
    // Each subscription begins with the last Event of the one before. If the database went back in time in between,
    // that number may now be another Event's, and only this comparison can tell.
    if (event.sequence === position.last?.sequence) {
      if (+event.createdAt !== +position.last.createdAt) throw new HistoryChanged();
      return;
    }
    // `import --refresh` has replaced the whole Conversation.
    if (event.kind === "CONVERSATION_IMPORTED") throw new HistoryChanged();
    const isOwn = event.details.runId === runId;
    roster.store(EVENTS, data, () => {
      if (event.deletedId) evict(cache, event.kind === "RUN_DELETED" ? "Run" : "Session", event.deletedId);
      else if (isOwn) addNewObjects(event);
    });
    // Subjects in other Runs, or on pages that are not loaded, would otherwise pile up.
    if (event.sequence % EVENTS_BETWEEN_COLLECTIONS === 0) cache.gc();
    position.last = event;
    if (isOwn) onEvent(event);
    if (event.deletedId === position.id) following.stop();
  }

  const following = roster.keepTrying(async (signal) => {
    position ??= await roster.inOrder(readFromScratch);
    if (!position) return;
    const { id, conversationId, last } = position;
    // A failure here is the feed's too, which is where it is dealt with.
    const readClocked = () => roster.inOrder(() => cached()?.completedAt === null && read(CLOCKED)).catch(() => {});
    const clock = setInterval(readClocked, clockSeconds * 1000);
    try {
      await roster.feed(EVENTS, { conversationId, after: last ? last.sequence - 1 : 0 }, signal, apply);
      // The server ends this feed only when the Conversation is deleted.
      evict(cache, "Run", id);
    } catch (error) {
      if (!(error instanceof HistoryChanged || CODES_THAT_VOID_THE_CACHE.includes(codeOf(error)))) throw error;
      position = null;
      throw new HistoryChanged(undefined, { cause: error });
    } finally {
      clearInterval(clock);
    }
  });

  return {
    ...following,
    watch: () => roster.client.watchQuery({ query: RUN, variables: { runId }, fetchPolicy: "cache-only" }),
    // `list` is "sessions", "turns", "tasks", "messages" or "approvals".
    loadMore: (list) =>
      roster.inOrder(async () => {
        const { hasNextPage, endCursor } = cached()?.[list].pageInfo ?? {};
        if (hasNextPage) await read(NEXT_PAGE[list], { after: endCursor });
      }),
  };
}
