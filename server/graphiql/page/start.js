"use strict";

// Session storage lasts through a reload, and ends with the tab.
const TOKEN = "runroster.token";
const element = (id) => document.getElementById(id);
let assetFailed = false;

// A fragment is never sent to a server. This runs before any other script and takes it out of the address bar.
function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return false;
  history.replaceState(null, "", location.pathname + location.search);
  sessionStorage.setItem(TOKEN, token.trim());
  return true;
}

function show(id) {
  for (const other of ["loading", "failure", "sign-in", "graphiql"]) element(other).hidden = other !== id;
}

function askForToken(problem) {
  sessionStorage.removeItem(TOKEN);
  element("problem").textContent = problem;
  show("sign-in");
  element("token").focus();
}

function signIn(event) {
  event.preventDefault();
  sessionStorage.setItem(TOKEN, element("token").value.trim().replace(/^bearer\s+/i, ""));
  location.reload();
}

function createFetcher(token) {
  const url = location.origin + location.pathname;
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  return GraphiQL.createFetcher({
    url,
    headers,
    enableIncrementalDelivery: false,
    wsClient: graphqlWs.createClient({ url: url.replace(/^http/, "ws"), connectionParams: headers }),
    fetch: async (...request) => {
      const response = await fetch(...request);
      if (response.status === 401) askForToken("That token is unknown or has been revoked.");
      return response;
    },
  });
}

function start() {
  element("sign-in").addEventListener("submit", signIn);
  if (assetFailed) return show("failure");
  const token = sessionStorage.getItem(TOKEN);
  if (!token) return askForToken("");
  const root = element("graphiql");
  const properties = {
    fetcher: createFetcher(token),
    defaultTabs: JSON.parse(root.dataset.examples).map((query) => ({ query })),
    defaultEditorToolsVisibility: false,
  };
  const logo = React.createElement(GraphiQL.Logo, null, "Runroster");
  show("graphiql");
  ReactDOM.createRoot(root).render(React.createElement(GraphiQL, properties, logo));
}

takeTokenFromAddress();
addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());
addEventListener("error", () => (assetFailed = true), true);
addEventListener("load", start);
