"""No object changes without an Event that names it, so a cache that follows `subjects` stays right."""

import random
from contextlib import suppress

import pytest
from graphql import get_named_type, is_leaf_type

from runroster.resolvers import subjects
from runroster.schema.root import schema
from support import teams
from support.clients import Refused

MEMBERS = ["coordinator", "ann", "bob"]
# Every Event moves these. `Event.conversation` and `Event.run` have them.
ALWAYS_MOVING = {"lastActivityAt", "lastEventSequence"}


def own_fields(type_name):
    """Its scalars, and the ids of the single objects that it links to."""
    selections = []
    for name, field in schema._schema.type_map[type_name].fields.items():
        target = get_named_type(field.type)
        if is_leaf_type(target) and name not in ALWAYS_MOVING:
            selections.append(name)
        elif "id" in getattr(target, "fields", ()) and (not field.args or name == "ownerRun"):
            selections.append(f"{name} {{ id }}")
    return f"__typename {' '.join(selections)}"


LISTS = {f"{name.lower()}s": name for name in ("Session", "Turn", "Task", "Message", "Approval")}
EVERYTHING = f"""
{own_fields("Conversation")}
runs {{ nodes {{
  {own_fields("Run")}
  wholeView: view {{ {own_fields("RunView")} }}
  wholeMembers: members {{ {own_fields("Member")} }}
  {" ".join(f"{field}(first: 100) {{ nodes {{ {own_fields(name)} }} }}" for field, name in LISTS.items())}
}} }}"""


async def objects(api):
    conversation = await api.conversation("c", EVERYTHING)
    found = [conversation]
    for run in conversation.pop("runs")["nodes"]:
        found += [run, run.pop("wholeView"), *run.pop("wholeMembers")]
        found += [node for field in LISTS for node in run.pop(field)["nodes"]]
    return {each["id"]: each for each in found}


def without(deleted_ids, fields):
    """A link to a deleted object reads as null in a cache that has evicted it."""
    return {
        name: None if isinstance(value, dict) and value.get("id") in deleted_ids else value
        for name, value in fields.items()
    }


class Walk:
    """Calls at random. Most suit the state, and the rest are refused."""

    def __init__(self, api, seed):
        self.api, self.random = api, random.Random(seed)

    def some(self, known, type_name, **wanted):
        fitting = [
            each
            for each in known.values()
            if each["__typename"] == type_name and wanted.items() <= each.items()
        ]
        return self.random.choice(fitting) if fitting else None

    async def step(self, known, new):
        pick, live = self.random.choice, self.some(known, "Run", completedAt=None)
        calls = []
        if ended := self.some(known, "Run", status="CANCELLED"):
            calls.append(("deleteRun", {"runId": ended["runId"]}))
        if turn := self.some(known, "Turn", finishedAt=None):
            ids = {"sessionId": turn["sessionId"], "turnId": turn["turnId"]}
            calls += [("finishTurn", ids | {"outcome": pick(["COMPLETED", "FAILED", "CANCELLED"])})] * 3
        if live is None:
            team = [{"sessionId": f"{new}-{member}", "memberId": member} for member in MEMBERS[1:]]
            more = {"retryDelaysSeconds": [], "continuedFromRunId": ended and ended["runId"]}
            calls += [("createRun", {"conversationId": "c", "runId": new, "workers": team} | more)] * 4
        else:
            calls += [
                (name, {"runId": live["runId"]} | fields) for name, fields in self.in_run(known, live, new)
            ]
        calls.append(("updateConversation", {"conversationId": "c", "title": new}))
        name, fields = pick(calls)
        with suppress(Refused):
            await self.api.do(name, **fields)
        return name

    def in_run(self, known, run, new):
        pick, link = self.random.choice, {"id": run["id"]}
        member = known[pick(run["members"])["id"]]
        name, session_id = member["memberId"], known[member["session"]["id"]]["sessionId"]
        yield from [("resumeRun", {})] * 4 if run["pausedBy"] else [("pauseRun", {})]
        yield "cancelRun", {}
        yield from [("sendMessage", teams.message(new, name))] * 2
        yield from [("claimWakes", {"claimId": new})] * 2
        yield pick(["startTurn", "queueTurn"]), {"sessionId": session_id, "turnId": new}
        yield "startTurn", {"sessionId": "c", "turnId": new}
        yield "createTasks", {"tasks": [teams.task(new, name)]}
        yield (
            "mapWorkerSessions",
            {"workers": [{"sessionId": new, "memberId": name, "replacesSessionId": session_id}]},
        )
        yield "mapSubagentSession", {"sessionId": new, "parentSessionId": session_id}
        if message := self.some(known, "Message", run=link, readAt=None):
            yield "acknowledgeMessages", {"messageIds": [message["messageId"]]}
        if task := self.some(known, "Task", run=link):
            yield "updateTask", {"taskId": task["taskId"], "status": pick(["IN_PROGRESS", "COMPLETED"])}
            yield "requestApproval", teams.request(new, task["ownerMemberId"], taskId=task["taskId"])
        if approval := self.some(known, "Approval", run=link, status="PENDING"):
            yield "decideApproval", {"approvalId": approval["approvalId"], "decision": "APPROVE"}


async def unnamed_changes(api, before, cursor):
    """What differs from `before` and no Event after the cursor names, with the objects and the cursor of now."""
    query = """query($after: String) { conversation(conversationId: "c") {
      events(first: 100, after: $after) { pageInfo { endCursor } nodes { deletedId subjects { id } } }
    } }"""
    events = (await api.query(query, after=cursor))["conversation"]["events"]
    named = {subject["id"] for event in events["nodes"] for subject in event["subjects"]}
    deleted = {event["deletedId"] for event in events["nodes"] if event["deletedId"]}
    after = await objects(api)
    missed = [
        each
        for key, each in after.items()
        if key not in named and each != without(deleted, before.get(key, {}))
    ]
    return missed, after, events["pageInfo"]["endCursor"] or cursor


@pytest.mark.parametrize("seed", range(3))
async def test_whatever_a_call_changes_or_creates_is_a_subject_of_its_events(local, seed):
    await local.do("createConversation", conversationId="c")
    walk, (_, known, cursor) = Walk(local, seed), await unnamed_changes(local, {}, None)
    for number in range(120):
        name = await walk.step(known, f"n{number}")
        missed, known, cursor = await unnamed_changes(local, known, cursor)
        assert missed == [], name


async def test_a_roots_turn_for_an_earlier_run_names_what_it_held_up_in_the_live_one(local, sql):
    first = await teams.create(local, sql)
    turn = await first.start("coordinator")
    await first.do("cancelRun")
    second = await teams.create(local, sql, "r2")
    await second.send("hello", "coordinator", fromMemberId="ann")
    _, known, cursor = await unnamed_changes(local, {}, None)
    assert await second.get("view { stalls }") == {"stalls": ["BLOCKED_BY_EARLIER_RUN"]}
    await first.finish(turn)
    assert (await unnamed_changes(local, known, cursor))[0] == []


async def test_too_many_subjects_for_one_answer_are_refused_and_fewer_events_are_not(local, sql, monkeypatch):
    team = await teams.create(local, sql)
    for name in ("pauseRun", "resumeRun") * 3:
        await team.do(name)
    # Each of those Events names the Run, its view and its three members.
    monkeypatch.setattr(subjects, "MOST_SUBJECTS", 25)
    events = "events(last: {}) {{ nodes {{ subjects {{ id }} }} }}".format
    found = await team.get(events(5))
    assert [len(event["subjects"]) for event in found["nodes"]] == [5] * 5
    with pytest.raises(Refused, match="LIMIT_EXCEEDED"):
        await team.get(events(6))
