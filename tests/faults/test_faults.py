"""A short trial under faults, and proof that its checker can fail."""

import copy
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from runroster.benchmarks.faults import authorship, checker, commits, trials
from runroster.benchmarks.faults.journal import Author, Operation

SENT_AS_A_TURN = "WHERE actor ^@ 'sendMessage' AND as_turn_id IS NOT NULL"

# Each breaks the named check by raw SQL, past the triggers and foreign keys. The text is part of the finding.
DAMAGE = [
    ("lost writes", "there is no message", "DELETE FROM agent_org_messages"),
    (
        "lost writes",
        "there is no turn status",
        "UPDATE agent_org_turns SET status = 'STALE', finished_at = now()",
    ),
    ("lost writes", "there is no request", "DELETE FROM agent_org_requests"),
    ("lost writes", "of its Events", "DELETE FROM agent_org_events WHERE actor ^@ 'updateConversation'"),
    (
        "applied twice",
        "more Events than requests",
        """INSERT INTO agent_org_events SELECT conversation_id, sequence + 100000, kind, created_at, actor, run_id,
        session_id, details FROM agent_org_events WHERE actor ^@ 'sendMessage'""",
    ),
    (
        "applied twice",
        "more Turns than its limit",
        "UPDATE agent_org_turns SET claim_id = (SELECT min(claim_id) FROM agent_org_turns)",
    ),
    ("lost writes", "of its Events", "UPDATE agent_org_events SET as_session_id = NULL, as_turn_id = NULL"),
    (
        "stale writes",
        "which had ended",
        f"UPDATE agent_org_events SET sequence = sequence + 100000 {SENT_AS_A_TURN}",
    ),
    (
        "stale writes",
        "which had not started",
        f"UPDATE agent_org_events SET sequence = -sequence {SENT_AS_A_TURN}",
    ),
    ("stale writes", "for another Run", f"UPDATE agent_org_events SET run_id = 'another' {SENT_AS_A_TURN}"),
    ("out of scope", "of another tenant", "UPDATE agent_org_conversations SET tenant = 'another'"),
    (
        "invariant 1",
        "two live Runs",
        """DROP INDEX one_live_run_per_conversation;
        UPDATE agent_org_runs SET status = 'RUNNING', completed_at = NULL, paused_by = NULL""",
    ),
    (
        "invariant 1",
        "while another Run was live",
        "DELETE FROM agent_org_events WHERE kind = 'RUN_STATUS_CHANGED'",
    ),
    (
        "invariant 2",
        "does not fit its status",
        """ALTER TABLE agent_org_runs DROP CONSTRAINT completed_at_exactly_when_terminal;
        UPDATE agent_org_runs SET completed_at = now(), status = 'RUNNING', paused_by = NULL""",
    ),
    (
        "invariant 2",
        "changed after it ended",
        "UPDATE agent_org_runs SET completed_at = completed_at + '1 us'",
    ),
    (
        "invariant 3",
        "not of exactly one Run",
        """DROP INDEX one_run_for_a_worker;
        INSERT INTO agent_org_run_sessions (run_id, session_id, conversation_id, role)
        SELECT 'another', session_id, conversation_id, role FROM agent_org_sessions WHERE role = 'SUBAGENT'""",
    ),
    ("invariant 4", "its one coordinator", "DELETE FROM agent_org_run_sessions WHERE role = 'COORDINATOR'"),
    (
        "invariant 5",
        "other than one current Session",
        """DROP INDEX one_current_session_per_member;
        UPDATE agent_org_run_sessions SET member_id = 'twin' WHERE role = 'WORKER'""",
    ),
    (
        "invariant 6",
        "changed its mapping",
        "UPDATE agent_org_run_sessions SET run_id = '?' WHERE role = 'SUBAGENT'",
    ),
    ("invariant 7", "an earlier Run", "UPDATE agent_org_runs SET continued_from_run_id = run_id"),
    (
        "invariant 8",
        "began two Runs",
        "DROP INDEX one_run_per_originating_message; UPDATE agent_org_runs SET originating_message_id = 'same'",
    ),
    (
        "invariant 9",
        "active Turns of the wrong Run",
        "UPDATE agent_org_turns SET status = 'QUEUED', finished_at = NULL",
    ),
    ("invariant 9", "overlapped", "DELETE FROM agent_org_events WHERE actor ~ '^(finishTurn|system)'"),
    ("feeds", "are not numbered", "DELETE FROM agent_org_events WHERE sequence = 2"),
    ("feeds", "differs from the stored", "UPDATE agent_org_events SET created_at = now() WHERE sequence = 2"),
]


def applied(journal):
    """An acknowledged message in a Conversation that is still there."""
    gone = checker.deleted(journal)
    return next(
        each
        for each in journal.operations
        if each.mutation == "sendMessage" and each.changed and each.conversation_id not in gone
    )


def feed(journal):
    return next(each for each in journal.feeds if each.conversation_id == applied(journal).conversation_id)


def plainly_refuse(journal):
    operation = applied(journal)
    operation.payload, operation.refusal, operation.doubts = None, "RUN_TERMINAL", 0


def acknowledge_deletion(journal):
    chat = applied(journal).conversation_id
    journal.operations.append(Operation("deleteConversation", {}, chat, chat, payload={"changed": True}))


def add_copy(**changes):
    return lambda journal: journal.operations.append(dataclasses.replace(applied(journal), **changes))


def accept_after_the_end(journal):
    turn_id, ended_at = authorship.known_ends(journal).popitem()
    add_copy(author=Author(applied(journal).run_id, turn_id), sent_at=ended_at + 1)(journal)


def answer_during_a_freeze(journal):
    start, end = journal.freezes[0]
    add_copy(sent_at=(start + end) / 2, answered_at=(start + end) / 2)(journal)


def promise_longer_leases(journal):
    """To every Turn that a claim opened, of which some have lapsed."""
    payload = {"changed": True, "turn": {"leaseExpiresAt": "2999-01-01T00:00:00+00:00"}}
    for wake in [wake for each in journal.operations for wake in each.wakes]:
        journal.operations.append(Operation("heartbeatTurn", {}, "", wake["turn"]["turnId"], payload=payload))


def misdirect_wakes(journal):
    next(each for each in journal.operations if each.wakes).tenant = "another"


# Each changes what the clients were told.
FORGERIES = [
    ("lost writes", "was deleted, but is there", acknowledge_deletion),
    ("applied twice", "a late copy", add_copy(repeat=True)),
    ("applied twice", "more Events than requests", plainly_refuse),
    ("stale writes", "sent after its end", accept_after_the_end),
    ("stale writes", "a Turn of another Run", add_copy(author=Author("another", "turn"))),
    ("out of scope", "by another tenant got an answer", add_copy(intrudes=True)),
    ("out of scope", "not for its tenant", misdirect_wakes),
    ("early answers", "while nothing could commit", answer_during_a_freeze),
    ("early answers", "lapsed before the end of a lease", promise_longer_leases),
    ("feeds", "gave Event 3 when 2 was due", lambda journal: feed(journal).deliveries.pop(1)),
    (
        "feeds",
        "gave Event 1 when 2 was due",
        lambda journal: feed(journal).deliveries.insert(0, feed(journal).deliveries[0]),
    ),
    ("feeds", "differs from the stored", lambda journal: feed(journal).deliveries.pop()),
    ("feeds", "did not end", acknowledge_deletion),
    ("internal errors", "got INTERNAL", add_copy(payload=None, refusal="INTERNAL")),
    ("internal errors", "got INTERNAL", lambda journal: feed(journal).refusals.append("INTERNAL")),
    ("internal errors", "a server logged", lambda journal: journal.server_errors.append("Unexpected error")),
]


def failed(findings):
    return {name: problems for name, problems in findings.items() if problems}


async def test_faults_break_no_promise_and_every_check_would_notice_if_they_did(subtests):
    async with trials.run(1500, seed=1) as (sql, journal):
        findings = await checker.check(sql, journal)
        assert failed(findings) == {}
        assert len(set(journal.faults)) == 7
        as_turns = [each for each in journal.operations if each.author]
        for holders in (
            [each for each in as_turns if each.secret],
            [each for each in as_turns if not each.secret],
        ):
            assert any(each.changed for each in holders)
            assert any(each.ended_turn_id for each in holders)
        assert any(each.wakes for each in journal.operations if "waitSeconds" in each.input)
        assert any(commits.sent_while_frozen(journal))
        assert await commits.count_shared_writes(sql)
        assert sum(each.connections for each in journal.feeds) > len(journal.feeds)
        assert {name for name, _, _ in DAMAGE + FORGERIES} == findings.keys()

        for name, finding, statement in DAMAGE:
            with subtests.test(f"{name}: {finding}"):
                try:
                    await sql.execute(f"BEGIN; SET LOCAL session_replication_role = replica; {statement}")
                    assert finding in "\n".join((await checker.check(sql, journal))[name])
                finally:
                    await sql.execute("ROLLBACK")

        for name, finding, forge in FORGERIES:
            with subtests.test(f"{name}: {finding}"):
                forged = copy.deepcopy(journal)
                forge(forged)
                assert finding in "\n".join((await checker.check(sql, forged))[name])


async def test_the_workload_breaks_an_invariant_whose_constraint_is_dropped():
    async with trials.run(1000, seed=1, with_faults=False, without=list(trials.REMOVALS)) as (sql, journal):
        findings = await checker.check(sql, journal)
    assert {"invariant 1", "invariant 5", "invariant 9"} <= failed(findings).keys()


def test_ctrl_c_leaves_no_process_and_no_file():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)
        with subprocess.Popen(
            [sys.executable, "-m", "benchmarks.faults", "--operations", "700"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TMPDIR": folder},
            stderr=subprocess.PIPE,
            text=True,
        ) as command:
            assert "operations: " in command.stderr.readline()
            started = psutil.Process(command.pid).children(recursive=True)
            command.send_signal(signal.SIGINT)
            assert command.stderr.read().endswith("Aborted!\n")
        assert command.returncode == 1
        assert len(started) > 4
        assert [each for each in started if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
        assert list(Path(folder).iterdir()) == []
