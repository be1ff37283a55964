"""Running a rule as a write, with what every write in a Run must end with."""

from collections.abc import Awaitable, Callable

from ..actors import Actor
from ..engine import transactions
from ..engine.database import Database
from ..engine.writes import Write
from ..rows import TurnKey
from ..work import idleness, notices


async def run[T](
    database: Database,
    actor: Actor,
    rule: Callable[[Write], Awaitable[T]],
    as_turn: TurnKey | None = None,
    *,
    shared: bool = False,
    hurried: float | None = None,
) -> tuple[T, bool]:
    """As `transactions.run`."""

    async def whole(write: Write) -> T:
        result = await rule(write)
        if as_turn is not None and write.changed and not write.authorised:
            raise RuntimeError(
                "A rule changed something as a Turn, and never asked `authority` whether it may."
            )
        for state in list(write.changed_conversations.values()):
            write.conversation = state
            if state.idle:
                await idleness.review(write)
            if state.doubtful_notices and state.live_run_id:
                await notices.withdraw_doubtful(write, state.live_run_id)
        return result

    return await transactions.run(database, actor, whole, as_turn, shared=shared, hurried=hurried)
