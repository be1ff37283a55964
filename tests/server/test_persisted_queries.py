"""A client that sends only a query's hash is told to send the query, in the words that its library knows."""

import asyncio
import json

import pytest

from support import node, sockets

HASH_ONLY = {"persistedQuery": {"version": 1, "sha256Hash": "0" * 64}}
NOT_SUPPORTED = [
    {"message": "PersistedQueryNotSupported", "extensions": {"code": "PERSISTED_QUERY_NOT_SUPPORTED"}}
]
PACKAGES = (
    *("graphql@17.2.0", "@apollo/client@4.3.12", "rxjs@7.8.2"),
    *("@urql/core@6.0.4", "@urql/exchange-persisted@5.0.1"),
)
# Around a library's `ask`, this runs two queries, and prints their data and what each request held.
SCRIPT = """
const [url, token, method] = process.argv.slice(2);
const headers = { authorization: `Bearer ${token}` };
const requests = [];
function recordingFetch(address, options) {
  const sent = options.body ? JSON.parse(options.body) : Object.fromEntries(new URL(address).searchParams);
  requests.push(sent.query ? "query" : `hash by ${options.method}`);
  return fetch(address, options);
}
%s
console.log(JSON.stringify([await ask("{ first: __typename }"), await ask("{ second: __typename }"), requests]));
"""
LIBRARIES = {
    "Apollo": """
import { createHash } from "node:crypto";
import { ApolloClient, HttpLink, InMemoryCache, gql } from "@apollo/client";
import { PersistedQueryLink } from "@apollo/client/link/persisted-queries";
const sha256 = (text) => createHash("sha256").update(text).digest("hex");
const link = new PersistedQueryLink({ sha256, useGETForHashedQueries: method === "GET" })
  .concat(new HttpLink({ uri: url, headers, fetch: recordingFetch }));
const client = new ApolloClient({ link, cache: new InMemoryCache() });
const ask = async (text) => (await client.query({ query: gql(text), fetchPolicy: "no-cache" })).data;
""",
    "urql": """
import { Client, fetchExchange } from "@urql/core";
import { persistedExchange } from "@urql/exchange-persisted";
const exchanges = [persistedExchange({ preferGetForPersistedQueries: method === "GET" }), fetchExchange];
const client = new Client({ url, exchanges, fetch: recordingFetch, fetchOptions: { headers } });
const ask = async (text) => (await client.query(text, {})).data;
""",
}


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("library", LIBRARIES)
async def test_a_persisted_query_link_falls_back_and_sends_no_second_hash(api, library, method):
    folder = node.install(*PACKAGES)
    output = await asyncio.to_thread(
        node.run, folder, SCRIPT % LIBRARIES[library], api.url, api.token, method
    )
    assert json.loads(output) == [
        {"first": "Query"},
        {"second": "Query"},
        [f"hash by {method}", "query", "query"],
    ]


async def test_a_hash_is_refused_alone_and_ignored_beside_its_query(api):
    async def post(**body):
        headers = {"Authorization": f"Bearer {api.token}"}
        response = await api.http.post(api.url, json={"extensions": HASH_ONLY, **body}, headers=headers)
        return response.status_code, response.json()

    assert await post() == await post(query=None) == await post(query="") == (400, {"errors": NOT_SUPPORTED})
    assert await post(query="{ __typename }") == (200, {"data": {"__typename": "Query"}})
    async with sockets.connect(api.url, api.token) as socket:
        await socket.send({"type": "subscribe", "id": "1", "payload": {"extensions": HASH_ONLY}})
        assert (await socket.receive("1"))["payload"] == NOT_SUPPORTED
