"""Generated files: no Session is given to a Run against its evidence, and no row goes uncounted."""

import asyncio
import json
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from runroster.db import tables
from runroster.db.engine import connections
from runroster.db.ownership import resolver
from support.legacy import LATER, TABLES, TIME, File, adjusted, history, snapshot

ROOTS = ["a", "b"]
SESSIONS = [*ROOTS, *(f"s{n}" for n in range(8))]
RUNS = [f"r{n}" for n in range(4)]
NEVER_RAN = ("stale", "coalesced", "rejected")
MAPPINGS = "agent_org_run_sessions"
OURS = {
    "agent_org_runs": "agent_org_runs",
    "agent_sessions": "agent_org_sessions WHERE metadata NOT LIKE '%placeholder%'",
    "session_turn_intents": "agent_org_turns",
    "agent_inbox": "agent_org_messages",
    "agent_inbox_delivery_resolutions": "agent_org_messages WHERE metadata LIKE '%resolutionKind%'",
    "agent_org_tasks": "agent_org_tasks",
    "agent_org_plan_approvals": "agent_org_approvals",
}
ANSWERS = "SELECT session_id, role, run_id, conversation_id FROM agent_org_sessions"


def write(legacy, random):
    def pick(*choices, rarely=()):
        return random.choice(rarely if rarely and random.random() < 0.06 else choices)

    def time():
        return pick(TIME, LATER, "2025-03-01 10:00:00", rarely=[TIME, TIME, "never"])

    def run():
        return pick(*run_ids, rarely=["gone", None])

    run_ids = RUNS[: random.randint(1, len(RUNS))]
    for run_id in run_ids:
        status = pick("completed", "failed", "cancelled", "running", rarely=["paused", "odd"])
        roster = pick(None, snapshot(**dict.fromkeys("wxyz", "agent")), rarely=[snapshot(x="other"), "{"])
        legacy.run(run_id, pick(*"aaaab", rarely=[None, "s0"]), status, org_snapshot_json=roster)
    for session_id in SESSIONS:
        is_root = session_id in ROOTS
        parent = (
            pick(None, rarely=SESSIONS) if is_root else pick(*ROOTS * 4, *SESSIONS, rarely=["gone", None])
        )
        member = pick(None, "coordinator") if is_root else pick(None, None, "x", "y", "z")
        # Chance alone seldom hangs a subagent below a mapped worker.
        if session_id in ("s0", "s1", "s2") and pick(True, True, False):
            parent, member = ("a", "w") if session_id == "s0" else ("s0", None)
            legacy.turn(session_id, run())
        add = pick(legacy.session, rarely=[legacy.code_session, None])
        if add == legacy.session:
            legacy.session(session_id, parent, member, "agent", created_at=time())
        elif add:
            add(session_id, parent, member)
    for _ in range(random.randint(0, 14)):
        status = pick("completed", "failed", "running", "queued", "stale", rarely=["odd", "rejected"])
        legacy.turn(pick(*SESSIONS), run(), status, created_at=time())
    for n in range(random.randint(0, 4)):
        inbox_id = legacy.mail(
            run(), pick("x", "coordinator", None), recipient_agent_id="agent", created_at=time()
        )
        if pick(True, False):
            legacy.resolution(pick(inbox_id, rarely=[100 + n]), run())
        legacy.task(f"t{n}", run(), blocked_by_json=f'["t{pick(0, 1, 2, 3)}"]', created_at=time())
        legacy.approval(f"p{n}", run(), "t0", "x", pick("pending", "approved", rarely=["odd"]))


def add_mappings(legacy, random):
    """Mostly sound ones. Returns the Runs that each Session is mapped to as a worker."""
    run_ids = [run_id for (run_id,) in legacy.execute("SELECT id FROM agent_org_runs")]
    mapped = defaultdict(list)
    for session_id in random.sample(SESSIONS[2:] * 2 + ["b", "gone"], random.randint(1, 5)):
        mapped[session_id].append(random.choice(run_ids * 4 + ["gone"]))
        legacy.mapping(mapped[session_id][-1], random.choice(["x", "y", *SESSIONS]), session_id)
    for run_id in run_ids:
        links = random.choice([None, *RUNS]), random.choice([None, "m1", "m2"]), run_id
        legacy.execute(
            "UPDATE agent_org_runs SET continued_from_run_id = ?, originating_message_id = ? WHERE id = ?",
            *links,
        )
    return mapped


async def wipe(sql):
    deletions = "".join(f"DELETE FROM {name};" for name in tables.schema.tables)
    await sql.execute(f"SET LOCAL session_replication_role = replica; {deletions}")


async def owners(sql, session_ids):
    """The resolver's Run and its step or reason, for each Session."""
    found = await sql.fetch(resolver.resolve.compiled.text, session_ids)
    assert len(found) == len(session_ids)
    return {
        key: (row["run_id"], row["source"] or row["unresolved"])
        for key, row in zip(session_ids, found, strict=True)
    }


async def check_counts(legacy, sql, report):
    behind = Counter()
    for (table, _), count in report.left_behind.items():
        behind[table] += count
    for table in TABLES:
        here = await sql.fetchval(f"SELECT count(*) FROM {OURS[table]}") if table in OURS else 0
        [(there,)] = legacy.execute(f"SELECT count(*) FROM {table}")
        assert (report.imported[table], behind[table]) == (here, there - here), table


async def check_evidence(legacy, sql, report):
    """Returns how each Session was resolved."""
    named = legacy.execute(
        f"SELECT session_id, org_run_id FROM session_turn_intents WHERE status NOT IN {NEVER_RAN}"
    )
    root_of = dict(legacy.execute("SELECT id, root_session_id FROM agent_org_runs"))
    source = {
        row[0]: row[1:]
        for row in legacy.execute("SELECT session_id, parent_session_id, org_member_id FROM agent_sessions")
    }
    sessions = [row for row in await sql.fetch(ANSWERS) if row["role"] != "COORDINATOR"]
    answers = await owners(sql, [row["session_id"] for row in sessions])
    reported = {key for anomaly in report.listed for key in anomaly.session_ids}
    for session_id, role, mapped_to, conversation_id in sessions:
        parent, member = source[session_id]
        evidence = {run_id for key, run_id in named if key == session_id and run_id}
        run_id, step = answers[session_id]
        if role is not None:
            assert (run_id, root_of[mapped_to] or conversation_id) == (mapped_to, parent)
        elif member not in (None, "coordinator"):
            assert session_id in reported
        if run_id is None:
            continue
        assert root_of[run_id] in (conversation_id, None)
        if step == "ACTIVE_TURN":
            assert run_id in evidence
        else:
            assert evidence <= {run_id}
        if role is not None and not evidence:
            assert [key for key, root in root_of.items() if root == parent] == [run_id]
    return [step for _, step in answers.values()]


def test_no_session_goes_against_its_evidence_and_every_row_is_counted(database_url):
    seen = set()

    async def check(legacy):
        sql = await connections.connect(database_url)
        try:
            await wipe(sql)
            dry = await legacy.load(database_url, dry_run=True)
            report = await legacy.load(database_url)
            assert report == dry
            await check_counts(legacy, sql, report)
            seen.update(await check_evidence(legacy, sql, report), report.open_anomalies, adjusted(report))
            again = await legacy.load(database_url)
            assert (again.imported, again.listed) == ({}, report.listed)
        finally:
            await sql.close()

    @settings(max_examples=80)
    @given(st.randoms(use_true_random=True))
    def holds(random):
        with tempfile.TemporaryDirectory() as folder, closing(File(Path(folder, "sessions.db"))) as legacy:
            write(legacy, random)
            asyncio.run(check(legacy))

    holds()
    # The generator must reach the hard cases, or the checks above prove little.
    assert "SESSION_AMBIGUOUS" in seen
    assert seen >= {
        "EXACT_MAPPING",
        "PARENT_WALK",
        "ACTIVE_TURN",
        "AMBIGUOUS",
        "PARENT_MISSING",
        "PARENT_CYCLE",
    }
    assert seen >= {
        "AMBIGUOUS_WORKER",
        "CONFLICTING_TURNS",
        "FOREIGN_TURN",
        "MEMBER_CONTESTED",
        "ORPHAN_WORKER",
    }


def test_no_session_goes_against_its_mapping_and_a_refresh_gives_what_a_first_import_does(database_url):
    seen = Counter()

    async def check(legacy, random):
        sql = await connections.connect(database_url)
        try:
            await wipe(sql)
            await legacy.load(database_url)
            mapped = add_mappings(legacy, random)
            dry = await legacy.load(database_url, refresh=True, dry_run=True)
            refreshed = await legacy.load(database_url, refresh=True)
            assert refreshed == dry
            after_refresh = await history(sql)

            await wipe(sql)
            report = await legacy.load(database_url)
            await check_counts(legacy, sql, report)
            behind = sum(count for (table, _), count in report.left_behind.items() if table == MAPPINGS)
            assert report.imported[MAPPINGS] + behind == sum(map(len, mapped.values()))
            here = [row["session_id"] for row in await sql.fetch(ANSWERS) if row["session_id"] in mapped]
            for session_id, (run_id, step) in (await owners(sql, here)).items():
                assert run_id is None or {run_id} == set(mapped[session_id])
                seen[step] += 1
            # An orphan that has arrived is not brought up to date, and a Conversation may be held back.
            if not {"ROLE_CONFLICT", "SOURCE_CHANGED"} & refreshed.open_anomalies.keys():
                assert without_orphans(after_refresh) == without_orphans(await history(sql))
                seen["refreshed"] += refreshed.refreshed
        finally:
            await sql.close()

    def without_orphans(found):
        sessions = [row for row in found["agent_org_sessions"] if '"conversation_id": null' not in row]
        # What counts as unchanged keeps the fingerprint that it had.
        conversations = [json.loads(row) | {"source_hash": None} for row in found["agent_org_conversations"]]
        return found | {
            "agent_org_sessions": sessions,
            "agent_org_conversations": sorted(map(str, conversations)),
        }

    @settings(max_examples=50)
    @given(st.randoms(use_true_random=True))
    def holds(random):
        with tempfile.TemporaryDirectory() as folder, closing(File(Path(folder, "sessions.db"))) as legacy:
            write(legacy, random)
            asyncio.run(check(legacy, random))

    holds()
    assert min(seen["refreshed"], seen["EXACT_MAPPING"], seen["AMBIGUOUS"]) >= 10, seen


async def test_chains_and_loops_of_ten_thousand_arrive_whole(legacy, sql, database_url):
    depth = 10_000
    legacy.team("root", "r1", d0="writer")
    legacy.session("l0", f"l{depth}", "writer")
    for n in range(1, depth + 1):
        legacy.session(f"d{n}", f"d{n - 1}")
        legacy.session(f"l{n}", f"l{n - 1}")
    report = await legacy.load(database_url)
    await check_counts(legacy, sql, report)
    assert (report.left_behind, report.open_anomalies) == ({}, {"PARENT_CYCLE": 1})
    assert list((await owners(sql, ["d16", "d17", f"d{depth}", "l0"])).values()) == [
        ("r1", "PARENT_WALK"),
        *[(None, "DEPTH_EXCEEDED")] * 3,
    ]
