"""Who is calling: what is known of a token."""

from typing import NamedTuple

from .enums import Role
from .rows import TurnKey
from .times import Time


class Scope(NamedTuple):
    """The Conversations that exist for a token: one tenant's, or a single one. Exactly one of the two is set."""

    tenant: str | None
    conversation_id: str | None

    def covers(self, conversation_id: str | None, tenant: str | None) -> bool:
        return conversation_id == self.conversation_id if self.tenant is None else tenant == self.tenant


class Party(NamedTuple):
    """Whose share of a server a token uses. Making more tokens gives their maker no more than its family's share."""

    # The id of the command line's token that it descends from.
    family: str
    # Its own id, or its maker's if `createToken` made that one too.
    member: str


# Runroster itself, and callers who have yet to show a token.
NOBODY = Party("", "")


class Actor(NamedTuple):
    name: str
    role: Role
    # None is the whole database.
    scope: Scope | None = None
    # For a Turn token, whose scope is that Turn's Conversation.
    turn: TurnKey | None = None
    # None for Runroster itself and for its commands.
    token_id: str | None = None
    # The token that made this one with `createToken`.
    maker_id: str | None = None
    expires_at: Time | None = None
    # The Run of a Turn token's Turn.
    run_id: str | None = None
    party: Party = NOBODY

    def sees(self, conversation_id: str | None, tenant: str | None) -> bool:
        return self.scope is None or self.scope.covers(conversation_id, tenant)


SYSTEM = Actor("system", Role.ADMIN)
