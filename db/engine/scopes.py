"""The one place where a token's scope becomes SQL. Reads, lists and locks all go through it on their way in.

No edge leaves its Conversation, so nothing that is reached from there needs another check.
"""

from functools import cache
from typing import Any

from sqlalchemy import FromClause, Text, literal_column, or_, select, true

from ..tables import Expression, SelectQuery, conversations
from .lookups import Lookup


class Scoped[**P, R](Lookup[P, R]):
    """A lookup whose key ends with the two parts of a `Scope`, and which finds only what that covers.

    With both null it finds everything that is in a Conversation.
    """

    def __init__(self, inner: Lookup[P, R]) -> None:
        super().__init__(inner.build, inner.row, inner.types)
        self.types = inner.types | {"scope_tenant": Text(), "scope_conversation_id": Text()}
        self.home, self.essential = inner.home, inner.essential

    def query(self) -> SelectQuery:
        return self._query_and_home()[0]

    def _query_and_home(self) -> tuple[SelectQuery, FromClause]:
        keys, (*key, tenant, conversation_id) = self._calls(detached=True)
        found = self.build(*key).limit(1).lateral("found")
        assert self.home is not None
        home = _conversation_in_scope(found.c[self.home], tenant, conversation_id)
        return select(keys.c.n, found).join_from(keys, found, true()).join(home, true()), home


def _conversation_in_scope(own_id: Expression, tenant: Expression, conversation_id: Expression) -> FromClause:
    seen = conversations.alias("seen")
    return (
        select(seen.c.conversation_id, literal_column("seen.ctid").label("version"))
        .where(seen.c.conversation_id == own_id, or_(tenant.is_(None), seen.c.tenant == tenant))
        .where(or_(conversation_id.is_(None), own_id == conversation_id))
        .limit(1)
        .correlate_except(seen)
        .lateral("home")
    )


@cache
def scoped(lookup: Lookup[..., Any]) -> Scoped[..., Any]:
    if lookup.home is None:
        raise TypeError(
            "A token with a scope can enter only through a lookup that says where its rows belong."
        )
    return Scoped(lookup)
