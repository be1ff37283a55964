// Chooses what the page shows: GraphiQL, the sign-in form, or why it can show neither.

import { Drafts } from "./drafts.js";
import { keepNumbersExact } from "./numbers.js";
import { ENDPOINT, Unreachable } from "./requests.js";
import * as session from "./session.js";
import { commandLine, renderWorkspace } from "./workspace.js";

const RETRY_MILLISECONDS = 1000;
const element = (id) => document.getElementById(id);

function show(id) {
  for (const screen of document.querySelectorAll(".screen, #graphiql")) screen.hidden = screen.id !== id;
}

function askForToken(problem) {
  element("problem").textContent = problem;
  element("cancel").hidden = !session.token();
  show("sign-in");
  element("token").focus();
}

function onTokenDead() {
  askForToken(session.forgetDeadToken());
}

/** Signs in anew with a link's fragment, if that holds anything to sign in with. */
export function signInAgain(fragment) {
  if (session.accept(fragment)) location.reload();
}

function prepareForm() {
  const linkCommand = element("link-command");
  if (ENDPOINT !== linkCommand.dataset.defaultUrl) linkCommand.append(commandLine("", "--url", ENDPOINT));
  element("cancel").addEventListener("click", () => show("graphiql"));
  element("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = element("token").value;
    element("token").value = "";
    session.acceptTyped(typed);
    location.reload();
  });
}

async function signInWhenReachable() {
  for (;;) {
    try {
      return await session.signIn();
    } catch (error) {
      if (!(error instanceof Unreachable)) throw error;
      element("outage-cause").textContent = error.message;
      show("outage");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

export async function start(fragment, assetsLoaded) {
  keepNumbersExact();
  session.accept(fragment);
  const root = element("graphiql");
  // Whether or not anyone signs in, this clears stored headers, and the link is used up.
  const drafts = new Drafts(JSON.parse(root.dataset.examples));
  prepareForm();
  const { viewer, problem } = await signInWhenReachable();
  if (!(await assetsLoaded)) return show("failure");
  if (!viewer) return askForToken(problem);
  show("graphiql");
  renderWorkspace(root, { viewer, problem, drafts, onTokenDead, onChangeToken: () => askForToken("") });
}
