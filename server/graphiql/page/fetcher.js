// Sends what GraphiQL runs: a subscription over a WebSocket, and anything else over HTTP.

import { follow } from "./feed.js";
import { ENDPOINT, bearer, post } from "./requests.js";

/** GraphiQL parses its editor only after a pause, so just after a change its operation name is of the old text. */
function operationIn({ query, operationName }) {
  const { parse, getOperationAST } = GraphiQL.GraphQL;
  try {
    const document = parse(query);
    return { document, operation: getOperationAST(document, operationName) ?? getOperationAST(document) };
  } catch {
    // The server says what is wrong with it.
    return {};
  }
}

function startsFromFixedEvent(document, operation, variables) {
  const { visit, valueFromASTUntyped } = GraphiQL.GraphQL;
  const defaults = operation.variableDefinitions.map((each) => [each.variable.name.value, each.defaultValue]);
  const values = { ...Object.fromEntries(defaults), ...variables };
  let isFixed = false;
  visit(document, {
    OperationDefinition: (each) => (each === operation ? undefined : false),
    Argument({ name, value }) {
      if (name.value === "afterSequence") isFixed = (valueFromASTUntyped(value, values) ?? null) !== null;
    },
  });
  return isFixed;
}

export function createFetcher(token, { onTokenDead, onFeedStatus }) {
  return async (given, options) => {
    const { document, operation } = operationIn(given);
    const request = operation ? { ...given, operationName: operation.name?.value } : given;
    onFeedStatus("");
    try {
      const headers = new Headers(options?.headers);
      // A token under Headers stands in for this one request. Its refusal signs nobody out.
      const onTokenRefused = headers.has("Authorization") ? () => {} : onTokenDead;
      if (!headers.has("Authorization")) headers.set("Authorization", bearer(token));

      if (operation?.operation === "subscription") {
        const authorization = headers.get("Authorization");
        const replays = startsFromFixedEvent(document, operation, request.variables);
        const settings = { authorization, replays, onStatus: onFeedStatus, onTokenRefused };
        return { subscribe: (observer) => ({ unsubscribe: follow(request, observer, settings) }) };
      }
      const { status, result } = await post(ENDPOINT, headers, request);
      if (status === 401) onTokenRefused();
      return result;
    } catch (error) {
      return { errors: [{ message: error.message }] };
    }
  };
}
