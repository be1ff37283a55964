"""Every root field, with every role, over both transports."""

import graphql
import pytest

from runroster.db.enums import Role
from runroster.schema.root import schema
from support import clients, databases, sockets

ADMIN = {"admin"}
COORDINATOR = {"coordinator", "admin"}
USER = {"user", "coordinator", "admin"}
WORKER = {"worker", "coordinator", "admin"}
ANYONE = {"reader", "user", "worker", "coordinator", "admin"}

ALLOWED = {
    **dict.fromkeys(["node", "conversation", "run", "session", "sessions"], ANYONE),
    **dict.fromkeys(["conversations", "runs", "anomalies", "conversationEvents"], ANYONE),
    **dict.fromkeys(
        ["viewer", "pendingApprovals", "conversationChanges", "createToken", "revokeToken"], ANYONE
    ),
    **dict.fromkeys(["sendGroupMessage", "pauseRun", "resumeRun", "cancelRun", "decideApproval"], USER),
    **dict.fromkeys(["createConversation", "updateConversation", "recoverConversation"], COORDINATOR),
    **dict.fromkeys(["createRun", "mapWorkerSessions", "updateRun"], COORDINATOR),
    **dict.fromkeys(["startRun", "completeRun", "failRun", "abandonRun"], COORDINATOR),
    **dict.fromkeys(["queueTurn", "startTurn", "heartbeatTurn", "finishTurn", "claimWakes"], WORKER),
    **dict.fromkeys(["sendMessage", "acknowledgeMessages", "createTasks", "updateTask"], WORKER),
    **dict.fromkeys(["requestApproval", "cancelApproval", "mapSubagentSession"], WORKER),
    **dict.fromkeys(["deleteRun", "deleteConversation", "deleteSession"], ADMIN),
    **dict.fromkeys(["assignLegacySession", "dismissAnomaly"], ADMIN),
}
ROOT_FIELDS = {
    name: (kind, field)
    for kind in ("query", "mutation", "subscription")
    for name, field in getattr(schema._schema, f"{kind}_type").fields.items()
}


def sample(of_type):
    """The smallest well-formed literal of a required type."""
    of_type = graphql.get_nullable_type(of_type)
    if graphql.is_list_type(of_type):
        return f"[{sample(of_type.of_type)}]"
    if graphql.is_input_object_type(of_type):
        return f"{{{required(of_type.fields)}}}"
    if of_type.name == "JSON":
        return "{}"
    return next(iter(of_type.values)) if graphql.is_enum_type(of_type) else '"1"'


def required(fields):
    needed = {
        name: field
        for name, field in fields.items()
        if graphql.is_required_input_field(field) or (name == "asTurn")
    }
    return ", ".join(f"{name}: {sample(field.type)}" for name, field in needed.items())


def document(name):
    kind, field = ROOT_FIELDS[name]
    arguments = required(field.args)
    text = f"{kind} {{ {name}{f'({arguments})' if arguments else ''} {{ __typename }} }}"
    assert graphql.validate(schema._schema, graphql.parse(text)) == []
    # The one field whose sample must exist for the call to be answered at all.
    return (
        text.replace('conversationId: "1"', 'conversationId: "c", afterSequence: 0')
        if kind[0] == "s"
        else text
    )


def codes(answer):
    return {error["extensions"]["code"] for error in answer.get("errors", [])}


def test_the_table_knows_every_root_field():
    assert ALLOWED.keys() == ROOT_FIELDS.keys()


@pytest.mark.parametrize("role", list(Role))
async def test_a_role_reaches_exactly_its_fields_over_http_and_websocket(server, api, sql, role):
    await api.do("createConversation", conversationId="c")
    client = await server.client(role)
    async with sockets.connect(client.url, client.token) as socket:
        for name, (kind, _) in ROOT_FIELDS.items():
            query, before = document(name), await databases.snapshot(sql)
            if kind == "subscription":
                feed = await socket.subscribe(query)
                await socket.execute("{ __typename }")
                await api.do("updateConversation", conversationId="c", title=name)
                answers = [await feed.next()]
            else:
                answers = [await client.send(query), await socket.execute(query)]
            for answer in answers:
                if role in ALLOWED[name]:
                    assert codes(answer) <= {"NOT_FOUND", "INVALID_INPUT"}, name
                    assert name in answer["data"]
                else:
                    assert (answer["data"], codes(answer)) == ({name: None}, {"FORBIDDEN"}), name
                    assert await databases.snapshot(sql) == before


async def test_no_field_is_reached_without_a_token(server):
    stranger = clients.Client(server.http, server.url, "rr_unknown")
    for name in ROOT_FIELDS:
        assert codes(await stranger.send(document(name))) == {"UNAUTHENTICATED"}
        async with sockets.connect(server.url) as socket:
            await socket.subscribe(document(name))
            assert await socket.closed() == 4401
