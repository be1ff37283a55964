"""Running a mutation: who may call it, the checks on its input, and its transaction."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..db.engine import writes
from ..db.errors import Code, Refusal
from . import inputs
from .context import Context

# The roles that may call a mutation.
ADMIN = ("admin",)
COORDINATOR = ("coordinator", *ADMIN)
USER = ("user", *COORDINATOR)

Change = Callable[..., Awaitable[Any]]


async def perform(
    context: Context, roles: tuple[str, ...], change: Change, given: dict[str, Any]
) -> tuple[Any, bool]:
    """The result of `change`, and whether it changed anything."""
    role = context.actor.role
    if role not in roles:
        raise Refusal(
            Code.FORBIDDEN, f"A {role} token cannot do this. It needs the role {' or '.join(roles)}."
        )
    return await writes.run(context.services.database, context.actor, change, **inputs.check(given))
