"""The two ways in which a request ends early."""

from collections.abc import Iterable

from graphql import GraphQLError

MOST_LOCATIONS = 10
_MESSAGE_CHARACTERS = 1_000


class LimitExceeded(GraphQLError):
    """Ends the whole execution, wherever it is raised."""

    def __init__(self, message: str) -> None:
        super().__init__(message, extensions={"code": "LIMIT_EXCEEDED"})


class RequestError(Exception):
    """The document or its variables were refused, so nothing ran."""

    def __init__(self, errors: Iterable[GraphQLError]) -> None:
        self.errors = list(errors)
        for error in self.errors:
            error.message = shorten(error.message)
            error.locations = error.locations and error.locations[:MOST_LOCATIONS]
        super().__init__(self.errors[0].message)


def over_limit(message: str) -> RequestError:
    return RequestError([LimitExceeded(message)])


def shorten(message: str) -> str:
    """Messages quote names and values, which may be as long as the request."""
    if len(message) <= _MESSAGE_CHARACTERS:
        return message
    half = _MESSAGE_CHARACTERS // 2
    return f"{message[:half]}...{message[-half:]}"
