"""Files that already hold exact mappings, lineage and originating messages."""

import pytest

from support.legacy import LATER, adjusted, anomalies, follow, left_behind, snapshot

MAPPINGS = "agent_org_run_sessions"
TURNS = "session_turn_intents"
EXACT = ("r1", "EXACT_MAPPING")


@pytest.fixture
def two_runs(legacy):
    legacy.team("root", "r1")
    legacy.run("r2", "root", "running", created_at=LATER)
    for run_id in ("r1", "r2"):
        legacy.mapping(run_id, "coordinator", "root")
    return legacy


async def members(api, run_id):
    found = (await api.run(run_id, "members { memberId session { sessionId } }"))["members"]
    return {member["memberId"]: member["session"]["sessionId"] for member in found[1:]}


@pytest.mark.parametrize("status", ["completed", "running"])
@pytest.mark.parametrize(
    ("named", "kind"), [("r2", "CONFLICTING_TURNS"), ("theirs", "FOREIGN_TURN"), ("gone", "FOREIGN_TURN")]
)
async def test_a_turn_for_another_run_never_moves_a_mapped_worker(
    two_runs, api, database_url, named, kind, status
):
    two_runs.team("other", "theirs")
    two_runs.session("w", "root", "writer")
    two_runs.mapping("r1", "writer", "w")
    two_runs.turn("w", named, status)
    report = await two_runs.load(database_url)
    assert await api.owner("w") == EXACT
    assert (report.imported[MAPPINGS], left_behind(report)) == (3, {(TURNS, "OTHER_RUN"): 1})
    (anomaly,) = await anomalies(api)
    assert (anomaly["kind"], anomaly["sessionIds"], anomaly["runIds"]) == (kind, ["w"], sorted(["r1", named]))
    await follow(api, anomaly, "dismissAnomaly")


async def test_a_mapped_worker_keeps_the_turns_of_its_own_run(two_runs, api, database_url):
    two_runs.session("w", "root", "writer")
    two_runs.mapping("r1", "writer", "w")
    two_runs.turn("w", "r1", turn_intent_id="own")
    two_runs.turn("w", "r2")
    await two_runs.load(database_url)
    assert await api.run("r1", "turns { nodes { turnId } }") == {"turns": {"nodes": [{"turnId": "own"}]}}


@pytest.mark.parametrize("parent", ["root", None, "gone", "other", "plain", "helper", "w", "sub", "loop"])
async def test_a_worker_is_mapped_whatever_its_parent_and_brings_its_subagents(
    two_runs, api, sql, database_url, parent
):
    two_runs.team("other", "theirs")
    two_runs.session("plain")
    two_runs.session("helper", "root")
    two_runs.session("loop", "loop")
    two_runs.session("w", parent, "writer")
    two_runs.mapping("r1", "writer", "w")
    two_runs.session("sub", "w")
    two_runs.session("strayed", "w")
    two_runs.turn("strayed", "r2")
    report = await two_runs.load(database_url)
    assert (report.open_anomalies, await members(api, "r1")) == ({}, {"writer": "w"})
    owners = [await api.owner(key) for key in ("w", "sub", "strayed")]
    assert owners == [EXACT, ("r1", "PARENT_WALK"), (None, "AMBIGUOUS")]
    stored = await sql.fetchval("SELECT parent_session_id FROM agent_org_sessions WHERE session_id = 'w'")
    assert stored == (parent if parent in ("root", "helper", "w", "sub") else None)


@pytest.mark.parametrize("own_member", [None, "editor", "coordinator"])
async def test_the_mapping_outranks_the_sessions_member_id_and_the_roster(
    legacy, api, database_url, own_member
):
    legacy.session("root")
    legacy.run("r1", "root", org_snapshot_json=snapshot(editor="other"))
    legacy.session("w", "root", own_member, "agent")
    legacy.mapping("r1", "writer", "w")
    legacy.mail("r1", None, recipient_agent_id="agent")
    assert (await legacy.load(database_url)).open_anomalies == {}
    assert await members(api, "r1") == {"writer": "w"}
    assert (await api.session("w", "metadata"))["metadata"]["legacy"].get("memberId") == own_member
    mail = await api.run("r1", "messages { nodes { toMemberId } }")
    assert mail["messages"]["nodes"] == [{"toMemberId": "writer"}]


@pytest.mark.parametrize("holder_is_here", [True, False])
async def test_no_rival_takes_a_member_that_the_file_maps(two_runs, api, database_url, holder_is_here):
    if holder_is_here:
        two_runs.session("w", "root", "writer")
    two_runs.mapping("r1", "writer", "w")
    two_runs.session("rival", "root", "writer")
    two_runs.turn("rival", "r1")
    report = await two_runs.load(database_url)
    assert await members(api, "r1") == ({"writer": "w"} if holder_is_here else {})
    assert left_behind(report) == ({} if holder_is_here else {(MAPPINGS, "SESSION_LEFT_BEHIND"): 1})
    (anomaly,) = await anomalies(api)
    assert (anomaly["kind"], anomaly["sessionIds"]) == ("MEMBER_CONTESTED", ["rival"])
    await follow(api, anomaly, "assignLegacySession")
    assert (await api.owner("rival"), await anomalies(api)) == (EXACT, [])


async def test_a_worker_that_has_no_row_is_still_mapped_by_its_turns(two_runs, api, database_url):
    two_runs.session("w", "root", "writer")
    two_runs.turn("w", "r1")
    assert (await two_runs.load(database_url)).open_anomalies == {}
    assert await api.owner("w") == EXACT


async def test_a_worker_of_a_missing_run_never_resolves_to_the_run_that_is_left(legacy, api, database_url):
    legacy.team("root", "r2", "running", w="writer")
    legacy.mapping("r1", "writer", "w")
    legacy.turn("w", "r2", "running")
    report = await legacy.load(database_url)
    assert (await api.owner("w"), report.open_anomalies) == ((None, "AMBIGUOUS"), {"FOREIGN_TURN": 1})
    assert left_behind(report) == {(MAPPINGS, "NO_RUN"): 1, (TURNS, "OTHER_RUN"): 1}


LOST_RUN = {
    "its coordinator's mapping": lambda file: file.mapping("r1", "coordinator", "root"),
    "lineage": lambda file: file.execute("UPDATE agent_org_runs SET continued_from_run_id = 'r1'"),
}


@pytest.mark.parametrize("add_trace", LOST_RUN.values(), ids=LOST_RUN)
async def test_a_trace_of_a_missing_run_shows_that_the_root_had_several(legacy, api, database_url, add_trace):
    legacy.team("root", "r2", w="writer")
    legacy.add_exact_ownership()
    add_trace(legacy)
    assert (await legacy.load(database_url)).open_anomalies == {"AMBIGUOUS_WORKER": 1}
    assert await api.owner("w") == (None, "AMBIGUOUS")


BROKEN = {
    "two Runs": ([("r1", "writer", "w"), ("r2", "writer", "w")], "CONFLICTING_TURNS"),
    "two roots": ([("r1", "writer", "w"), ("theirs", "writer", "w")], "CONFLICTING_TURNS"),
    "two members": ([("r1", "writer", "w"), ("r1", "editor", "w")], "CONFLICTING_TURNS"),
    "two Sessions": ([("r1", "writer", "w"), ("r1", "writer", "gone")], "MEMBER_CONTESTED"),
    "unknown role": ([("r1", "writer", "w", "observer")], "UNREADABLE_ROW"),
    "no member": ([("r1", None, "w")], "UNREADABLE_ROW"),
    "the coordinator's member": ([("r1", "coordinator", "w", "worker")], "UNREADABLE_ROW"),
}


@pytest.mark.parametrize(("mappings", "kind"), BROKEN.values(), ids=BROKEN)
async def test_mappings_that_are_in_doubt_map_nothing_and_leave_nothing_to_a_guess(
    two_runs, api, database_url, mappings, kind
):
    two_runs.team("other", "theirs")
    two_runs.session("w", "other", "writer")
    for mapping in mappings:
        two_runs.mapping(*mapping)
    report = await two_runs.load(database_url)
    assert (report.open_anomalies, report.imported[MAPPINGS]) == ({kind: 1}, 2)
    assert (report.left_behind.total(), report.listed[0].session_ids) == (len(mappings), ["w"])
    assert (await api.session("w", "role"), (await api.owner("w"))[0]) == ({"role": None}, None)


async def test_a_root_that_is_mapped_as_a_worker_is_held_back(two_runs, api, database_url):
    two_runs.team("other", "theirs")
    two_runs.mapping("r1", "writer", "other")
    report = await two_runs.load(database_url)
    assert (report.open_anomalies, await api.owner("other")) == ({"ROLE_CONFLICT": 1}, None)
    assert (report.conversations, left_behind(report)[MAPPINGS, "SESSION_LEFT_BEHIND"]) == (1, 1)


async def test_a_coordinator_that_is_not_the_root_and_a_code_session_are_reported(legacy, database_url):
    legacy.team("root", "r1")
    legacy.mapping("r1", "coordinator", "somebody")
    legacy.code_session("code")
    legacy.mapping("r1", "coder", "code")
    assert (await legacy.load(database_url)).open_anomalies == {"UNREADABLE_ROW": 1, "UNSUPPORTED_SESSION": 1}


async def lineage(api):
    selection = "runs { nodes { runId continuedFrom { runId } originatingMessageId metadata } }"
    return [
        (
            run["runId"],
            run["continuedFrom"] and run["continuedFrom"]["runId"],
            run["originatingMessageId"],
            [run["metadata"]["legacy"].get(name) for name in ("continuedFromRunId", "originatingMessageId")],
        )
        for run in reversed((await api.conversation("root", selection))["runs"]["nodes"])
    ]


async def test_lineage_and_originating_messages_arrive_even_at_one_instant(legacy, api, database_url):
    legacy.add_exact_ownership()
    legacy.session("root")
    legacy.run("c", "root", originating_message_id="m1")
    legacy.run("b", "root", continued_from_run_id="c", originating_message_id="m2")
    legacy.run("a", "root", continued_from_run_id="b")
    assert adjusted(await legacy.load(database_url)) == {}
    kept = [None, None]
    assert await lineage(api) == [("c", None, "m1", kept), ("b", "c", "m2", kept), ("a", "b", None, kept)]
    refusal = await api.refusal("createRun", conversationId="root", runId="new", originatingMessageId="m2")
    assert "b" in refusal.values()


async def test_lineage_and_messages_that_break_an_invariant_move_to_metadata(legacy, api, database_url):
    legacy.add_exact_ownership()
    legacy.team("other", "theirs")
    legacy.session("root")
    legacy.run("a", "root", continued_from_run_id="d", originating_message_id="m")
    legacy.run("b", "root", continued_from_run_id="b", originating_message_id="m")
    legacy.run("c", "root", continued_from_run_id="theirs", originating_message_id="two\nlines")
    legacy.run("d", "root", continued_from_run_id="gone", created_at=LATER)
    assert adjusted(await legacy.load(database_url)) == {"LINEAGE_DROPPED": 4, "ORIGIN_DROPPED": 2}
    assert await lineage(api) == [
        ("a", None, "m", ["d", None]),
        ("b", None, None, ["b", "m"]),
        ("c", None, None, ["theirs", "two\nlines"]),
        ("d", None, None, ["gone", None]),
    ]
