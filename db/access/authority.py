"""A write as a Turn has that Turn's authority, and no more. This is the one place that looks at the Turn.

A rule calls `require_root` or `of_worker` once it knows that the write is no replay. A write as a Turn that
changes anything without having done so is never committed: see `control/mutations.py`.
"""

from typing import NamedTuple

from sqlalchemy import select, true

from .. import visibility
from ..actors import Actor
from ..engine.lookups import lookup
from ..engine.writes import Write
from ..enums import ApprovalPolicy, Role, SessionRole, TurnStatus
from ..errors import Code, Refusal, forbidden, not_found
from ..ownership import lineage, members
from ..rows import TurnKey, TurnRow
from ..tables import SelectQuery, turns

_turn = turns.c


class Author(lineage.Lineage, TurnKey):
    """A Turn and its Session's lineage, whose columns are null if an imported Session is not mapped to the Run."""

    status: TurnStatus
    run_id: str
    conversation_id: str


@lookup(Author)
def author(session_id: str, turn_id: str) -> SelectQuery:
    turn = select(*_turn["session_id", "turn_id", "status", "run_id", "conversation_id"]).correlate_except(
        turns
    )
    turn = (
        turn.where(_turn.session_id == session_id, _turn.turn_id == turn_id, visibility.TURN)
        .limit(1)
        .lateral("turn")
    )
    above = lineage.query(turn.c.run_id, turn.c.session_id).lateral("above")
    return select(turn, above).select_from(turn.outerjoin(above, true()))


author.home = "conversation_id"


class Worker(NamedTuple):
    """The author of a write that may do only what a worker may: a worker, or any subagent."""

    session_id: str
    member_id: str | None

    def require_member(self, member_id: str | None, field: str, instead: str) -> None:
        if member_id is None or member_id != self.member_id:
            raise forbidden(field, f"This Turn works for member {self.member_id!r}. {instead}")

    def require_own(self, line: lineage.Lineage | None, field: str, *, or_itself: bool) -> None:
        if line is None or self.session_id not in line["path"][0 if or_itself else 1 :]:
            raise forbidden(
                field, f"This Turn may map and run only the subagents of Session {self.session_id!r}."
            )


async def of_worker(write: Write, run_id: str) -> Worker | None:
    """None if the write may do anything in the Run: it is the root's, or its token needs no Turn."""
    write.authorised = True
    if write.as_turn is None:
        write.member_id = None if write.actor.role == Role.USER else members.COORDINATOR
        return None
    found = await _named(write, write.as_turn, "asTurn")
    require_within_token(write.actor, found, "asTurn")
    if write.actor.turn not in (None, write.as_turn):
        await _require_tokens_turn(write, run_id)
    require_working_for(found, run_id)
    write.member_id = found["member_id"]
    is_root = found["session_id"] == found["conversation_id"]
    return None if is_root else Worker(found["session_id"], found["member_id"])


async def require_root(write: Write, run_id: str) -> None:
    if await of_worker(write, run_id):
        raise forbidden(
            "asTurn", "Only the coordinator's own Turn may do this. Send the coordinator a message."
        )


async def require_may_hold(write: Write, turn: TurnRow, role: SessionRole | None) -> None:
    """For renewing and finishing a Turn, whose Session has that role."""
    actor, key = write.actor, TurnKey(session_id=turn["session_id"], turn_id=turn["turn_id"])
    write.authorised = True
    _require_no_namesake(actor, key, turn["run_id"])
    is_own = actor.turn == key or (
        actor.turn is None and (actor.role != Role.WORKER or role == SessionRole.WORKER)
    )
    if not is_own:
        require_within_token(actor, await write.one(author(turn["session_id"], turn["turn_id"])), "sessionId")


async def require_may_change(write: Write, turn: TurnRow) -> None:
    """After `require_may_hold`, and once it is no replay. A Turn token's hold on a subagent ends with its own Turn."""
    if write.actor.turn is not None and write.actor.turn["session_id"] != turn["session_id"]:
        await _require_tokens_turn(write, turn["run_id"])


def require_within_token(actor: Actor, turn: Author, field: str) -> None:
    if actor.role == Role.WORKER and turn["top_role"] == SessionRole.COORDINATOR:
        raise forbidden(
            field, "A worker token cannot act for the coordinator or its subagents. Use a coordinator token."
        )
    if actor.turn is None or (turn["session_id"], turn["turn_id"]) == (
        actor.turn["session_id"],
        actor.turn["turn_id"],
    ):
        return
    if actor.turn["session_id"] not in (turn["path"] or ())[1:]:
        raise forbidden(
            field, "This token acts only for its own Turn, and for the Turns of that Turn's subagents."
        )


def may_decide(actor: Actor, policy: ApprovalPolicy) -> bool:
    return actor.role in (Role.ADMIN, policy.lower())


async def _named(write: Write, key: TurnKey, field: str) -> Author:
    found = await write.find(author(key["session_id"], key["turn_id"]))
    if found is None:
        raise not_found("Turn", key["turn_id"], field)
    _require_no_namesake(write.actor, key, found["run_id"])
    return found


def _require_no_namesake(actor: Actor, key: TurnKey, run_id: str) -> None:
    """A deleted Run's Turn gives up its id at once, while servers remember its token for a moment longer."""
    if actor.turn == key and actor.run_id != run_id:
        message = f"This token's Turn was deleted with Run {actor.run_id!r}. Stop working on it."
        raise Refusal(Code.TURN_ENDED, message, turnId=key["turn_id"])


async def _require_tokens_turn(write: Write, run_id: str) -> None:
    assert write.actor.turn is not None
    require_working_for(await _named(write, write.actor.turn, "asTurn"), run_id)


def require_working_for(turn: Author, run_id: str) -> None:
    require_running(turn["turn_id"], turn["status"])
    if turn["run_id"] != run_id:
        raise foreign_turn(turn["turn_id"], turn["run_id"])
    # A respawn ends these Turns, unless it was made by a release that did not.
    if turn["replaced"]:
        message = f"Session {turn['session_id']!r} works for a worker that was replaced. Stop working on it."
        raise Refusal(Code.SESSION_NOT_IN_RUN, message, field="asTurn")


def require_running(turn_id: str, status: TurnStatus) -> None:
    if status == TurnStatus.QUEUED:
        message = f"Turn {turn_id!r} is QUEUED. Start it first."
        raise Refusal(Code.INVALID_TRANSITION, message, turnId=turn_id, status=status)
    if status != TurnStatus.RUNNING:
        message = f"Turn {turn_id!r} has already ended as {status}. Stop working on it."
        raise Refusal(Code.TURN_ENDED, message, turnId=turn_id, status=status)


def foreign_turn(turn_id: str, owner_run_id: str) -> Refusal:
    message = f"Turn {turn_id!r} works for Run {owner_run_id!r}, and cannot write to another."
    return Refusal(Code.SESSION_NOT_IN_RUN, message, ownerRunId=owner_run_id, turnId=turn_id)
