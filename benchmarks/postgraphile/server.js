// PostGraphile on Runroster's own tables and indexes, with its stock presets and nothing in the way.
import { createServer } from "node:http";
import { postgraphile } from "postgraphile";
import { makePgService } from "postgraphile/adaptors/pg";
import { each } from "postgraphile/grafast";
import { grafserv } from "postgraphile/grafserv/node";
import { PostGraphileAmberPreset } from "postgraphile/presets/amber";
import { extendSchema, jsonPgSmartTags } from "postgraphile/utils";

// Relations named as in Runroster's schema. Each is a plain indexed join: `ownerRun` follows the worker's
// run_id and skips the precedence rules, which is the least work that gives the right answer for this data.
const join = (from, table, to, name, reverseName) =>
  `(${from}) references ${table} (${to})|@fieldName ${name}|@foreignConnectionFieldName ${reverseName}` +
  `|@foreignSimpleFieldName ${reverseName}List|@behavior +list`;
const classes = {
  agent_org_conversations: { tags: { name: "conversations" } },
  agent_org_runs: {
    tags: {
      name: "runs",
      foreignKey: join("conversation_id", "agent_org_conversations", "conversation_id", "conversation", "runs"),
    },
  },
  agent_org_sessions: {
    tags: { name: "sessions", foreignKey: join("run_id", "agent_org_runs", "run_id", "ownerRun", "owned") },
  },
  agent_org_run_sessions: {
    tags: {
      name: "members",
      behavior: "+list",
      foreignKey: [
        join("run_id", "agent_org_runs", "run_id", "run", "members"),
        join("session_id", "agent_org_sessions", "session_id", "session", "memberships"),
      ],
    },
  },
};

const constraints = {
  // These keys point the other way between the same two tables, and their default names would clash.
  session_has_a_conversation: { tags: { fieldName: "home", foreignFieldName: "sessions" } },
  run_has_its_coordinator: { tags: { fieldName: "coordinator", foreignFieldName: "coordinated" } },
};

// PostGraphile has no field for a list of keys. Grafast batches this one into a single statement.
const sessionsByIds = extendSchema((build) => ({
  typeDefs: "extend type Query { sessionsByIds(ids: [String!]!): [Session] }",
  objects: {
    Query: {
      plans: {
        sessionsByIds: (_, args) =>
          each(args.getRaw("ids"), ($id) => build.pgResources.sessions.get({ session_id: $id })),
      },
    },
  },
}));

const service = postgraphile({
  extends: [PostGraphileAmberPreset],
  plugins: [jsonPgSmartTags({ version: 1, config: { class: classes, constraint: constraints } }), sessionsByIds],
  // With this plugin PostGraphile would hide relations whose reverse direction has no index, and no query uses those.
  disablePlugins: ["PgIndexBehaviorsPlugin"],
  pgServices: [makePgService({ connectionString: process.env.DATABASE_URL, schemas: ["public"], pubsub: false })],
  grafserv: { graphiql: false, watch: false },
  schema: { defaultBehavior: "-insert -update -delete" },
});
await service.getSchema();
const server = createServer();
await service.createServ(grafserv).addTo(server);
server.listen(Number(process.env.PORT), "127.0.0.1");
