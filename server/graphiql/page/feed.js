// A subscription, shown as one growing list. It reconnects for as long as that can help, and says how it stands.

import { ENDPOINT } from "./requests.js";

const MAX_SHOWN = 500;
const DRAW_MILLISECONDS = 100;
const RETRY_MILLISECONDS = 1000;
const PING_MILLISECONDS = 10_000;
const TOKEN_REFUSED = 4403;
const [RESTARTING, TRY_AGAIN_LATER] = [1012, 1013];

function errorsFor(failure) {
  if (Array.isArray(failure)) return failure;
  if (failure.reason) return [{ message: failure.reason }];
  const advice = "Is the server running? A proxy must pass on WebSocket upgrades and the Host header.";
  return [{ message: failure.message ?? `No WebSocket could be opened to ${ENDPOINT}. ${advice}` }];
}

/**
 * Starts the subscription and returns what stops it. `replays` says that it starts from a fixed Event, so that
 * after a reconnection it sends everything again. Any other misses what happens while it is away.
 */
export function follow(request, observer, { authorization, replays, onStatus, onTokenRefused }) {
  let newestFirst = [];
  let received = 0;
  let lostAt = null;
  let hasConnected = false;
  let hasEnded = false;
  let drawing = null;

  function draw(errors) {
    clearTimeout(drawing);
    drawing = null;
    observer.next({ errors, newestFirst });
    const shown = received > MAX_SHOWN ? `, the newest ${MAX_SHOWN} shown` : "";
    onStatus(lostAt ? "The connection is lost. Reconnecting…" : `Live: ${received} received${shown}.`);
  }

  function add(entry) {
    newestFirst = [entry, ...newestFirst.slice(0, MAX_SHOWN - 1)];
    drawing ??= setTimeout(draw, DRAW_MILLISECONDS);
  }

  function stop(status) {
    if (hasEnded) return;
    hasEnded = true;
    clearTimeout(drawing);
    // It rejects if the socket is between two attempts to connect, and is disposed of all the same.
    client.dispose().catch(() => {});
    onStatus(status);
  }

  function end(errors) {
    if (hasEnded) return;
    draw(errors);
    stop("The feed has ended.");
    observer.complete();
  }

  const client = graphqlWs.createClient({
    url: ENDPOINT.replace(/^http/, "ws"),
    connectionParams: { Authorization: authorization },
    // A browser notices a dead connection only when it sends something.
    keepAlive: PING_MILLISECONDS,
    retryAttempts: Infinity,
    retryWait: () => new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS)),
    shouldRetry({ code }) {
      if (code === TOKEN_REFUSED || !(hasConnected || code === RESTARTING || code === TRY_AGAIN_LATER)) return false;
      lostAt ??= new Date();
      draw();
      return true;
    },
    on: {
      connected() {
        if (hasEnded) return;
        if (replays) [newestFirst, received] = [[], 0];
        else if (hasConnected) add({ gap: `The connection was lost at ${lostAt.toISOString()}. What happened until it came back is missing.` });
        [hasConnected, lostAt] = [true, null];
        draw();
      },
    },
  });

  onStatus("Connecting…");
  const unsubscribe = client.subscribe(request, {
    next(result) {
      received += 1;
      add(result.errors ? result : result.data);
    },
    error(failure) {
      end(errorsFor(failure));
      if (failure.code === TOKEN_REFUSED) onTokenRefused();
    },
    complete: () => end(),
  });

  return () => {
    unsubscribe();
    stop("");
  };
}
