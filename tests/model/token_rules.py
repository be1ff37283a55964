"""The model of making and revoking tokens. No chain of them widens role, scope or lifetime."""

from datetime import datetime

from . import authority
from .state import SECOND, Token
from .world import Unchanged, refuse


def _may_give(maker, role):
    return (
        role in (maker.role, "reader")
        or maker.role == "admin"
        or (maker.role, role) == ("coordinator", "worker")
    )


def create_token(world, input):
    maker = world.token
    refuse(INVALID_INPUT=len(input.keys() & {"tenant", "conversationId", "turn"}) != 1)
    new = Token(input.get("name", maker.name), input["role"].lower(), input.get("tenant"), maker=maker)
    if "conversationId" in input:
        new.conversation = world.conversation(input["conversationId"])
    if "turn" in input:
        turn = new.turn = world.turn(input["turn"])
        new.conversation = turn.run.conversation
        authority.note_not_running(world, turn)
        world.note(FORBIDDEN=new.role in ("user", "admin"))
        world.note(FORBIDDEN=authority.is_beyond(maker, turn) or authority.is_beyond(new, turn))
    world.note(FORBIDDEN=new.tenant and maker.is_scoped and new.tenant != maker.tenant)
    world.note(FORBIDDEN=maker.maker and not (new.turn and new.name == maker.name))
    world.settle(FORBIDDEN=not _may_give(maker, new.role))
    seconds = input.get("expiresInSeconds", None if new.turn else 900)
    ends = maker.expires_at, seconds and world.clock.now + seconds * SECOND
    new.expires_at = min(filter(None, ends), default=None)
    if made := world.choices.payload:
        assert (made["expiresAt"] and datetime.fromisoformat(made["expiresAt"])) == new.expires_at
        new.id, new.secret = made["tokenId"], made["secret"]
        world.tokens.append(new)


def revoke_token(world, input):
    token, (doomed,) = world.token, (each for each in world.tokens if each.id == input["tokenId"])
    if doomed.conversation:
        refuse(NOT_FOUND=not token.reaches(doomed.conversation))
    else:
        refuse(NOT_FOUND=token.is_scoped and token.tenant != doomed.tenant)
    refuse(FORBIDDEN=token.role != "admin" and token is not doomed.maker)
    if doomed.revoked:
        raise Unchanged
    doomed.revoked = True


RULES = {"createToken": create_token, "revokeToken": revoke_token}
