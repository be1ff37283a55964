"""`runroster events`."""

import json
import re

import pytest

from support import databases, teams


@pytest.fixture
def sequences(runroster):
    def of(*arguments):
        return [
            json.loads(line)["sequence"]
            for line in runroster.output("events", *arguments, "--json").splitlines()
        ]

    return of


def read(process, count):
    return [json.loads(process.stdout.readline()) for _ in range(count)]


async def add_tasks(team, first, count):
    await team.plan(*(teams.task(f"t{number}") for number in range(first, first + count)))


async def test_a_conversation_has_every_event_in_order_and_a_run_only_its_own(team, sequences):
    await add_tasks(team, 0, 230)
    await team.do("cancelRun")
    await teams.create(team.api, team.sql, "r2")
    assert sequences("c") == list(range(1, 239))
    assert sequences("r1") == list(range(2, 236))


async def test_since_leaves_out_exactly_the_earlier_events(team, sequences):
    await add_tasks(team, 0, 150)
    await databases.move_clock(team.sql, 7200)
    await add_tasks(team, 150, 120)
    assert sequences("r1", "--since", "1h") == list(range(155, 275))
    assert sequences("c", "--since", "1d") == list(range(1, 275))


async def test_a_line_has_the_actor_its_turn_and_the_details_and_no_id_can_pass_for_a_fact(team, runroster):
    turn = await team.start("ann")
    await team.do("createTasks", tasks=[teams.task("x by=root")], asTurn=turn)
    assert re.fullmatch(
        r' +6  \S+ \S+ UTC  TASK_CHANGED +by=local asTurn=r1-ann/t runId=r1 taskId="x by=root" status=PENDING',
        runroster.output("events", "r1").splitlines()[-1],
    )


async def test_an_id_that_is_ambiguous_or_of_a_session_names_the_cause(team, local, runroster, sequences):
    await teams.create(local, team.sql, "c", "other")
    assert runroster.failure("events", "c") == (
        "'c' is the id of a Conversation and a Run. Choose with --as conversation or --as run."
    )
    assert sequences("c", "--as", "run") == [2, 3, 4]
    assert runroster.failure("events", "r1-ann") == (
        "'r1-ann' is a Session in Run 'r1' of Conversation 'c'. Give the id of a Conversation or Run."
    )


async def test_following_misses_and_repeats_nothing_while_events_arrive_and_ends_at_deletion(team, started):
    await add_tasks(team, 0, 250)
    process = started("events", "c", "--follow", "--json")
    events = read(process, 1)
    for number in range(60):
        await add_tasks(team, 250 + number, 1)
    events += read(process, 313)
    await team.do("pauseRun")
    events += read(process, 1)
    await team.do("cancelRun")
    events += read(process, 1)
    await team.api.do("deleteConversation", conversationId="c")
    assert [event["sequence"] for event in events] == list(range(1, 317))
    assert (process.wait(60), process.stdout.read()) == (0, "")
    assert process.stderr.read() == "The Conversation has been deleted.\n"


async def test_following_a_run_passes_over_other_runs_and_outlasts_lost_connections(team, started):
    await team.do("cancelRun")
    process = started("events", "r1", "--follow", "--json")
    read(process, 4)
    await teams.create(team.api, team.sql, "r2")
    await team.do("updateRun", metadataPatch={"cost": 1})
    assert read(process, 1)[0]["kind"] == "RUN_UPDATED"
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    await team.sql.execute(f"SELECT pg_terminate_backend(pid, 10000) {others}")
    await team.do("deleteRun")
    assert read(process, 1)[0]["kind"] == "RUN_DELETED"
    assert (process.wait(60), process.stderr.read()) == (0, "The Run has been deleted.\n")


async def test_following_fails_if_the_database_goes_back_in_time(team, started):
    process = started("events", "c", "--follow", "--json")
    read(process, 4)
    await team.do("pauseRun")
    read(process, 1)
    await team.sql.execute(
        """DELETE FROM agent_org_events WHERE sequence = 5;
        UPDATE agent_org_conversations SET last_event_sequence = 4"""
    )
    assert process.wait(60) == 1
    assert process.stderr.read().startswith("Error: The database has gone back in time")
