import json
from decimal import Decimal

import pytest

from support import histories
from support.clients import Refused, mutation, workers

NUMBERS = (
    '{"big": 123456789012345678901234567890, "fine": 0.1000000000000000000000000001, "whole": 2.0, "zero": -0.0,'
    f' "huge": 1e400, "tiny": 1e-400, "odd": 9007199254740993.0, "list": [1.10, -1], "long": {"9" * 4000}}}'
)


def exact(text):
    return json.loads(
        text, parse_float=lambda number: Decimal(number).as_tuple(), parse_int=lambda digits: [digits]
    )


def nested(depth):
    return {"a": json.loads("[" * (depth - 1) + "]" * (depth - 1))}


def creation(metadata, selection="changed", head=""):
    input = f'{{conversationId: "c", metadata: {metadata}}}'
    return f"mutation {head} {{ createConversation(input: {input}) {{ {selection} }} }}"


async def post(api, body):
    headers = {"Authorization": f"Bearer {api.token}", "Content-Type": "application/json"}
    return (await api.http.post(api.url, content=body, headers=headers)).text


async def test_a_value_at_its_limit_comes_back_whole_and_one_past_it_is_refused(api, refused):
    cases = [
        ("conversationId", "é" * 127 + "a", "é" * 128),
        ("title", "😀" * 1000, "a" * 1001),
        ("labels", [f"{n:0255}" for n in range(256)], [str(n) for n in range(257)]),
        ("labels", ["a" * 255], ["a" * 256]),
        ("metadata", {"a": "é" * (131_072 - 4)}, {"a": "é" * (131_072 - 4) + "a"}),
        ("metadata", nested(32), nested(33)),
    ]
    for number, (field, largest, larger) in enumerate(cases):
        input = {"conversationId": f"c{number}"}
        assert await refused("createConversation", **input | {field: larger}) == {
            "code": "LIMIT_EXCEEDED",
            "field": field,
        }
        created = await api.do(
            "createConversation", f"conversation {{ {field} }}", **input | {field: largest}
        )
        assert created["conversation"][field] == largest
    run = {"conversationId": "c1", "runId": "r"}
    assert await refused("createRun", **run, goal="a" * 200_001) == {
        "code": "LIMIT_EXCEEDED",
        "field": "goal",
    }
    assert await api.do("createRun", "run { goal }", **run, goal="😀" * 200_000) == {
        "run": {"goal": "😀" * 200_000}
    }
    for seconds in (0, 86_401):
        refusal = await refused("startTurn", runId="r", sessionId="c1", turnId="t", leaseSeconds=seconds)
        assert refusal == {"code": "INVALID_INPUT", "field": "leaseSeconds"}
    lookup = "query($ids: [String!]!) { sessions(sessionIds: $ids) { sessionId } }"
    assert await api.query(lookup, ids=["c1"] * 256) == {"sessions": [{"sessionId": "c1"}] * 256}
    with pytest.raises(Refused, match="LIMIT_EXCEEDED"):
        await api.query(lookup, ids=["c1"] * 257)


async def test_a_malformed_id_is_refused_by_writes_and_lookups(api, refused):
    await histories.conversation(api)
    for bad in ("", " a", "a ", "a\u00a0", "a\0b", "a\nb", "a\x7fb", "a\x85b", "a\ud83d"):
        refusal = await refused("createRun", conversationId="c", runId="r", workers=workers(w=bad))
        assert refusal == {"code": "INVALID_INPUT", "field": "memberId"}
        with pytest.raises(Refused) as lookup:
            await api.run(bad, "id")
        assert lookup.value.extensions == {"code": "INVALID_INPUT", "field": "runId"}


async def test_odd_ids_are_just_text(api):
    for name in (
        "a b",
        "'; DROP TABLE agent_org_runs; --",
        '{"a,b"}',
        "NULL",
        "\\",
        "%s $1",
        "👩‍💻",
        "e\u0301",
        "é",
    ):
        await histories.conversation(api, name, labels=[name])
        await histories.live_run(api, name, name, **{f"w{name}": name})
        assert await api.owner(f"w{name}") == (name, "EXACT_MAPPING")
        found = await api.query("query($l: String) { conversations(label: $l) { nodes { labels } } }", l=name)
        assert found["conversations"]["nodes"] == [{"labels": [name]}]


async def test_writing_to_an_unknown_id_is_not_found(refused):
    run, turn = {"runId": "x"}, {"sessionId": "x", "turnId": "x"}
    for field, names, input in (
        ("conversationId", "updateConversation deleteConversation", {"conversationId": "x"}),
        ("conversationId", "createRun", {"conversationId": "x", **run}),
        ("runId", "startRun pauseRun resumeRun completeRun failRun cancelRun abandonRun deleteRun", run),
        ("runId", "mapWorkerSessions", {"workers": [], **run}),
        ("runId", "mapSubagentSession", {"sessionId": "x", "parentSessionId": "y", **run}),
        ("runId", "queueTurn startTurn", run | turn),
        ("turnId", "heartbeatTurn", turn),
        ("turnId", "finishTurn", {"outcome": "FAILED", **turn}),
        ("sessionId", "deleteSession", {"sessionId": "x"}),
    ):
        for name in names.split():
            assert await refused(name, **input) == {"code": "NOT_FOUND", "field": field}


async def test_nul_and_half_an_emoji_become_replacement_characters_and_all_else_stays(api):
    sent, stored = " a\0b\ud83d 😀\r\n\\u0000\x01\uffff ", " a\ufffdb\ufffd 😀\r\n\\u0000\x01\uffff "
    await histories.conversation(api, title=sent)
    input = {"conversationId": "c", "runId": "r", "goal": sent, "metadata": {sent: [sent, {"b": sent}]}}
    await api.do("createRun", **input)
    assert await api.do("createRun", **input) == {"changed": False}
    ended = await api.do(
        "failRun", "run { goal endReason metadata conversation { title } }", runId="r", reason=sent
    )
    assert ended["run"] == {
        "goal": stored,
        "endReason": stored,
        "metadata": {stored: [stored, {"b": stored}]},
        "conversation": {"title": stored},
    }


async def test_numbers_in_metadata_come_back_exactly_from_variables_and_literals(api):
    selection = "conversation { metadata }"
    query = json.dumps(mutation("createConversation", selection))
    literal = creation(NUMBERS.replace('"', ""), selection)
    # The second is also a replay of the first.
    for body in (
        f'{{"query": {query}, "variables": {{"input": {{"conversationId": "c", "metadata": {NUMBERS}}}}}}}',
        json.dumps({"query": literal}),
    ):
        assert exact(await post(api, body)) == {
            "data": {"createConversation": {"conversation": {"metadata": exact(NUMBERS)}}}
        }


async def test_metadata_that_is_no_json_object_is_refused(api, refused):
    for metadata in ([], "{}", 1, False):
        refusal = await refused("createConversation", conversationId="c", metadata=metadata)
        assert refusal == {"code": "INVALID_INPUT", "field": "metadata"}
    for head, value in (("", "9" * 5000), ("", "1e9999999999999999999999"), ("($unset: Int)", "$unset")):
        answer = await api.send(creation(f"{{a: {value}}}", head=head))
        assert [error["extensions"]["code"] for error in answer["errors"]] == ["INVALID_INPUT"], value[:30]
    assert await api.conversation("c", "id") is None


async def test_short_and_long_values_in_one_page_each_reach_their_own_row(api):
    await histories.conversation(api)
    goals = [None, "", "a" * 512, "b" * 513, "é" * 256, "é" * 257, "short"]
    for number, goal in enumerate(goals):
        worker = {"sessionId": f"w{number}", "memberId": "m", "title": goal}
        await api.do(
            "createRun",
            conversationId="c",
            runId=f"r{number}",
            goal=goal,
            metadata={"g": goal},
            workers=[worker],
        )
        await api.do("cancelRun", runId=f"r{number}", reason=goal)
    found = await api.conversation(
        "c", "runs { nodes { goal metadata members { session { title ownerRun { endReason } } } } }"
    )
    for run, goal in zip(found["runs"]["nodes"], reversed(goals), strict=True):
        assert (run["goal"], run["metadata"]) == (goal, {"g": goal})
        assert run["members"][1]["session"] == {"title": goal, "ownerRun": {"endReason": goal}}
