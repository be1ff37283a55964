"""What an id on the command line names. A Run may have the same id as a Session or a Conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from ..db import values
from ..db.errors import Code, Refusal
from ..db.ownership import retired_ids
from .client import Client, Data

_QUERY = """
query($id: String!) {
  conversation(conversationId: $id) { conversationId }
  run(runId: $id) { ...place }
  session(sessionId: $id) { role ownerRun { ...place } }
}
fragment place on Run { runId conversation { conversationId } }"""


class Target(NamedTuple):
    conversation_id: str
    # None if the id names the whole Conversation.
    run_id: str | None = None


def _of_run(run: Data) -> Target:
    return Target(run["conversation"]["conversationId"], run["runId"])


async def find_all(api: Client, typed: str, kinds: Sequence[str]) -> dict[str, Target]:
    """By kind, which is `conversation`, `run` or `session`. It refuses an id that is of none of these kinds."""
    identifier = values.identifier(typed.strip(), "The id")
    found = await api.execute(_QUERY, id=identifier)
    session = found["session"]
    targets = {}
    if found["conversation"]:
        targets["conversation"] = Target(identifier)
    if found["run"]:
        targets["run"] = _of_run(found["run"])
    if session and found["conversation"]:
        # A root Session is its Conversation under another name.
        if "conversation" not in kinds:
            targets["session"] = Target(identifier)
    elif session and session["ownerRun"]:
        targets["session"] = _of_run(session["ownerRun"])
    if wanted := {kind: target for kind, target in targets.items() if kind in kinds}:
        return wanted

    *others, last = map(str.title, kinds)
    nouns = f"{', '.join(others)} or {last}" if others else last
    if targets:
        kind, target = next(iter(targets.items()))
        home = f" in Run {target.run_id!r}" if kind == "session" and target.run_id else ""
        home += f" of Conversation {target.conversation_id!r}" if target.run_id else ""
        problem = f"{identifier!r} is a {kind.title()}{home}. Give the id of a {nouns}."
    elif session:
        problem = f"{identifier!r} is a Session that no Run owns. `runroster owner` says why."
    elif (await api.database.fetch(retired_ids.names_any(identifier)))[0][0]:
        problem = f"{identifier!r} has been deleted."
    else:
        problem = f"There is no {nouns} {identifier!r}. Check the id."
    raise Refusal(Code.NOT_FOUND, problem)


def ambiguity(identifier: str, targets: dict[str, Target]) -> str:
    nouns = " and a ".join(map(str.title, targets))
    return f"{identifier.strip()!r} is the id of a {nouns}. Choose with --as {' or --as '.join(targets)}."


def only(identifier: str, targets: dict[str, Target]) -> Target:
    target, *others = set(targets.values())
    if others:
        raise Refusal(Code.INVALID_INPUT, ambiguity(identifier, targets))
    return target
