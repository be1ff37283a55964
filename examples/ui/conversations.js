// The token's Conversations by recent activity, kept live. Their feed has no history, so it is: subscribe, then read.
import { addToList, evict } from "./cache.js";
import { CHANGES, CONVERSATIONS } from "./documents.js";

const LARGEST_PAGE = 100;
const LIST = { id: "ROOT_QUERY", field: "conversations", filters: { orderBy: "ACTIVITY" } };

export function followConversations(roster, { pageSize = 50 } = {}) {
  const { cache } = roster;
  const cached = () => cache.readQuery({ query: CONVERSATIONS })?.conversations;
  // When the last Conversation of the last page had been active. One that is older belongs to a later page.
  let oldestLoaded;

  async function load(count, after) {
    const pages = [];
    for (let hasNextPage = true; count > 0 && hasNextPage; count -= LARGEST_PAGE) {
      const variables = { first: Math.min(count, LARGEST_PAGE), after };
      const data = await roster.fetch(CONVERSATIONS, variables);
      pages.push({ query: CONVERSATIONS, variables, data });
      ({ hasNextPage, endCursor: after } = data.conversations.pageInfo);
    }
    // All at once, so that a list which is read again does not shrink to its first page meanwhile.
    cache.batch({ update: () => pages.forEach((page) => cache.writeQuery(page)) });
    oldestLoaded = pages.at(-1).data.conversations.edges.at(-1)?.node.lastActivityAt;
  }

  function apply(data) {
    const { conversation, deletedId } = data.conversationChanges;
    roster.store(CHANGES, data, () => {
      if (deletedId) return evict(cache, "Conversation", deletedId);
      addToList(
        cache,
        LIST,
        conversation,
        ({ hasNextPage }) => !hasNextPage || conversation.lastActivityAt >= oldestLoaded,
      );
    });
  }

  // On one socket, the server answers a query only once the subscriptions before it have begun. Reading again is
  // also all that HISTORY_CHANGED asks for.
  const following = roster.keepTrying((signal) =>
    Promise.all([
      roster.feed(CHANGES, {}, signal, apply),
      roster.inOrder(() => load(Math.max(pageSize, cached()?.edges.length ?? 0))),
    ]),
  );

  return {
    ...following,
    watch: () => roster.client.watchQuery({ query: CONVERSATIONS, fetchPolicy: "cache-only" }),
    loadMore: () =>
      roster.inOrder(() => {
        const { hasNextPage, endCursor } = cached()?.pageInfo ?? {};
        return hasNextPage ? load(pageSize, endCursor) : undefined;
      }),
  };
}
