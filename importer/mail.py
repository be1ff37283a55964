"""The inbox: messages, and the mailboxes by which the unread ones of a live Run wake their members."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import cache
from typing import Any

from ..db import tables
from ..db.ownership import members
from ..db.values import storable
from . import cells, rows
from .drafts import Draft, Record
from .reports import Adjustment, Reason
from .rows import Cell
from .runs import Run
from .sessions import Session
from .units import Unit

# Imported mail is due at once and ahead of all other mail, even if the old app's clock was wrong.
_DUE = datetime.fromtimestamp(0, UTC)
_SENDERS = {"_user": "USER", "_system": "SYSTEM"}


class _Directory:
    """Finds the one member of a Run that has an agent id."""

    def __init__(self, unit: Unit, sessions: dict[str, Session], runs: dict[str, Run]) -> None:
        self._runs = runs
        # Member ids by Run and agent. An unmapped or left-behind worker may be of any Run, so its Run is None.
        self._workers: defaultdict[tuple[str | None, Cell], set[str]] = defaultdict(set)
        for row in unit.sessions:
            session = sessions.get(row.session_id)
            if session and session.member_id:
                self._workers[session.run_id, row.agent_definition_id].add(session.member_id)
            elif row.is_worker:
                self._workers[None, row.agent_definition_id].add(row.org_member_id)
        self.member = cache(self._member)

    def _member(self, run_id: str, agent_id: Cell) -> str | None:
        run = self._runs[run_id]
        certain = {members.COORDINATOR} if agent_id == run.row.coordinator_agent_id else set()
        certain |= self._workers[run_id, agent_id]
        possible: set[str] = set()
        if run.roster and run.roster.members is not None:
            certain.update(member for member, agent in run.roster.members if agent == agent_id)
        else:
            possible = self._workers[None, agent_id]
        member_id = certain.pop() if agent_id is not None and len(certain) == 1 else None
        return member_id if cells.is_id(member_id) and possible <= {member_id} else None


def add_all(draft: Draft, unit: Unit, sessions: dict[str, Session], runs: dict[str, Run]) -> None:
    directory = _Directory(unit, sessions, runs)
    # Ids are integers, so the shorter one is the older.
    in_order = sorted(unit.mail, key=lambda row: (len(row.id or ""), row.id or ""))
    mailboxes: dict[tuple[str, str], Record] = {}
    for row, message in draft.readable(in_order, lambda row: (row, _read(row, directory))):
        run, member_id = runs[row.org_run_id], message["to_member_id"]
        if member_id is None:
            draft.leave([row], Reason.NO_RECIPIENT)
            continue
        if row.recipient_member_id is None:
            draft.adjust(Adjustment.RECIPIENT_INFERRED)
        draft.add(tables.messages, message, row)
        if run.is_live and message["read_at"] is None:
            # A member with no Session gets a mailbox too, so that its mail wakes it once it has one.
            due_at = _DUE if run.status == "RUNNING" else None
            mailboxes[run.run_id, member_id] = {
                "run_id": run.run_id,
                "member_id": member_id,
                "due_at": due_at,
            }
    for mailbox in mailboxes.values():
        draft.add(tables.mailboxes, mailbox)


def _read(row: rows.Mail, directory: _Directory) -> Record:
    def member(member_id: Cell, agent_id: Cell, column: str) -> str | None:
        return (
            cells.identifier(member_id, column) if member_id else directory.member(row.org_run_id, agent_id)
        )

    sender = _SENDERS.get(row.sender_agent_id, "MEMBER")
    author = (
        member(row.sender_member_id, row.sender_agent_id, "sender_member_id") if sender == "MEMBER" else None
    )
    created_at = cells.time(row.created_at, "created_at")
    read_at = cells.optional_time(row.read_at, "read_at")
    if read_at is None and row.is_resolved:
        read_at = cells.optional_time(row.resolved_at, "resolution's created_at") or created_at
    text, payload = _text(row)
    return {
        "run_id": row.org_run_id,
        "message_id": cells.identifier(row.id, "id"),
        "sender": sender,
        "from_member_id": author,
        "to_member_id": member(row.recipient_member_id, row.recipient_agent_id, "recipient_member_id"),
        "created_at": created_at,
        "read_at": read_at,
        "text": text,
        "metadata": cells.metadata(
            senderAgentId=row.sender_agent_id,
            senderMemberId=None if author else row.sender_member_id,
            recipientAgentId=row.recipient_agent_id,
            payloadKind=row.payload_kind,
            payload=payload,
            resolutionKind=row.resolution_kind,
            resolvedAt=row.resolved_at,
        ),
    }


def _text(row: rows.Mail) -> tuple[str, Any]:
    """The message's text, and what else the payload holds. Other kinds than `plain` read as their JSON."""
    payload = cells.document(row.payload_json)
    if row.display_text is not None:
        return storable(row.display_text), payload
    if isinstance(payload, dict) and payload.get("kind", row.payload_kind) == "plain":
        for name in ("text", "summary"):
            if isinstance(payload.get(name), str):
                return payload.pop(name), payload
    return storable(row.payload_json or ""), payload
