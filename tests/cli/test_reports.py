"""`runroster demo`, `timeline` and `owner`."""

import json
import re
from datetime import timedelta

import pytest

from runroster.cli import client, terminal
from support import databases

HOSTILE = "\x1b[2J[bold]red[/]\r\n\x9b\u202e"


@pytest.fixture
def execute(database_url, monkeypatch):
    monkeypatch.setenv("RUNROSTER_DATABASE_URL", database_url)
    return lambda document, **variables: client.run(lambda api: api.execute(document, **variables))


def record_runs(count, goal):
    async def work(api):
        await api.execute('mutation { createConversation(input: {conversationId: "c"}) { changed } }')
        for number in range(1, count + 1):
            document = """mutation($id: String!, $goal: String) {
              createRun(input: {conversationId: "c", runId: $id, goal: $goal}) { changed }
              cancelRun(input: {runId: $id}) { changed }
            }"""
            await api.execute(document, id=f"r{number}", goal=goal)

    client.run(work)


def test_the_demo_has_lineage_a_failed_run_and_a_live_one(runroster):
    runroster.output("demo")
    runs = json.loads(runroster.output("timeline", "demo", "--json"))["runs"]
    assert [(run["runId"], run["status"], (run["continuedFrom"] or {}).get("number")) for run in runs] == [
        ("demo-run-1", "COMPLETED", None),
        ("demo-run-2", "FAILED", 1),
        ("demo-run-3", "COMPLETED", 1),
        ("demo-run-4", "RUNNING", 3),
    ]
    drawn = re.sub(r"  \d{4}-.* UTC, (took|live for) .*", r" \1", runroster.output("timeline", "demo"))
    assert drawn.splitlines()[0] == "Conversation demo  Add a CSV export to billing  (4 Runs, tenant acme)"
    assert drawn.split("│\n")[2].splitlines() == [
        "● Run 2  demo-run-2  FAILED took",
        "│   Continues  Run 1 (demo-run-1)",
        "│   Goal       Build the export",
        "│   Reason     A month of invoices does not fit in memory.",
        "│   Worker     developer  FAILED   demo-run-2-developer",
    ]


@pytest.mark.parametrize("meddling", [None, "pauseRun", "cancelRun"])
def test_running_the_demo_again_changes_nothing(runroster, execute, meddling):
    last_event = '{ conversation(conversationId: "demo") { lastEventSequence } }'
    runroster.output("demo")
    if meddling:
        execute(f'mutation {{ {meddling}(input: {{runId: "demo-run-4"}}) {{ changed }} }}')
    before = execute(last_event)
    runroster.output("demo")
    assert execute(last_event) == before


def test_the_demo_comes_to_show_a_stall(runroster, database_url):
    runroster.output("demo")
    databases.execute_now(database_url, "UPDATE agent_org_mailboxes SET due_at = due_at - interval '61 s'")
    (live,) = json.loads(runroster.output("runs", "--tenant", "acme", "--status", "live", "--json"))
    assert (live["runId"], live["stalls"]) == ("demo-run-4", ["UNCLAIMED_MAIL"])


def test_a_demo_that_was_recorded_with_no_tenant_is_left_without_one(runroster, execute):
    about = 'title: "Add a CSV export to billing", agentId: "lead", labels: ["demo", "billing"]'
    execute(f'mutation {{ createConversation(input: {{conversationId: "demo", {about}}}) {{ changed }} }}')
    runroster.output("demo")
    found = execute('{ conversation(conversationId: "demo") { tenant runCount } }')
    assert found == {"conversation": {"tenant": None, "runCount": 4}}


def test_owner_names_the_run_and_the_step(runroster):
    runroster.output("demo")
    assert runroster.output("owner", "demo-run-1-researcher") == (
        "demo-run-1-researcher belongs to Run 1 (demo-run-1, COMPLETED) of Conversation demo.\n"
        "Step 2, EXACT_MAPPING: it is mapped to that Run.\n"
    )
    assert json.loads(runroster.output("owner", "demo", "--selected-run", "demo-run-2", "--json")) == {
        "sessionId": "demo",
        "role": "COORDINATOR",
        "source": "SELECTED_RUN",
        "unresolved": None,
        "run": {
            "runId": "demo-run-2",
            "number": 2,
            "status": "FAILED",
            "conversation": {"conversationId": "demo"},
        },
    }


def test_owner_says_why_no_run_owns_a_session(runroster, execute):
    record_runs(2, None)
    assert runroster.output("owner", "c") == (
        "No Run owns c.\nSELECTION_REQUIRED: it is a root whose Runs have all ended. Name one with --selected-run.\n"
    )


def test_an_unknown_id_is_one_line(runroster):
    assert (
        runroster.failure("timeline", "nobody", "--json")
        == "There is no Conversation, Run or Session 'nobody'. Check the id."
    )
    assert runroster.failure("owner", "nobody") == "There is no Session 'nobody'. Check the id."


@pytest.mark.parametrize(
    ("count", "goal"),
    [(0, ""), (205, "short"), (30, "😀" * 200_000)],
    ids=["none", "many pages", "more than one answer holds"],
)
def test_the_timeline_lists_every_run_once_oldest_first(runroster, execute, count, goal):
    record_runs(count, goal)
    runs = json.loads(runroster.output("timeline", "c", "--json"))["runs"]
    assert [run["number"] for run in runs] == list(range(1, count + 1))
    assert all(run["goal"] == goal for run in runs)


def test_users_text_reaches_the_terminal_as_text(runroster, execute):
    record_runs(1, HOSTILE)
    assert (
        r"│   Goal       \x1b[2J[bold]red[/]\r\n\x9b\u202e" in runroster.output("timeline", "c").splitlines()
    )
    as_json = runroster.output("timeline", "c", "--json")
    assert as_json.replace("\n", "").isprintable()
    assert json.loads(as_json)["runs"][0]["goal"] == HOSTILE


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-1, "0ms"), (0.25, "250ms"), (59, "59s"), (61, "1m 1s"), (3660, "1h 1m"), (90000, "1d 1h")],
)
def test_a_duration_shows_its_two_largest_units(seconds, shown):
    assert terminal.duration(timedelta(seconds=seconds)) == shown
