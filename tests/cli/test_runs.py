"""`runroster runs`."""

import re

import pytest

from support import databases, teams


@pytest.fixture
async def history(local, sql):
    """Two days ago `old` failed and `long` and `stuck` began. Just now `long` failed and `busy` began."""
    for conversation_id, tenant in (("a", "acme"), ("b", "acme"), ("c", None)):
        await local.do("createConversation", conversationId=conversation_id, tenant=tenant)
    await (await teams.create(local, sql, "old", "a")).do("failRun")
    long = await teams.create(local, sql, "long", "c")
    await (await teams.create(local, sql, "stuck", "b")).send("hello")
    await databases.move_clock(sql, 2 * 86_400)
    await sql.execute(
        """SET session_replication_role = replica;
        UPDATE agent_org_runs
        SET created_at = created_at - interval '2 d', completed_at = completed_at - interval '2 d'"""
    )
    await long.do("failRun")
    await teams.create(local, sql, "busy", "a")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "busy stuck long old"),
        ("--tenant acme --status Running,paused --status failed", "busy stuck old"),
        ("--since 1d", "busy"),
        ("--status failed --since 1d", "long"),
        ("--status ended --until 1d", "old"),
        ("--quiet-for 30m", "stuck"),
    ],
)
async def test_the_options_choose_the_runs_newest_first(history, printed, options, expected):
    assert [run["runId"] for run in printed("runs", *options.split())] == expected.split()


async def test_the_table_shows_how_long_a_run_has_been_quiet_and_its_stalls(history, runroster):
    lines = re.sub(r"\d{4}-.{14} UTC", "WHEN", runroster.output("runs", "--until", "1d")).splitlines()
    assert [re.split("  +", line) for line in lines] == [
        ["Run", "Conversation", "Tenant", "Status", "Began", "Quiet for", "Stalls"],
        ["stuck", "b", "acme", "RUNNING", "WHEN", "2d 0h", "UNCLAIMED_MAIL"],
        ["long", "c", "-", "FAILED", "WHEN", "-"],
        ["old", "a", "acme", "FAILED", "WHEN", "-"],
    ]


def test_no_match_is_said_in_words_or_as_an_empty_list(runroster, printed):
    assert (runroster.output("runs"), printed("runs")) == ("There are no such Runs.\n", [])


async def test_runs_of_many_pages_come_once_each_under_one_heading(local, runroster):
    await local.do("createConversation", conversationId="c")
    for number in range(205):
        await local.do("createRun", conversationId="c", runId=f"r{number}")
        await local.do("cancelRun", runId=f"r{number}")
    first_words = [line.split()[0] for line in runroster.output("runs").splitlines()]
    assert first_words == ["Run", *(f"r{number}" for number in reversed(range(205)))]
