"""The caller's own token, and the mutations that make and revoke others."""

from datetime import datetime

import strawberry

from ..db.access import delegation
from ..db.enums import Role
from ..resolvers import fields
from ..resolvers.mutations import ANY_ROLE
from .declarations import field, mutation, optional, resolved
from .inputs import TurnInput
from .references import ATurn


@strawberry.type(
    description="The token that makes this request. With no scope it reaches the whole database."
)
class Viewer:
    name: str = field("Who holds it. It is the `actor` of the Events and messages that it causes.")
    role: Role = field("What it may do.")
    tenant: str | None = field("The tenant whose Conversations are its scope.")
    conversation_id: str | None = field("The one Conversation that is its scope, as it is a Turn token's.")
    turn: ATurn | None = resolved(fields.viewers_turn, "The Turn that a Turn token writes as.")
    expires_at: datetime | None = field("When it dies, unless it is revoked or its Turn ends before.")


@strawberry.input(description="A new token. Give exactly one of `tenant`, `conversationId` and `turn`.")
class CreateTokenInput:
    role: Role = field("The maker's own or READER. A coordinator also gives WORKER, and an admin any.")
    name: str | None = optional("Who holds it, such as the signed-in person. By default, the maker's name.")
    tenant: str | None = optional("Scope it to this tenant's Conversations.")
    conversation_id: str | None = optional("Scope it to this Conversation.")
    turn: TurnInput | None = optional(
        "Make a Turn token, for a RUNNING Turn. It reads that Turn's Conversation, and writes only as that Turn or "
        "its subagents'. It is never USER or ADMIN."
    )
    expires_in_seconds: int | None = optional(
        "1 to 2,592,000. By default 900, or for a Turn token as long as its Turn. It never outlives its maker."
    )


@strawberry.input(description="Names a token.")
class RevokeTokenInput:
    token_id: str = field("The `tokenId` that `createToken` gave.")


@strawberry.type(description="The result of `createToken`.")
class TokenPayload:
    token_id: str = field("Its id, for `revokeToken`.")
    secret: str = field("What to send after `Bearer`. It is not stored, and cannot be shown again.")
    expires_at: datetime | None = field("When it dies, unless it is revoked or its Turn ends before.")


@strawberry.type(description="The result of `revokeToken`.")
class RevocationPayload:
    changed: bool = field("False if it had been revoked before.")


@strawberry.type
class TokenMutations:
    create_token = mutation(
        delegation.create,
        ANY_ROLE,
        CreateTokenInput,
        TokenPayload,
        "Make a token whose role, scope and lifetime lie within the caller's. A token that was made this way can "
        "make only Turn tokens. A retry makes another token.",
        "NOT_FOUND TURN_ENDED INVALID_TRANSITION",
        payload=lambda made, changed: made,
    )
    revoke_token = mutation(
        delegation.revoke,
        ANY_ROLE,
        RevokeTokenInput,
        RevocationPayload,
        "Revoke a token, and the tokens that it made, as its maker or an admin.",
        "NOT_FOUND",
    )
