"""A GraphQL client for tests, over HTTP.

await api.do("createRun", "run { number } changed", conversationId="c", runId="r1")
await api.refusal("createRun", conversationId="c", runId="r2")  # {"code": "LIVE_RUN_EXISTS", "liveRunId": "r1"}
await api.run("r1", "status members { memberId }")
"""

import json

from runroster.schema.root import schema

_MUTATIONS = schema._schema.mutation_type.fields


class Refused(Exception):
    def __init__(self, errors):
        super().__init__(errors)
        self.message = errors[0]["message"]
        self.extensions = errors[0]["extensions"]
        self.code = self.extensions["code"]


def mutation(name, selection="changed"):
    return f"mutation($input: {_MUTATIONS[name].args['input'].type}) {{ {name}(input: $input) {{ {selection} }} }}"


def workers(**member_by_session):
    """workers(w1="writer") is the input for one worker Session `w1` with the member id `writer`."""
    return [{"sessionId": key, "memberId": member} for key, member in member_by_session.items()]


class Client:
    def __init__(self, http, url, token, name=None):
        self.http, self.url, self.token, self.name = http, url, token, name

    async def send(self, query, variables=None):
        """The whole answer, errors included."""
        response = await self.http.post(
            self.url,
            content=json.dumps({"query": query, "variables": variables}),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"},
        )
        return response.json()

    async def query(self, query, /, **variables):
        """The data. Raises Refused if there is any error."""
        answer = await self.send(query, variables)
        if "errors" in answer:
            raise Refused(answer["errors"])
        return answer["data"]

    async def do(self, name, selection="changed", /, **input):
        """A mutation's payload."""
        return (await self.query(mutation(name, selection), input=input))[name]

    async def refusal(self, name, /, **input):
        """The extensions of the error that a mutation must give."""
        answer = await self.send(mutation(name, "__typename"), {"input": input})
        assert answer.get("data") == {name: None}, answer
        (error,) = answer["errors"]
        return error["extensions"]

    async def with_token(self, role, **scope):
        """A client with a token that this one makes, which knows its `token_id`."""
        made = await self.do("createToken", "tokenId secret", role=role, **scope)
        client = Client(self.http, self.url, made["secret"], scope.get("name", self.name))
        client.token_id = made["tokenId"]
        return client

    async def _one(self, field, identifier, selection):
        query = f"query($id: String!) {{ {field}({field}Id: $id) {{ {selection} }} }}"
        return (await self.query(query, id=identifier))[field]

    async def conversation(self, conversation_id, selection):
        return await self._one("conversation", conversation_id, selection)

    async def run(self, run_id, selection):
        return await self._one("run", run_id, selection)

    async def session(self, session_id, selection):
        return await self._one("session", session_id, selection)

    async def owner(self, session_id, selected=None):
        """(runId, source), or (None, the reason), or None for an unknown Session."""
        argument = f"(selectedRunId: {json.dumps(selected)})"
        session = await self.session(
            session_id,
            f"ownerRun{argument} {{ runId }} ownership{argument} {{ run {{ runId }} source unresolved }}",
        )
        if session is None:
            return None
        ownership = session["ownership"]
        assert session["ownerRun"] == ownership["run"]
        assert (ownership["source"] is None) != (ownership["unresolved"] is None)
        return ownership["run"] and ownership["run"]["runId"], ownership["source"] or ownership["unresolved"]
