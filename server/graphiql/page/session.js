// Which token this browser tab uses. It is kept in session storage, which lasts through a reload and ends with the tab.

import { ENDPOINT, Unreachable, bearer, post } from "./requests.js";

const TOKEN = "runroster.token";
// A link's code or a token that the server has yet to accept. The token in use stays until it does.
const OFFER = "runroster.offer";
const CAME_IN_ADDRESS = "runroster.tokenCameInAddress";
const RENEWAL_MILLISECONDS = 10 * 60_000;
const OTHER_TABS_MILLISECONDS = 300;
const VIEWER = "{ viewer { name role tenant conversationId turn { turnId } expiresAt } }";

const DEAD_LINK = "That link has been used already, or has expired. A link works once, within a day.";
const DEAD_OFFER = "That token is unknown, expired or revoked.";
const DEAD_TOKEN = "Your token has expired or been revoked. Your query tabs are kept.";

export const token = () => sessionStorage.getItem(TOKEN);
export const isFromLink = () => token()?.endsWith(".browser") ?? false;
export const cameInAddress = () => sessionStorage.getItem(CAME_IN_ADDRESS) === "true";

/** Returns what to tell the user. */
export function forgetDeadToken() {
  sessionStorage.removeItem(TOKEN);
  return DEAD_TOKEN;
}

function offer(offered) {
  sessionStorage.setItem(OFFER, JSON.stringify(offered));
}

/** Notes the link or token in an address's fragment for the next `signIn`. Returns whether there is one. */
export function accept(fragment) {
  if (fragment.has("link")) offer({ link: fragment.get("link").trim() });
  else if (fragment.has("token")) offer({ token: fragment.get("token").trim(), inAddress: true });
  else return false;
  return true;
}

/** Takes a token, also in quotes or as a whole header, or a link. */
export function acceptTyped(text) {
  const link = /#link=([\w-]+)/.exec(text)?.[1];
  offer(link ? { link } : { token: /\brrs?_[\w.-]+/.exec(text)?.[0] ?? text.trim() });
}

/** Returns null if the secret is refused. */
async function call(url, secret, body) {
  const { status, result } = await post(url, { Authorization: bearer(secret) }, body);
  if (status === 401) return null;
  if (status !== 200 || result.errors) throw new Unreachable(result.errors?.[0].message ?? `The status is ${status}.`);
  return result;
}

const askServerTo = (action, secret) => call(new URL(`session/${action}`, import.meta.url), secret);
const viewerOf = async (secret) => (await call(ENDPOINT, secret, { query: VIEWER }))?.data.viewer;

/** Makes the offer the token in use, or returns why not. */
async function takeOffer() {
  const offered = JSON.parse(sessionStorage.getItem(OFFER));
  if (!offered) return "";
  const isLink = "link" in offered;
  const secret = isLink ? (await askServerTo("redeem", offered.link))?.token : (await viewerOf(offered.token)) && offered.token;
  sessionStorage.removeItem(OFFER);
  if (!secret) return isLink ? DEAD_LINK : DEAD_OFFER;
  sessionStorage.setItem(TOKEN, secret);
  sessionStorage.setItem(CAME_IN_ADDRESS, Boolean(offered.inAddress));
  return "";
}

// A link works only once, so a second browser tab gets its token from one that is open.
const otherTabs = new BroadcastChannel(`runroster ${ENDPOINT}`);
let onLent = null;

otherTabs.onmessage = ({ data }) => {
  if (data.signOut) leave();
  else if (data.wantsToken && token()) otherTabs.postMessage({ lent: token() });
  else if (data.lent && onLent && !token()) {
    sessionStorage.setItem(TOKEN, data.lent);
    sessionStorage.removeItem(CAME_IN_ADDRESS);
    onLent();
    onLent = null;
  }
};

function borrowToken() {
  otherTabs.postMessage({ wantsToken: true });
  return new Promise((resolve) => {
    onLent = resolve;
    setTimeout(() => {
      // A busy tab may answer only after the form has been shown.
      onLent &&= () => location.reload();
      resolve();
    }, OTHER_TABS_MILLISECONDS);
  });
}

/** A link's token lasts for a day after its last renewal, so one that fails can wait for the next. */
async function renew() {
  if (isFromLink()) await askServerTo("renew", token()).catch(() => {});
}

/** Returns the `viewer` if there is a valid token, and any `problem` to show. Can be repeated after Unreachable. */
export async function signIn() {
  const problem = await takeOffer();
  if (!token()) await borrowToken();
  if (!token()) return { problem };
  const viewer = await viewerOf(token());
  if (!viewer) {
    const reason = forgetDeadToken();
    return { problem: problem || reason };
  }
  await renew();
  setInterval(renew, RENEWAL_MILLISECONDS);
  return { viewer, problem: problem && `${problem} You are still signed in as before.` };
}

async function leave() {
  const revocation = isFromLink() && askServerTo("revoke", token());
  sessionStorage.removeItem(TOKEN);
  // If the server cannot be told, the token is forgotten all the same, and expires by itself.
  await Promise.allSettled([revocation]);
  location.reload();
}

/** Signs out every tab of this browser, or the next one to ask would lend this one its token. */
export function signOut() {
  otherTabs.postMessage({ signOut: true });
  leave();
}
