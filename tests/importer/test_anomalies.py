"""Each kind is found, stored once, and settled by the way out that its explanation names."""

import re
import shlex

import pytest

from runroster.db.errors import Refusal
from runroster.importer import findings, reports
from support import databases
from support.legacy import LATER, anomalies, follow, left_behind, snapshot


def ambiguous_worker(legacy):
    legacy.team("root", "r1", w="writer")
    legacy.run("r2", "root")
    legacy.turn("w", "r2", "stale")


def conflicting_turns(legacy):
    ambiguous_worker(legacy)
    legacy.turn("w", "r1")
    legacy.turn("w", "r2")


def conflicting_active_turns(legacy, session_id="w"):
    legacy.team("root", "r1")
    legacy.run("r2", "root", "running")
    legacy.session("w", "root")
    legacy.turn(session_id, "r1", "queued")
    legacy.turn(session_id, "r2", "running")


def turn_for_a_missing_run(legacy):
    legacy.team("root", "r1", w="writer")
    legacy.turn("w", "gone")


def turn_for_another_root(legacy, session_id="w"):
    legacy.team("root", "r1", w="writer")
    legacy.team("other", "theirs")
    legacy.turn(session_id, "theirs")


def roster(text):
    def write(legacy):
        legacy.team("root", "r1", w="writer")
        legacy.execute("UPDATE agent_org_runs SET org_snapshot_json = ?", text)

    return write


def worker_below(parent):
    def write(legacy):
        legacy.team("root", "r1")
        legacy.session("sub", "root")
        legacy.session("loop-a", "loop-b")
        legacy.session("loop-b", "loop-a")
        legacy.session("w", parent, "writer")

    return write


UNMAPPED = {
    "no Turn": (ambiguous_worker, "AMBIGUOUS_WORKER", (None, "AMBIGUOUS")),
    "two Runs": (conflicting_turns, "CONFLICTING_TURNS", (None, "AMBIGUOUS")),
    "a subagent in two Runs": (conflicting_active_turns, "CONFLICTING_TURNS", (None, "AMBIGUOUS")),
    "missing Run": (turn_for_a_missing_run, "FOREIGN_TURN", (None, "AMBIGUOUS")),
    "another root's Run": (turn_for_another_root, "FOREIGN_TURN", (None, "AMBIGUOUS")),
    "other member": (roster(snapshot(editor="writer-agent")), "ROSTER_MISMATCH", ("r1", "PARENT_WALK")),
    "other agent": (roster(snapshot(writer="other")), "ROSTER_MISMATCH", ("r1", "PARENT_WALK")),
    "broken snapshot": (roster("{oops"), "ROSTER_MISMATCH", ("r1", "PARENT_WALK")),
    "parent gone": (worker_below("gone"), "ORPHAN_WORKER", (None, "PARENT_MISSING")),
    "no parent": (worker_below(None), "ORPHAN_WORKER", (None, "NO_RUN")),
    "parent no root": (worker_below("sub"), "ORPHAN_WORKER", ("r1", "PARENT_WALK")),
    "own parent": (worker_below("w"), "PARENT_CYCLE", (None, "PARENT_CYCLE")),
    "loop above": (worker_below("loop-a"), "PARENT_CYCLE", (None, "PARENT_CYCLE")),
}


async def found_once(legacy, api, database_url, kind):
    for _ in range(2):
        assert (await legacy.load(database_url)).open_anomalies == {kind: 1}
    (anomaly,) = await anomalies(api)
    assert anomaly["kind"] == kind
    return anomaly


async def assert_settled(legacy, api, database_url, anomaly):
    assert await anomalies(api) == []
    assert (await legacy.load(database_url)).open_anomalies == {}
    assert (await anomalies(api), await anomalies(api, resolved=True)) == ([], [anomaly])


@pytest.mark.parametrize("way_out", ["assignLegacySession", "deleteSession"])
@pytest.mark.parametrize(("write", "kind", "owner"), UNMAPPED.values(), ids=UNMAPPED)
async def test_an_uncertain_session_is_unmapped_until_settled(
    legacy, api, database_url, write, kind, owner, way_out
):
    write(legacy)
    anomaly = await found_once(legacy, api, database_url, kind)
    assert anomaly["sessionIds"] == ["w"]
    assert (await api.session("w", "role"), await api.owner("w")) == ({"role": None}, owner)
    await follow(api, anomaly, way_out, RUN_ID="r1")
    await assert_settled(legacy, api, database_url, anomaly)
    assert await api.owner("w") == (None if way_out == "deleteSession" else ("r1", "EXACT_MAPPING"))


def code_member(legacy):
    legacy.team("root", "r1")
    legacy.code_session("code", "root", "coder")


def code_root(legacy):
    legacy.run("r1", "root")
    legacy.code_session("root", member="coordinator")


def with_row(add):
    return lambda legacy: (legacy.team("root", "r1"), add(legacy))


ACCEPTED = {
    "root gone": (lambda legacy: legacy.run("r1", "root"), "ROOT_MISSING"),
    "code member": (code_member, "UNSUPPORTED_SESSION"),
    "code root": (code_root, "UNSUPPORTED_SESSION"),
    "root's foreign Turn": (lambda legacy: turn_for_another_root(legacy, "root"), "FOREIGN_TURN"),
    "root in two Runs": (lambda legacy: conflicting_active_turns(legacy, "root"), "CONFLICTING_TURNS"),
    "Session's time": (with_row(lambda f: f.session("s", "root", created_at="today")), "UNREADABLE_ROW"),
    "Session's id": (with_row(lambda f: f.session(b"\xff\n", "root")), "UNREADABLE_ROW"),
    "Session's id twice": (with_row(lambda f: f.session(b"root", "root")), "UNREADABLE_ROW"),
    "Turn's status": (with_row(lambda f: f.turn("root", "r1", "dozing")), "UNREADABLE_ROW"),
    "mail's time": (with_row(lambda f: f.mail("r1", "m", read_at=1700000000)), "UNREADABLE_ROW"),
    "task's blockers": (with_row(lambda f: f.task("t", "r1", blocked_by_json="{")), "UNREADABLE_ROW"),
    "approval's status": (with_row(lambda f: f.approval("a", "r1", "t", "m", "maybe")), "UNREADABLE_ROW"),
}


@pytest.mark.parametrize(("write", "kind"), ACCEPTED.values(), ids=ACCEPTED)
async def test_what_no_mutation_can_repair_is_dismissed(legacy, api, database_url, write, kind):
    write(legacy)
    anomaly = await found_once(legacy, api, database_url, kind)
    assert await api.run("r1", "conversation { conversationId }") == {
        "conversation": {"conversationId": "root"}
    }
    assert "assignLegacySession" not in anomaly["explanation"]
    await follow(api, anomaly, "dismissAnomaly")
    await assert_settled(legacy, api, database_url, anomaly)
    assert await api.do("dismissAnomaly", anomalyId=anomaly["anomalyId"]) == {"changed": False}


async def test_a_missing_root_gets_a_placeholder_with_its_workers(legacy, api, database_url):
    legacy.run("r1", "gone")
    legacy.session("w", "gone", "writer")
    legacy.run("r2", None)
    report = await legacy.load(database_url)
    assert (report.open_anomalies, report.imported["agent_sessions"]) == ({"ROOT_MISSING": 2}, 1)
    owners = [await api.owner(key) for key in ("gone", "w", "root-of-r2")]
    assert owners == [("r1", "ONLY_RUN"), ("r1", "EXACT_MAPPING"), ("r2", "ONLY_RUN")]


async def test_a_contested_member_is_settled_when_every_rival_is(legacy, api, database_url):
    legacy.team("root", "r1", a="writer", b="writer", c="writer")
    anomaly = await found_once(legacy, api, database_url, "MEMBER_CONTESTED")
    assert (anomaly["runIds"], anomaly["sessionIds"]) == (["r1"], ["a", "b", "c"])
    await follow(api, anomaly, "assignLegacySession", SESSION_ID="a")
    refusal = await api.refusal("assignLegacySession", sessionId="b", runId="r1", memberId="writer")
    assert refusal == {"code": "MEMBER_TAKEN", "memberId": "writer"}
    await api.do("assignLegacySession", sessionId="b", runId="r1")
    assert await anomalies(api) == [anomaly]
    await api.do("deleteSession", sessionId="c")
    await assert_settled(legacy, api, database_url, anomaly)


LEFT_BEHIND = {
    "unreadable": (lambda f, key: f.session(key, "root", "writer", created_at="today"), "UNREADABLE_ROW"),
    "code session": (lambda f, key: f.code_session(key, "root", "writer"), "UNSUPPORTED_SESSION"),
}


@pytest.mark.parametrize(("add_rival", "kind"), LEFT_BEHIND.values(), ids=LEFT_BEHIND)
@pytest.mark.parametrize("by_turn", [False, True])
async def test_a_rival_that_is_left_behind_still_contests_its_member(
    legacy, api, database_url, add_rival, kind, by_turn
):
    legacy.team("root", "r1", w="writer")
    add_rival(legacy, "rival")
    if by_turn:
        legacy.run("r2", "root")
        legacy.session("next", "root", "writer")
        for session_id, run_id in [("w", "r1"), ("rival", "r1"), ("next", "r2")]:
            legacy.turn(session_id, run_id)
        legacy.turn("rival", "r2", "stale")
    assert (await legacy.load(database_url)).open_anomalies == {"MEMBER_CONTESTED": 1, kind: 1}
    assert await api.session("w", "role") == {"role": None}
    (anomaly,) = [found for found in await anomalies(api) if found["kind"] == "MEMBER_CONTESTED"]
    assert anomaly["explanation"].startswith(
        'Several Sessions claim member "writer" of Run "r1": "w", besides 1 left behind. '
    )
    await follow(api, anomaly, "assignLegacySession", SESSION_ID="w")
    assert [found["kind"] for found in await anomalies(api)] == [kind]


async def test_duplicate_live_runs_hold_back_that_conversation_only(legacy, api, database_url):
    legacy.team("root", "it's", "paused", w="writer")
    legacy.run("newer", "root", "running", created_at=LATER, last_error="Old")
    legacy.turn("w", "newer", "running")
    legacy.team("sound", "other", "running")
    anomaly = await found_once(legacy, api, database_url, "DUPLICATE_LIVE_RUNS")
    assert (anomaly["conversationId"], anomaly["runIds"]) == ("root", ["it's", "newer"])
    assert [await api.owner(key) for key in ("root", "w", "sound")] == [None, None, ("other", "LIVE_RUN")]

    (choice,) = shlex.split(re.search(r"--keep-live (\S+) or", anomaly["explanation"])[1])
    assert (await legacy.load(database_url, choice)).open_anomalies == {}
    await assert_settled(legacy, api, database_url, anomaly)
    assert await api.run("it's", "status") == {"status": "PAUSED"}
    loser = await api.run("newer", "status endReason metadata turns { nodes { status } }")
    assert (loser["status"], loser["turns"]["nodes"]) == ("ABANDONED", [{"status": "STALE"}])
    assert loser["endReason"] == "Its Conversation had several live Runs, and the import kept it's."
    assert (loser["metadata"]["legacy"]["status"], loser["metadata"]["legacy"]["lastError"]) == (
        "running",
        "Old",
    )


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (["typo"], 'The file has no Run "typo". Check --keep-live.'),
        (["ended"], 'Run "ended" is "completed" in the file, and --keep-live needs a live one.'),
        (["a", "b"], 'Runs "a" and "b" have the same root. Keep only one live.'),
    ],
)
async def test_a_wrong_choice_of_live_run_imports_nothing(legacy, sql, database_url, choices, message):
    legacy.team("sound", "ended")
    legacy.team("root", "a", "running")
    legacy.run("b", "root", "starting")
    with pytest.raises(Refusal) as refused:
        await legacy.load(database_url, *choices)
    assert refused.value.message == message
    assert not any((await databases.snapshot(sql)).values())


HELD_BACK = {
    "root is a worker": ("agent_sessions", "org_member_id", "writer", None, "ROLE_CONFLICT"),
    "root's time": ("agent_sessions", "created_at", "2025-02-30T10:00:00Z", LATER, "UNREADABLE_ROW"),
    "Run's status": ("agent_org_runs", "status", "archived", "failed", "UNREADABLE_ROW"),
    "Run's id": ("agent_org_runs", "id", "r" * 256, "r1", "UNREADABLE_ROW"),
}


@pytest.mark.parametrize(("table", "column", "bad", "good", "kind"), HELD_BACK.values(), ids=HELD_BACK)
async def test_a_bad_run_or_root_holds_its_conversation_back_until_corrected(
    legacy, api, database_url, table, column, bad, good, kind
):
    legacy.team("root", "r1", w="writer")
    change = f"UPDATE {table} SET {column} = ? WHERE rowid = 1"
    legacy.execute(change, bad)
    anomaly = await found_once(legacy, api, database_url, kind)
    held = {("agent_org_runs", "HELD_BACK"): 1, ("agent_sessions", "HELD_BACK"): 2}
    assert (left_behind(await legacy.load(database_url)), await api.owner("w")) == (held, None)
    legacy.execute(change, good)
    assert (await legacy.load(database_url)).conversations == 1
    await assert_settled(legacy, api, database_url, anomaly)


@pytest.mark.parametrize("taken", ["root", "r1", "w"])
async def test_an_id_that_belongs_to_something_else_holds_the_conversation_back(
    legacy, api, sql, database_url, taken
):
    legacy.team("root", "r1", w="writer")
    native = "native" if taken == "r1" else taken
    await api.do("createConversation", conversationId=native)
    await api.do("createRun", conversationId=native, runId="r1" if taken == "r1" else "native-run")
    before = await databases.snapshot(sql)
    anomaly = await found_once(legacy, api, database_url, "ROLE_CONFLICT")
    assert anomaly["runIds"] + anomaly["sessionIds"] == [taken]
    assert await databases.snapshot(sql) | {"agent_org_anomalies": []} == before
    await follow(api, anomaly, "dismissAnomaly")
    await assert_settled(legacy, api, database_url, anomaly)


async def test_an_orphan_whose_id_is_taken_never_lends_its_children_to_the_new_owner(
    legacy, api, database_url
):
    legacy.session("w", "gone", "writer")
    legacy.session("sub", "w")
    await api.do("createConversation", conversationId="c")
    await api.do("createRun", conversationId="c", runId="r", workers=[{"sessionId": "w", "memberId": "m"}])
    await found_once(legacy, api, database_url, "ROLE_CONFLICT")
    assert await api.owner("sub") == (None, "PARENT_MISSING")


async def test_a_changed_source_is_reported_and_ours_stays(legacy, api, sql, database_url):
    legacy.team("root", "r1", a="writer", b="editor")
    await legacy.load(database_url)
    legacy.execute("UPDATE agent_sessions SET rowid = 100 - rowid")
    legacy.turn("root", None)
    assert (await legacy.load(database_url)).open_anomalies == {}
    before = await databases.snapshot(sql)
    legacy.run("r2", "root")
    anomaly = await found_once(legacy, api, database_url, "SOURCE_CHANGED")
    assert await databases.snapshot(sql) | {"agent_org_anomalies": []} == before
    await follow(api, anomaly, "dismissAnomaly")
    await assert_settled(legacy, api, database_url, anomaly)


async def test_a_flood_of_anomalies_keeps_the_report_and_each_list_short(legacy, sql, database_url):
    legacy.team("root", "r1", **{f"w{n}": "writer" for n in range(250)})
    for n in range(150):
        legacy.session(f"orphan{n}", "gone", "writer")
    report = await legacy.load(database_url)
    assert report.open_anomalies == {"ORPHAN_WORKER": 150, "MEMBER_CONTESTED": 3}
    assert len(report.listed) == reports.MAX_LISTED + 1
    assert {anomaly.kind for anomaly in report.listed} == report.open_anomalies.keys()
    sizes = "SELECT max(cardinality(session_ids)), sum(cardinality(session_ids)) FROM agent_org_anomalies"
    assert tuple(await sql.fetchrow(sizes)) == (findings.MAX_IDS, 400)
