"""Applying one write to the model."""

from typing import NamedTuple

from . import authority, claim_rules, effects, run_rules, token_rules, turn_rules, work_rules
from .world import Refused, Unchanged

RULES = run_rules.RULES | turn_rules.RULES | claim_rules.RULES | work_rules.RULES | token_rules.RULES


class Choices(NamedTuple):
    # Empty if the write was refused.
    payload: dict
    paused_run_ids: set[str]


def apply(world, write, choices):
    """The outcomes that are right: True for a change, False for a no-op, or a refusal's codes."""
    turn = write.token.turn
    # What a retry must repeat does not include its author, so the rules get the input without it.
    input = {name: value for name, value in write.input.items() if name != "asTurn"}
    world.begin(write.token, write.input.get("asTurn", turn and turn.key), choices)
    # The token of a deleted Turn is known only until that Turn's row is purged.
    unknown = {"UNAUTHENTICATED"} if turn and not world.find_turn(turn.key) else set()
    try:
        authority.admit(world, write.name, write.input)
        RULES[write.name](world, input)
    except Unchanged:
        return {False} | unknown
    except Refused as refusal:
        return refusal.codes | unknown
    for run in world.runs.values():
        if run.live:
            effects.conclude(run)
    return {True}
