// The cache's policies. Every object is keyed by its `id`. A `memberId` would not do: each Run has its own "writer".
import { InMemoryCache } from "@apollo/client";
import { LISTS } from "./documents.js";
import { DateTime } from "./scalars.js";

const times = (...names) => Object.fromEntries(names.map((name) => [name, { scalar: "DateTime" }]));
const listKey = (field, filters) => `${field}:${JSON.stringify(filters)}`;

// A link to an evicted object reads as null, as it would from the server.
const nullOnceDeleted = (link, { canRead }) => (link && !canRead(link) ? null : link);

// A page with `after` extends the list, and one without replaces it.
function paged(sorted = (edges) => edges) {
  return {
    keyArgs: ({ first, after, ...filters }, { fieldName }) => listKey(fieldName, filters),
    merge(existing, incoming, { args }) {
      const earlier = args.after && existing ? existing.edges : [];
      const known = new Set(earlier.map(({ node }) => node.__ref));
      return { ...incoming, edges: [...earlier, ...incoming.edges.filter(({ node }) => !known.has(node.__ref))] };
    },
    read(list, options) {
      return (
        list && {
          ...list,
          edges: sorted(
            list.edges.filter(({ node }) => options.canRead(node)),
            options,
          ),
        }
      );
    },
  };
}

// Sorting on each read lets a Conversation move to the top as soon as its own entry changes.
function sortedByActivity(edges, { args, readField }) {
  const time = ({ node }) => readField("lastActivityAt", node);
  return args.orderBy === "ACTIVITY" ? edges.sort((one, other) => time(other) - time(one)) : edges;
}

export function createCache() {
  return new InMemoryCache({
    scalars: { DateTime },
    typePolicies: {
      Query: { fields: { conversations: paged(sortedByActivity), run: { keyArgs: ["runId"], read: nullOnceDeleted } } },
      Subscription: {
        fields: { conversationEvents: { keyArgs: false, merge: false }, conversationChanges: { merge: false } },
      },
      Conversation: { fields: { ...times("createdAt", "lastActivityAt"), latestRun: { merge: false } } },
      Run: {
        fields: {
          ...times("createdAt", "updatedAt", "completedAt", "lastActivityAt"),
          ...Object.fromEntries(Object.keys(LISTS).map((list) => [list, paged()])),
          continuedFrom: { read: nullOnceDeleted },
          members: { merge: false },
        },
      },
      Member: { fields: times("nextWakeAt") },
      Session: { fields: times("createdAt") },
      Turn: { fields: times("createdAt", "startedAt", "finishedAt", "leaseExpiresAt") },
      Task: { fields: times("createdAt", "updatedAt") },
      Message: { fields: times("createdAt", "readAt") },
      Approval: { fields: times("createdAt", "decidedAt") },
      Event: { fields: times("createdAt") },
    },
  });
}

// Adds an object to a list that lacks it, if `belongs` says so when it is given the `pageInfo` of the list.
export function addToList(cache, { id, field, filters = {} }, object, belongs) {
  const add = (list, { storeFieldName, toReference }) => {
    const node = toReference(object);
    const isOtherList = storeFieldName !== listKey(field, filters);
    if (isOtherList || !belongs(list.pageInfo) || list.edges.some((edge) => edge.node.__ref === node.__ref))
      return list;
    return { ...list, edges: [...list.edges, { __typename: `${object.__typename}Edge`, node }] };
  };
  cache.modify({ id, fields: { [field]: add } });
}

export function evict(cache, __typename, id) {
  cache.evict({ id: cache.identify({ __typename, id }) });
  cache.gc();
}
