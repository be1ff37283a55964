// An Apollo client on one WebSocket, and what every feed needs: an order for writes to the cache, and reconnecting.
import { ApolloClient, CombinedGraphQLErrors } from "@apollo/client";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { createClient } from "graphql-ws";
import { createCache } from "./cache.js";
import { reviveBigIntegers, writeBigIntegers } from "./scalars.js";

const TOKEN_REFUSED = 4403;
const PING_MS = 15_000;
const PONG_MS = 10_000;
const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 10_000;

export class TokenRefused extends Error {
  message = "The token is unknown, has expired or has been revoked, and getToken gave no other.";
}

export const codeOf = (error) => (CombinedGraphQLErrors.is(error) ? error.errors[0].extensions?.code : undefined);

const mayPass = (error) =>
  !(error instanceof TokenRefused) && [undefined, "UNAVAILABLE", "INTERNAL", "HISTORY_CHANGED"].includes(codeOf(error));

export class Roster {
  #socket;
  #queue = Promise.resolve();
  #closings = new EventTarget();
  #closed = new AbortController();
  #onRetry;

  // `getToken` is called for each connection, so that it can replace a token that has expired.
  constructor({ url, getToken, onRetry = () => {} }) {
    let token, refusedToken, pongTimer;
    this.#onRetry = onRetry;
    this.#socket = createClient({
      url,
      connectionParams: async () => {
        token = await getToken();
        if (token === refusedToken) throw new TokenRefused();
        return { Authorization: `Bearer ${token}` };
      },
      // The library's own retry would subscribe with the first variables again, and read nothing that was missed.
      retryAttempts: 0,
      lazyCloseTimeout: 5000,
      connectionAckWaitTimeout: PONG_MS,
      keepAlive: PING_MS,
      jsonMessageReviver: reviveBigIntegers,
      jsonMessageReplacer: writeBigIntegers,
      on: {
        // After sleep or a change of network, a dead socket still looks open.
        ping: (wasReceived) => {
          if (!wasReceived) pongTimer = setTimeout(() => this.#socket.terminate(), PONG_MS);
        },
        pong: (wasReceived) => wasReceived && clearTimeout(pongTimer),
        closed: ({ code }) => {
          clearTimeout(pongTimer);
          if (code === TOKEN_REFUSED) refusedToken = token;
          this.#closings.dispatchEvent(new Event("close"));
        },
      },
    });
    this.client = new ApolloClient({
      link: new GraphQLWsLink(this.#socket),
      cache: createCache(),
      // A request that joined an earlier one could get an answer from before its feed began.
      queryDeduplication: false,
      // The feeds bring what a mutation changed. Its own answer might arrive after a newer one.
      defaultOptions: { mutate: { fetchPolicy: "no-cache" } },
    });
    this.cache = this.client.cache;
  }

  // Every write to the cache waits its turn here, and a read keeps its turn until it is answered. So whatever a feed
  // sends during a read is written after it, and an older answer never has the last word.
  inOrder(work) {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }

  // Reads from the server, and leaves it to the caller to write the answer to the cache.
  async fetch(query, variables) {
    return (await this.client.query({ query, variables, fetchPolicy: "no-cache" })).data;
  }

  // Writes an answer of a feed to the cache together with what `update` does, so that a screen renders once.
  store(query, data, update) {
    this.cache.batch({
      update: () => {
        this.cache.writeQuery({ id: "ROOT_SUBSCRIPTION", query, data });
        update();
      },
    });
  }

  // Gives each answer of a subscription to `handle`, in order. It resolves when the server ends the subscription, and
  // rejects if the socket is lost, `handle` throws or the signal aborts.
  feed(query, variables, signal, handle) {
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      let hasFailed = false;
      const fail = (error) => {
        hasFailed = true;
        subscription.unsubscribe();
        reject(error);
      };
      const enqueue = (work) => this.inOrder(() => hasFailed || work()).catch(fail);
      const subscription = this.client.subscribe({ query, variables, fetchPolicy: "no-cache" }).subscribe({
        next: ({ data, error }) => enqueue(() => (error ? fail(error) : handle(data))),
        complete: () => enqueue(resolve),
      });
      signal.addEventListener("abort", () => fail(signal.reason));
      // After a close with code 1000, graphql-ws would subscribe again without a word, whatever its options say.
      this.#closings.addEventListener("close", () => fail(new Error("The connection was lost.")), { signal });
    });
  }

  // Calls `attempt` again after each failure that may pass. Its signal aborts when that attempt is over.
  // `done` resolves when an attempt succeeds or `stop` is called, and rejects with a failure that will not pass.
  keepTrying(attempt) {
    const stopper = new AbortController();
    const stopped = AbortSignal.any([stopper.signal, this.#closed.signal]);
    const repeat = async () => {
      for (let pause = FIRST_RETRY_MS; !stopped.aborted; pause = Math.min(2 * pause, LONGEST_RETRY_MS)) {
        const [began, over] = [Date.now(), new AbortController()];
        try {
          return await attempt(AbortSignal.any([stopped, over.signal]));
        } catch (error) {
          if (stopped.aborted) return;
          if (!mayPass(error)) throw error;
          this.#onRetry(error);
        } finally {
          over.abort();
        }
        if (Date.now() - began > LONGEST_RETRY_MS) pause = FIRST_RETRY_MS;
        // Browsers that lost the same server must not all come back at the same moment.
        await new Promise((resolve) => setTimeout(resolve, pause * (0.5 + Math.random())));
      }
    };
    return { done: repeat(), stop: () => stopper.abort() };
  }

  async close() {
    this.#closed.abort();
    this.client.stop();
    // It rejects if the socket was still connecting and then failed, which closes it just as well.
    await this.#socket.dispose().catch(() => {});
  }
}
