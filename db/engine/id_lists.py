"""A list of ids as one element of an array parameter: PostgreSQL has no arrays of uneven arrays."""

from collections.abc import Iterable

from sqlalchemy import func

from .statements import Expression

# Ids hold no control characters.
_SEPARATOR = "\n"


def join(ids: Iterable[str]) -> str:
    return _SEPARATOR.join(ids)


def split(joined: Expression) -> Expression:
    return func.string_to_array(joined, _SEPARATOR)
