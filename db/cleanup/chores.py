"""Small jobs for the watchdog. Each makes one bounded round, and returns whether there is more to do at once."""

from ..access import tokens
from ..actors import SYSTEM
from ..control import mutations
from ..engine.database import Database
from ..ownership import changes
from ..work import idleness


async def check_idleness(database: Database) -> bool:
    more, _ = await mutations.run(database, SYSTEM, idleness.check)
    return more


async def remove_expired(database: Database) -> bool:
    await database.fetch(changes.remove_old_tombstones())
    return await tokens.remove_expired(database)
