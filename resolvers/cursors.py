"""Cursors: a tag for the connection, then a position in its order. Nothing in one depends on its row existing."""

from collections.abc import Mapping, Sequence
from hashlib import blake2s
from typing import Any

from sqlalchemy import BigInteger

from ..db import times
from ..db.engine.listings import Listing
from ..db.errors import Code, Refusal
from . import global_ids

# More than any real cursor. One argument is decoded for each parent.
_MAX_LENGTH = 2000


def encode(listing: Listing, parent: str, rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """A listing is ordered by one number, or by a time and then an id or a number."""
    tag = blake2s(f"{listing.name}\n{parent}".encode(), digest_size=6).hexdigest()
    if len(listing.order) == 1:
        number = listing.order[0].name
        return [f"{tag}.{row[number]}" for row in rows]
    time, key = (column.name for column in listing.order)
    return [f"{tag}.{row[time]}.{global_ids.encode(str(row[key]))}" for row in rows]


def decode(listing: Listing, parent: str, cursor: str, field: str) -> tuple[Any, ...]:
    """The values of the listing's order columns."""
    try:
        position = _position(listing, *cursor[:_MAX_LENGTH].split(".", 3)[1:])
        row = {column.name: value for column, value in zip(listing.order, position, strict=True)}
        if encode(listing, parent, [row]) == [cursor]:
            return position
    except ValueError:
        pass
    message = f"{field} is not a cursor of this connection. Use one from its edges or pageInfo."
    raise Refusal(Code.INVALID_CURSOR, message, field=field)


def _position(listing: Listing, *parts: str) -> tuple[Any, ...]:
    number, *keys = parts
    bits = 63 if isinstance(listing.order[0].type, BigInteger) else 31
    if int(number) not in (times.RANGE if keys else range(2**bits)):
        raise ValueError(number)
    ties = [part for key in keys for part in global_ids.decode(key) or ()]
    if ties and isinstance(listing.order[-1].type, BigInteger):
        if int(ties[0]) not in range(2**63):
            raise ValueError(ties[0])
        return int(number), *map(int, ties)
    return int(number), *ties
