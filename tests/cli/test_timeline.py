"""What `runroster timeline` takes for an id, and what it says of a live Run."""

import re

from runroster.cli import timeline
from runroster.db.actors import Actor
from runroster.db.enums import PauseCause, Role, Stall
from support import databases, teams
from support.clients import mutation, workers


async def test_a_runs_or_a_sessions_id_draws_its_conversation_and_marks_that_run(team, runroster, printed):
    await team.do("cancelRun")
    await teams.create(team.api, team.sql, "r2")
    headings = [line for line in runroster.output("timeline", " r1-ann ").splitlines() if " Run " in line]
    assert [("◀" in line, line.split()[3]) for line in headings] == [(True, "r1"), (False, "r2")]
    by_run = printed("timeline", "r2")
    assert (by_run["conversationId"], by_run["selectedRunId"], len(by_run["runs"])) == ("c", "r2", 2)


async def test_an_id_that_names_two_things_needs_a_choice(team, local, runroster, printed):
    await teams.create(local, team.sql, "r1-ann", "other")
    assert runroster.failure("timeline", "r1-ann") == (
        "'r1-ann' is the id of a Run and a Session. Choose with --as run or --as session."
    )
    assert printed("timeline", "r1-ann", "--as", "run")["conversationId"] == "other"
    assert printed("timeline", "r1-ann", "--as", "session")["conversationId"] == "c"


async def test_a_conversation_is_still_drawn_when_a_run_takes_its_id(team, local, started):
    await teams.create(local, team.sql, "c", "other")
    output, note = started("timeline", "c").communicate(timeout=60)
    assert output.startswith("Conversation c ")
    assert note.startswith("'c' is the id of a Conversation and a Run. Choose with --as")


async def test_an_id_that_leads_to_no_conversation_is_told_why(team, runroster):
    await team.sql.execute("INSERT INTO agent_org_sessions (session_id) VALUES ('orphan')")
    await team.do("cancelRun")
    await team.do("deleteRun")
    assert runroster.failure("timeline", "r1") == "'r1' has been deleted."
    assert runroster.failure("timeline", "orphan").startswith("'orphan' is a Session that no Run owns.")
    assert runroster.failure("timeline", " ") == "The id must not be empty."


async def test_a_pause_shows_who_made_the_latest_and_when(team, local, runroster, printed):
    await team.do("pauseRun")
    await team.do("resumeRun")
    await local.api.execute(mutation("pauseRun"), {"input": {"runId": "r1"}}, Actor("al\u202eice", Role.USER))
    await team.send("later")
    paused_at = await team.get("updatedAt")
    (run,) = printed("timeline", "c")["runs"]
    assert (run["pausedBy"], run["pausedByActor"], run["pausedAt"]) == ("USER", "al\u202eice", paused_at)
    when = paused_at[:19].replace("T", " ")
    assert re.search(
        rf"│   Paused     {when} UTC \(.+ ago\), by al\\u202eice\n", runroster.output("timeline", "c")
    )


async def test_an_imported_pause_has_a_time_and_nobody_who_made_it(legacy, database_url, runroster):
    legacy.team("root", "r1", "paused")
    await legacy.load(database_url)
    assert re.search(r"Paused     2025-03-01 11:00:00 UTC \(.+ ago\)\n", runroster.output("timeline", "root"))


async def test_a_stalled_run_shows_each_stall_and_who_has_mail(team, runroster):
    await team.do("mapWorkerSessions", workers=[workers(w="cy")[0] | {"agentId": "critic"}])
    await team.send("hello")
    await team.start("bob", queued=True)
    await databases.move_clock(team.sql, 61)
    assert runroster.output("timeline", "c").splitlines()[-4:] == [
        "│   Worker     cy   IDLE     w  agent critic",
        "│   Has mail   ann (DUE)",
        "│   Stalled    UNCLAIMED_MAIL: a member has mail, and no worker claims its wake.",
        "│   Stalled    UNSTARTED_TURN: a Turn is queued, and nobody starts it.",
    ]


def test_every_stall_and_every_cause_of_a_pause_has_its_words():
    assert (set(timeline.STALLS), set(timeline.PAUSES)) == (set(Stall), set(PauseCause))
