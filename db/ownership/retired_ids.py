"""Digests of deleted ids, kept so that none is ever used again. Triggers enforce that."""

from sqlalchemy import Insert, LargeBinary, exists, func, literal, select
from sqlalchemy.dialects.postgresql import insert

from ..engine.statements import Query, TextValue, statement
from ..tables import Expression, retired_ids


def session(session_id: TextValue) -> Expression:
    """Also a Conversation's, as its id is its root Session's."""
    return func.agent_org_digest("session", session_id, type_=LargeBinary)


def run(run_id: TextValue | None) -> Expression:
    return func.agent_org_digest("run", run_id, type_=LargeBinary)


def message(conversation_id: TextValue, message_id: TextValue | None) -> Expression:
    return func.agent_org_digest(literal("message\n").concat(conversation_id), message_id, type_=LargeBinary)


def has(digest: Expression) -> Expression:
    return exists().where(retired_ids.c.digest == digest).correlate_except(retired_ids)


@statement(tuple[bool])
def names_any(identifier: str) -> Query:
    """Whether a Conversation, Session or Run with this id was deleted."""
    return select(has(session(identifier)) | has(run(identifier)))


def retire(digest: Expression, *where: Expression) -> Insert:
    return (
        insert(retired_ids)
        .from_select(["digest"], select(digest).where(digest.is_not(None), *where))
        .on_conflict_do_nothing()
    )
