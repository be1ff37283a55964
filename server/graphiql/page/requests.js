// HTTP requests to the server that served this page, which may be behind a proxy's path prefix.

export const ENDPOINT = location.origin + location.pathname.replace(/\/$/, "");

/** The server gave no answer of its own. The message says what happened instead. */
export class Unreachable extends Error {}

/** A header cannot carry every character. No real token has one that this would change. */
export const bearer = (secret) => `Bearer ${secret.replace(/[^!-~]/g, "?")}`;

export async function post(url, headers, body) {
  const request = new Request(url, { method: "POST", headers, body: JSON.stringify(body) });
  request.headers.set("Content-Type", "application/json");
  let response, text;
  try {
    response = await fetch(request);
    text = await response.text();
  } catch {
    throw new Unreachable(`There is no answer from ${ENDPOINT}. Is the server running?`);
  }
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new Unreachable(`A proxy in front of the server answered with status ${response.status}.`);
  }
  return { status: response.status, result: JSON.parse(text) };
}
