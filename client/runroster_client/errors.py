"""The one exception that the client raises, and the one that a handler may raise to be woken later."""

import math
from typing import Any, Self

MAX_DELAY_SECONDS = 86_400


class RunrosterError(Exception):
    """Branch on `code`. `facts` are the error's other extensions, such as `liveRunId` or `blockers`.

    The codes are the server's, and BAD_ANSWER if the URL leads to something else. UNAVAILABLE also stands for a
    server that could not be reached, and then a write may or may not have been applied.
    """

    def __init__(self, code: str, message: str, facts: dict[str, Any] | None = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.facts = code, message, facts or {}
        # What an operation with several fields did answer.
        self.data: dict[str, Any] | None = None

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @classmethod
    def of(cls, errors: list[dict[str, Any]], data: dict[str, Any] | None = None) -> Self:
        facts = dict(errors[0].get("extensions") or {})
        error = cls(facts.pop("code", "BAD_ANSWER"), errors[0].get("message", ""), facts)
        error.data = data
        return error


class RetryLater(Exception):
    """Raise it in a handler, as on a rate limit. The mail comes again after the delay, and no failure is counted."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = math.ceil(min(max(seconds, 0), MAX_DELAY_SECONDS))
