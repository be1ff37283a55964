"""Running a mutation: who may call it, the checks on its input, and its transaction."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..db.engine import writes
from ..db.enums import Role
from ..db.errors import Code, Refusal
from . import inputs
from .context import Context

# The roles that may call a mutation.
ADMIN = (Role.ADMIN,)
COORDINATOR = (Role.COORDINATOR, *ADMIN)
USER = (Role.USER, *COORDINATOR)

# A function of `db` that takes a Write, and then the input's fields by name.
Rule = Callable[..., Awaitable[Any]]


async def perform(
    context: Context, roles: tuple[Role, ...], rule: Rule, given: dict[str, Any]
) -> tuple[Any, bool]:
    """The result of `rule`, and whether it changed anything."""
    role = context.actor.role
    if role not in roles:
        raise Refusal(
            Code.FORBIDDEN, f"A {role} token cannot do this. It needs the role {' or '.join(roles)}."
        )
    checked = inputs.check(given)
    as_turn = checked.pop("as_turn", None)
    return await writes.run(context.services.database, context.actor, partial(rule, **checked), as_turn)
