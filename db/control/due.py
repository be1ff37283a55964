"""Finding the members that are due to be woken, at a cost that does not grow with those that are not."""

from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Boolean, case, false, func, or_, select, true
from sqlalchemy.dialects.postgresql import array

from .. import indexes
from ..engine import locks
from ..engine.lookups import ListLookup, list_lookup
from ..engine.statements import Call, among, sql
from ..plans import unindexed
from ..rows import Row
from ..tables import Expression, SelectQuery, mailboxes

_mailbox = mailboxes.c

DUE = indexes.CLAIMABLE & (_mailbox.due_at <= func.statement_timestamp())
# By whether a claim names a tenant, and agents.
_INDEXES = {
    (False, False): indexes.DUE_MAILBOXES,
    (False, True): indexes.DUE_MAILBOXES_BY_AGENT,
    (True, False): indexes.TENANT_DUE_MAILBOXES,
    (True, True): indexes.TENANT_DUE_MAILBOXES_BY_AGENT,
}


class Member(Row):
    run_id: str
    member_id: str
    conversation_id: str
    tenant: str | None
    agent_id: str | None
    for_root: bool


class LockedMember(Member, locks.Locked):
    """`locked_conversation_id` is null if another write holds the Conversation."""


class Interest(NamedTuple):
    """Which members a claim may take. Each part that is given narrows it."""

    tenant: str | None
    conversation_id: str | None
    run_id: str | None
    agent_ids: tuple[str, ...] | None
    roots: bool

    def covers(self, member: Member) -> bool:
        return (
            self.tenant in (None, member["tenant"])
            and self.conversation_id in (None, member["conversation_id"])
            and self.run_id in (None, member["run_id"])
            and (self.agent_ids is None or member["agent_id"] in self.agent_ids)
            and (self.roots or not member["for_root"])
        )

    def oldest(self, limit: int) -> Call[Member]:
        return _lookup(self._form(), False)(*self, (), limit)

    def lock_oldest(self, limit: int, avoided_conversation_ids: tuple[str, ...]) -> Call[LockedMember]:
        return _lookup(self._form(), True)(*self, avoided_conversation_ids, limit)

    def _form(self) -> frozenset[str]:
        return frozenset(
            name for name, value in zip(self._fields[:-1], self, strict=False) if value is not None
        )


_MEMBER = select(*(_mailbox[name] for name in Member.__annotations__), _mailbox.due_at).correlate_except(
    mailboxes
)


@list_lookup(Member)
def in_conversation(conversation_id: str) -> SelectQuery:
    return _MEMBER.where(_mailbox.conversation_id == conversation_id, unindexed(DUE)).order_by(
        _mailbox.due_at
    )


@cache
def _lookup(form: frozenset[str], locking: bool) -> ListLookup[..., Any]:
    """`form` names the parts of an `Interest` that are given."""

    def build(
        tenant: str | None,
        conversation_id: str | None,
        run_id: str | None,
        agent_ids: list[str] | None,
        roots: bool,
        avoided: list[str],
        most: int,
    ) -> SelectQuery:
        given = {"tenant": tenant, "conversation_id": conversation_id, "run_id": run_id}
        places = {name: _mailbox[name] == value for name, value in given.items() if name in form}
        allowed = ~among(_mailbox.conversation_id, avoided)
        if "run_id" in places or "conversation_id" in places:
            # One Run has few members, so they are all read.
            own = places.pop("run_id" if "run_id" in places else "conversation_id")
            agents = [among(_mailbox.agent_id, agent_ids)] if "agent_ids" in form else []
            rest = unindexed(DUE, allowed, or_(sql(roots), ~_mailbox.for_root), *places.values(), *agents)
            oldest = _MEMBER.where(own, rest).order_by(_mailbox.due_at).limit(most)
        else:
            agents = agent_ids if "agent_ids" in form else None
            oldest = _merged(
                _MEMBER.where(DUE, allowed), tenant if "tenant" in form else None, agents, roots, most
            )
        if not locking:
            return oldest
        found = oldest.lateral("due")
        locked = locks.lock_of(found.c.conversation_id)
        return select(found, locked, locks.NOW).select_from(found.outerjoin(locked, true()))

    return ListLookup(build, LockedMember if locking else Member)


def _merged(
    due: SelectQuery, tenant: str | None, agent_ids: list[str] | None, roots: bool, limit: int
) -> SelectQuery:
    """The oldest of an index read for each agent, among workers and perhaps among roots."""
    kinds: Expression = case((sql(roots), array([false(), true()])), else_=array([false()]))
    kind = func.unnest(kinds, type_=Boolean).table_valued("for_root").render_derived("kind")
    sources, key = kind, [] if tenant is None else [sql(tenant)]
    if agent_ids is not None:
        agent = func.unnest(agent_ids).table_valued("agent_id").render_derived("agent")
        sources, key = kind.join(agent, true()), [*key, agent.c.agent_id]
    index = _INDEXES[tenant is not None, agent_ids is not None]
    each = index.read(due, *key, kind.c.for_root).limit(limit).lateral("each")
    return select(each).select_from(sources.join(each, true())).order_by(each.c.due_at).limit(limit)
