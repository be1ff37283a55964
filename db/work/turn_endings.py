"""Ending Turns, and all that follows from it. A holder, a lapsed lease, a recovery and a respawn all come here."""

from typing import NamedTuple

from sqlalchemy import case, func, null, select, true, update

from .. import indexes, records
from ..engine.lookups import list_lookup
from ..engine.statements import Query
from ..engine.vectors import change
from ..engine.writes import Write
from ..enums import EventKind, NoticeKind, Role, RunStatus, SessionRole, TurnStatus
from ..errors import Code, Refusal
from ..ownership import lineage, members, runs
from ..rows import TurnRow
from ..tables import SelectQuery, mappings, turns
from ..times import SECOND, Time
from . import mailboxes, notices, reminders, tasks
from .mailboxes import Notice

_turn, _mapping = turns.c, mappings.c


class EndingTurn(TurnRow):
    """A Turn with all that ending it needs to know."""

    finished_by_holder: bool
    holder_role: Role | None
    interrupted: bool
    lease_seconds: int | None
    # Null unless it is a wake.
    message_ids: list[str] | None
    role: SessionRole | None
    # Null for a subagent, and for a worker that was replaced.
    member_id: str | None


class Ending(NamedTuple):
    status: TurnStatus
    error: str | None = None
    # The rest is what only the Turn's holder can give, with finishTurn.
    by_holder: bool = False
    retry_after_seconds: int | None = None
    metadata: str | None = None


MAPPING = (
    select(_mapping.role, case((~_mapping.replaced, _mapping.member_id)).label("member_id"))
    .where(_mapping.run_id == _turn.run_id, _mapping.session_id == _turn.session_id)
    .limit(1)
    .correlate(turns)
    .lateral("mapping")
)
ENDING = select(
    *records.TURN,
    *_turn["finished_by_holder", "holder_role", "interrupted", "lease_seconds", "message_ids"],
    MAPPING,
).select_from(turns.outerjoin(MAPPING, true()))


@list_lookup(EndingTurn)
def active_of_conversation(conversation_id: str) -> SelectQuery:
    return indexes.ACTIVE_TURNS_BY_RUN.read(ENDING, conversation_id)


@list_lookup(EndingTurn)
def active_of_run(conversation_id: str, run_id: str) -> SelectQuery:
    return indexes.ACTIVE_TURNS_BY_RUN.read(ENDING, conversation_id, run_id)


@list_lookup(EndingTurn)
def active_of_session(session_id: str) -> SelectQuery:
    return indexes.ACTIVE_TURNS_BY_SESSION.read(ENDING, session_id)


@change
def _end(
    session_id: str,
    turn_id: str,
    now: Time,
    status: TurnStatus,
    error: str | None,
    by_holder: bool,
    metadata: str | None,
) -> Query:
    return (
        update(turns)
        .where(_turn.session_id == session_id, _turn.turn_id == turn_id)
        .values(
            status=status, error=error, finished_at=now, finished_by_holder=by_holder, lease_expires_at=null()
        )
        .values(metadata=func.coalesce(metadata, _turn.metadata))
    )


def in_progress(session_id: str, turn_id: str, run_id: str) -> Refusal:
    return Refusal(
        Code.TURN_IN_PROGRESS,
        f"Session {session_id!r} still has the active Turn {turn_id!r} for Run {run_id!r}. Finish it, or call "
        "recoverConversation if its holder is gone.",
        sessionId=session_id,
        turnId=turn_id,
        ownerRunId=run_id,
    )


def announce(write: Write, run_id: str, session_id: str, turn_id: str, status: TurnStatus) -> None:
    write.emit(EventKind.TURN_STATUS_CHANGED, run_id, session_id, {"turnId": turn_id, "status": status})


def _store(write: Write, active: list[EndingTurn], ending: Ending) -> None:
    status, error, by_holder, _, metadata = ending
    for turn in active:
        announce(write, turn["run_id"], turn["session_id"], turn["turn_id"], status)
    write.apply(
        *(
            _end(turn["session_id"], turn["turn_id"], write.now, status, error, by_holder, metadata)
            for turn in active
        )
    )


async def complete(write: Write, turn: EndingTurn, ending: Ending, unread_ids: list[str]) -> None:
    """`unread_ids` are the member's oldest unread messages: at least one more than a wake can carry."""
    _store(write, [turn], ending)
    state, run_id, member_id, carried = (
        write.conversation,
        turn["run_id"],
        turn["member_id"],
        turn["message_ids"],
    )
    read = [message_id for message_id in unread_ids if message_id in (carried or ())]
    mailboxes.mark_read(write, run_id, read)
    if member_id is None or run_id != state.live_run_id:
        # The root may have mail in the live Run, which waited for this Turn.
        state.may_wake |= turn["role"] == SessionRole.COORDINATOR
    elif len(read) < len(unread_ids):
        mailbox = None if carried else await write.maybe(mailboxes.of_member(run_id, member_id))
        if not (mailbox and mailbox["exhausted"]):
            mailboxes.schedule(
                write, run_id, [(member_id, mailbox["failed_wakes"] if mailbox else 0, write.now)]
            )
    else:
        if read:
            write.apply(mailboxes.close(run_id, member_id))
        if turn["interrupted"] and (await write.one(runs.read(run_id)))["status"] == RunStatus.RUNNING:
            await reminders.send(write, run_id, NoticeKind.RUN_RESUMED, [member_id])


async def abort(write: Write, active: list[EndingTurn], ending: Ending) -> None:
    """End Turns of the locked Conversation in any other way. The number of statements does not grow with theirs."""
    active = sorted(active, key=lambda turn: (turn["member_id"] != members.COORDINATOR, turn["position"]))
    _store(write, active, ending)
    write.conversation.may_wake |= bool(active)
    run_id = write.conversation.live_run_id
    ran = [turn for turn in active if turn["status"] == TurnStatus.RUNNING and turn["run_id"] == run_id]
    if not ran or run_id is None:
        return
    by_member = {member_id: turn for turn in ran if (member_id := turn["member_id"])}
    if ending.status == TurnStatus.FAILED:
        await tasks.release(write, run_id, list(by_member))
        await _report_subagents(write, run_id, [turn for turn in ran if turn["role"] == SessionRole.SUBAGENT])
    emptied = await notices.withdraw_carried(
        write, run_id, filter(None, (turn["message_ids"] for turn in ran))
    )
    run = await write.one(runs.read(run_id))
    failures = {
        mailbox["member_id"]: mailbox["failed_wakes"]
        for mailbox in await write.all(*(mailboxes.of_member(run_id, member_id) for member_id in by_member))
    }
    for member_id in await _remind(write, run, ending, by_member, emptied):
        # The wake's mail is read, so its mailbox and the count of failures are gone. The reminder's new mailbox takes
        # that count over, or a member that always acknowledges its mail and fails would be woken for ever.
        turn = by_member[member_id]
        failures[member_id] = 0 if _was_resumed(run, turn) else (turn["attempt"] or 1) - 1
    wakes = [(by_member[key], key, count) for key, count in failures.items() if by_member[key]["attempt"]]
    _schedule_retries(write, run, ending, wakes)


def _was_resumed(run: runs.Settings, turn: EndingTurn) -> bool:
    """Whether the Run was paused and resumed during this wake, which gave its member new tries."""
    return turn["interrupted"] and run["status"] == RunStatus.RUNNING


async def _report_subagents(write: Write, run_id: str, failed: list[EndingTurn]) -> None:
    lines = await write.all(*(lineage.of_session(run_id, turn["session_id"]) for turn in failed))
    mail = [
        Notice(
            line["member_id"],
            NoticeKind.SUBAGENT_FAILED,
            f"Turn {turn['turn_id']} of subagent {turn['session_id']} failed.",
            {"sessionId": turn["session_id"], "turnId": turn["turn_id"]},
        )
        for turn, line in zip(failed, lines, strict=True)
        if line["member_id"] and not line["replaced"]
    ]
    mailboxes.notify(write, run_id, mail)


async def _remind(
    write: Write, run: runs.Settings, ending: Ending, by_member: dict[str, EndingTurn], emptied: list[str]
) -> list[str]:
    """Returns the members that were reminded."""
    run_id, withdrawn_from = run["run_id"], [member_id for member_id in emptied if member_id in by_member]
    if ending.status == TurnStatus.FAILED:
        return await reminders.send(write, run_id, NoticeKind.TURN_FAILED, by_member)
    resumed = [key for key, turn in by_member.items() if _was_resumed(run, turn)]
    reminded = await reminders.send(write, run_id, NoticeKind.RUN_RESUMED, resumed)
    return reminded + await reminders.send(write, run_id, NoticeKind.WORK_REMAINS, withdrawn_from)


def _schedule_retries(
    write: Write, run: runs.Settings, ending: Ending, wakes: list[tuple[EndingTurn, str, int]]
) -> None:
    """`wakes` has each wake that left mail unread, its member, and how many had failed before it."""
    run_id, delays, wish = run["run_id"], run["retry_delays_seconds"], ending.retry_after_seconds
    tries: list[tuple[str, int, Time | None]] = []
    complaints: list[Notice] = []
    for wake, member_id, failures in wakes:
        is_excused = ending.status == TurnStatus.CANCELLED and (wake["interrupted"] or wish is not None)
        failures += not is_excused
        if failures <= len(delays):
            delay = wish if wish is not None else 0 if is_excused else delays[failures - 1]
            tries.append((member_id, failures, write.now + delay * SECOND))
            continue
        tries.append((member_id, failures, None))
        write.emit(EventKind.WAKES_EXHAUSTED, run_id, wake["session_id"], {"memberId": member_id})
        if member_id != members.COORDINATOR:
            text = f"Member {member_id} failed {failures} wakes in a row. Message or respawn it to try again."
            complaints.append(
                Notice(members.COORDINATOR, NoticeKind.WAKES_EXHAUSTED, text, {"memberId": member_id})
            )
    mailboxes.schedule(write, run_id, tries)
    mailboxes.notify(write, run_id, complaints, ends_wait=False)
