// GraphiQL itself, under a bar that says which token is in use.

import { createFetcher } from "./fetcher.js";
import { ENDPOINT, bearer, post } from "./requests.js";
import * as session from "./session.js";

const DEMO = '{ conversation(conversationId: "demo") { conversationId } }';

// React is a global that arrives after this module.
const create = (...description) => React.createElement(...description);

/** The words are quoted for a POSIX shell. The program is so already. */
export function commandLine(program, ...words) {
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
  return [program, ...words.map(quoted)].join(" ");
}

function describe({ role, tenant, conversationId, turn, expiresAt }) {
  const scope = turn ? `Turn ${turn.turnId}` : tenant ? `tenant ${tenant}` : conversationId && `Conversation ${conversationId}`;
  // A link's token is renewed while the page is open, so its end is of no interest.
  const end = expiresAt && !session.isFromLink() && new Date(expiresAt);
  const until = end && `until ${end.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  return [role.toLowerCase(), scope, until].filter(Boolean).join(", ");
}

function Account({ viewer, isOverridden, onChangeToken }) {
  const override = isOverridden ? ", but this tab sends the token under Headers" : "";
  return create(
    "header",
    { className: "account" },
    create("h1", null, "Runroster"),
    create("p", null, "Signed in as ", create("strong", null, viewer.name), ` (${describe(viewer)})${override}`),
    create("button", { onClick: onChangeToken }, "Change token"),
    create("button", { onClick: session.signOut }, "Sign out"),
  );
}

function Hint({ text, command }) {
  return create("p", { className: "hint", role: "note" }, text, " ", command && create("code", null, command));
}

/** Saves the tabs at each change, and as the page goes away, since GraphiQL's state trails the editors by a moment. */
function useSavedTabs(drafts, { tabs, activeTabIndex, queryEditor, variableEditor }, onStorageFull) {
  React.useEffect(() => {
    function save(typed) {
      try {
        drafts.saveTabs(tabs.with(activeTabIndex, { ...tabs[activeTabIndex], ...typed }), activeTabIndex);
        onStorageFull(false);
      } catch (error) {
        if (error.name !== "QuotaExceededError") throw error;
        onStorageFull(true);
      }
    }
    const saveEditors = () => save({ query: queryEditor.getValue(), variables: variableEditor.getValue() });
    save({});
    if (queryEditor && variableEditor) addEventListener("pagehide", saveEditors);
    return () => removeEventListener("pagehide", saveEditors);
  }, [tabs, activeTabIndex, queryEditor, variableEditor]);
}

/** GraphiQL listens for Ctrl-Enter only in its editors. */
function useRunKeyAnywhere(root, run) {
  React.useEffect(() => {
    function onKey(event) {
      const isRunKey = event.key === "Enter" && (event.ctrlKey || event.metaKey);
      const inEditor = event.target.closest(".graphiql-editors .CodeMirror");
      if (!isRunKey || inEditor || root.hidden) return;
      event.preventDefault();
      event.stopPropagation();
      run();
    }
    addEventListener("keydown", onKey, true);
    return () => removeEventListener("keydown", onKey, true);
  }, [run]);
}

/** Draws nothing. It is a child of GraphiQL, because only those can reach its state. */
function Wiring({ root, drafts, onActiveTab, onStorageFull, onFeedStatus }) {
  const editors = GraphiQL.React.useEditorContext();
  const { run, stop } = GraphiQL.React.useExecutionContext();
  const tab = editors.tabs[editors.activeTabIndex];
  useSavedTabs(drafts, editors, onStorageFull);
  useRunKeyAnywhere(root, run);
  React.useEffect(() => onActiveTab(tab), [tab]);
  React.useEffect(() => editors.queryEditor?.focus(), [editors.queryEditor]);
  React.useEffect(() => {
    // Otherwise a feed would go on, and write into a tab that has just been added.
    stop();
    onFeedStatus("");
  }, [tab.id]);
  return null;
}

/** Whether the tab reads the demo and there is none. It asks again after each answer, until there is. */
function useLacksDemo(tab, viewer) {
  const [hasDemo, setHasDemo] = React.useState(null);
  const wantsDemo = Boolean(tab.query?.includes('"demo')) && !viewer.tenant && !viewer.conversationId;
  React.useEffect(() => {
    if (!wantsDemo || hasDemo || !session.token()) return;
    post(ENDPOINT, { Authorization: bearer(session.token()) }, { query: DEMO })
      .then(({ result }) => setHasDemo(Boolean(result.data.conversation)))
      .catch(() => setHasDemo(null));
  }, [wantsDemo, tab.response]);
  return wantsDemo && hasDemo === false;
}

function Workspace({ root, viewer, problem, drafts, onTokenDead, onChangeToken }) {
  const [tab, onActiveTab] = React.useState({});
  const [feedStatus, onFeedStatus] = React.useState("");
  const [isStorageFull, onStorageFull] = React.useState(false);
  const [fetcher] = React.useState(() => createFetcher(session.token(), { onTokenDead, onFeedStatus }));
  const lacksDemo = useLacksDemo(tab, viewer);
  const { command, condition } = root.dataset;
  const hints = [
    problem && { text: problem },
    isStorageFull && { text: "The browser's storage is full, so your tabs are not being saved. Close a large one." },
    session.cameInAddress() &&
      !viewer.expiresAt && {
        text: `The browser's history keeps the address that you opened, and its token never expires. To revoke it for all who use it, run${condition}:`,
        command: commandLine(command, "token", "revoke", viewer.name),
      },
    lacksDemo && {
      text: `This tab reads a sample Conversation. To record it, run${condition}:`,
      command: commandLine(command, "demo"),
    },
  ];
  return create(
    React.Fragment,
    null,
    create(Account, { viewer, onChangeToken, isOverridden: /"authorization"/i.test(tab.headers ?? "") }),
    create(
      GraphiQL,
      { fetcher, storage: drafts, shouldPersistHeaders: false, defaultQuery: "" },
      create(Wiring, { root, drafts, onActiveTab, onStorageFull, onFeedStatus }),
      feedStatus && create(GraphiQL.Footer, null, create("p", { className: "feed-status", role: "status" }, feedStatus)),
    ),
    // These come and go by themselves. Above the tabs, one would move them in the middle of a click.
    ...hints.map((hint) => hint && create(Hint, hint)),
  );
}

export function renderWorkspace(root, properties) {
  ReactDOM.createRoot(root).render(create(Workspace, { root, ...properties }));
}
