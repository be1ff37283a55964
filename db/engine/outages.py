"""What a caller is told when the database fails it. These words reach callers who have no token yet."""

import logging
import math
import time

import asyncpg

from ..errors import Refusal, unavailable

LOG_PAUSE_SECONDS = 60

_logger = logging.getLogger(__name__)
# A command sets up no log, and its failure must stay one line.
_logger.addHandler(logging.NullHandler())


def read_only() -> Refusal:
    return unavailable("The database is read-only, as a standby is.")


class Outages:
    def __init__(self) -> None:
        # PostgreSQL stops when it cannot write its log, and can then tell nobody else why.
        self._stopped_by_full_disk = False
        self._logged_at = -math.inf

    def refusal(self, error: Exception, otherwise: str) -> Refusal:
        """The cause of `error` if an operator must act on it, and else the sentence `otherwise`."""
        if is_full_disk(error):
            # An error that leaves the connection open arrives as itself.
            self._stopped_by_full_disk |= not isinstance(error, asyncpg.DiskFullError)
            if time.monotonic() - self._logged_at >= LOG_PAUSE_SECONDS:
                self._logged_at = time.monotonic()
                _logger.error("The database's disk is full")
            return unavailable("The database's disk is full, and its operator must free some space.")
        if self._stopped_by_full_disk:
            return unavailable("The database cannot be reached since its disk became full.")
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            return read_only()
        return unavailable(otherwise)

    def connected(self) -> None:
        self._stopped_by_full_disk = False


def is_full_disk(error: BaseException | None) -> bool:
    """An error that ends the connection arrives as the cause of its loss."""
    while error is not None and not isinstance(error, asyncpg.DiskFullError):
        error = error.__cause__
    return error is not None
