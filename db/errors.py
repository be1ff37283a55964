"""The one way to refuse: a stable code, a message that says what to do, and the facts."""

from enum import StrEnum, auto
from typing import Any


class Code(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    INVALID_INPUT = auto()
    INVALID_CURSOR = auto()
    LIMIT_EXCEEDED = auto()
    NOT_FOUND = auto()
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    IDEMPOTENCY_CONFLICT = auto()
    ID_RETIRED = auto()
    ID_TAKEN = auto()
    LIVE_RUN_EXISTS = auto()
    RUN_TERMINAL = auto()
    RUN_NOT_RUNNING = auto()
    RUN_IS_LIVE = auto()
    RUN_NOT_FINAL = auto()
    RUN_NOT_IN_CONVERSATION = auto()
    INVALID_TRANSITION = auto()
    SESSION_ALREADY_MAPPED = auto()
    SESSION_NOT_IN_RUN = auto()
    MEMBER_TAKEN = auto()
    TURN_IN_PROGRESS = auto()
    TURN_ENDED = auto()
    TASK_BLOCKED = auto()
    APPROVAL_NOT_PENDING = auto()
    PERSISTED_QUERY_NOT_SUPPORTED = auto()
    HISTORY_CHANGED = auto()
    UNAVAILABLE = auto()
    INTERNAL = auto()


class Refusal(Exception):
    """An expected "no". It is safe to show to the caller, and the write that raised it changed nothing."""

    def __init__(self, code: Code, message: str, **facts: Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        # graphql-core copies an exception's `extensions` into the error it reports.
        self.extensions = {"code": code.value, **facts}


def not_found(noun: str, identifier: str, field: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"There is no {noun} {identifier!r}. Check {field}.", field=field)


def invalid(field: str, problem: str) -> Refusal:
    return Refusal(Code.INVALID_INPUT, f"{field} {problem}.", field=field)


def too_large(field: str, limit: str) -> Refusal:
    return Refusal(Code.LIMIT_EXCEEDED, f"{field} is limited to {limit}.", field=field)


def forbidden(field: str, message: str, **facts: Any) -> Refusal:
    return Refusal(Code.FORBIDDEN, message, field=field, **facts)


class Retired(Refusal):
    def __init__(self, noun: str, identifier: str) -> None:
        super().__init__(
            Code.ID_RETIRED, f"The {noun} id {identifier!r} was deleted and is retired. Use a new id."
        )
        self.identifier = identifier


def id_taken(identifier: str) -> Refusal:
    """All that a token may learn of an id that is in use outside its scope."""
    return Refusal(Code.ID_TAKEN, f"The id {identifier!r} is taken. Use a new id.")


def unavailable(cause: str) -> Refusal:
    return Refusal(Code.UNAVAILABLE, f"{cause} Retry with the same ids.")
