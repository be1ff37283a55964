"""`runroster owner`."""

import json

import click

from ..db import errors
from . import client
from .client import Data
from .terminal import plain

_QUERY = """
query($id: String!, $selected: String) {
  session(sessionId: $id) {
    sessionId
    role
    ownership(selectedRunId: $selected) {
      source
      unresolved
      run { runId number status conversation { conversationId } }
    }
  }
}"""
_STEPS = {
    "ACTIVE_TURN": (1, "it has an active Turn in that Run"),
    "EXACT_MAPPING": (2, "it is mapped to that Run"),
    "SELECTED_RUN": (3, "it is a root, and that Run is selected"),
    "LIVE_RUN": (3, "it is a root, and that Run is live"),
    "ONLY_RUN": (3, "it is a root that never had another Run"),
    "PARENT_WALK": (4, "it is unmapped, and its parents lead to that Run"),
}
_REASONS = {
    "NO_RUN": "neither it nor a parent has a Run",
    "SELECTION_REQUIRED": "it is a root whose Runs have all ended. Name one with --selected-run",
    "AMBIGUOUS": "the imported history does not single out one Run. See `runroster anomalies`",
    "PARENT_MISSING": "one of its parents does not exist",
    "PARENT_CYCLE": "its parents form a cycle",
    "DEPTH_EXCEEDED": "its chain of parents is too long to follow",
}


def show(session_id: str, selected_run_id: str | None, as_json: bool) -> None:
    session = client.run(lambda api: api.execute(_QUERY, id=session_id, selected=selected_run_id))["session"]
    if session is None:
        raise errors.not_found("Session", session_id, "the id")
    ownership = session.pop("ownership")
    if as_json:
        click.echo(json.dumps(session | ownership, indent=2))
    else:
        click.echo("\n".join(map(plain, _explain(session_id, ownership))))


def _explain(session_id: str, ownership: Data) -> tuple[str, str]:
    run, source, reason = ownership["run"], ownership["source"], ownership["unresolved"]
    if run is None:
        return f"No Run owns {session_id}.", f"{reason}: {_REASONS[reason]}."
    step, why = _STEPS[source]
    owner = f"Run {run['number']} ({run['runId']}, {run['status']})"
    return (
        f"{session_id} belongs to {owner} of Conversation {run['conversation']['conversationId']}.",
        f"Step {step}, {source}: {why}.",
    )
