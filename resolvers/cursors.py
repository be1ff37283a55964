"""Cursors: a tag for the connection, then a position in its order. Nothing in one depends on its row existing."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import blake2s
from typing import Any

from sqlalchemy import BigInteger

from ..db.errors import Code, Refusal
from ..db.listings import Listing
from ..db.statements import Row
from . import global_ids

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def encode(listing: Listing, parent: str, rows: Sequence[Row]) -> list[str]:
    """A listing is ordered by one number, or by a time and then an id."""
    tag = blake2s(f"{listing.name}\n{parent}".encode(), digest_size=6).hexdigest()
    if len(listing.order) == 1:
        number = listing.order[0].name
        return [f"{tag}.{row[number]}" for row in rows]
    time, key = (column.name for column in listing.order)
    return [f"{tag}.{(row[time] - _EPOCH) // _MICROSECOND}.{global_ids.encode(row[key])}" for row in rows]


def decode(listing: Listing, parent: str, cursor: str, field: str) -> tuple[Any, ...]:
    """The values of the listing's order columns."""
    try:
        position = _position(listing, *cursor.split(".", 3)[1:])
        row = {column.name: value for column, value in zip(listing.order, position, strict=True)}
        if encode(listing, parent, [row]) == [cursor]:
            return position
    except (ValueError, OverflowError):
        pass
    message = f"{field} is not a cursor of this connection. Use one from its edges or pageInfo."
    raise Refusal(Code.INVALID_CURSOR, message, field=field)


def _position(listing: Listing, *parts: str) -> tuple[Any, ...]:
    if len(listing.order) == 2:
        microseconds, key = parts
        return _EPOCH + int(microseconds) * _MICROSECOND, *(global_ids.decode(key) or ())
    (number,) = map(int, parts)
    if not 0 <= number < 2 ** (63 if isinstance(listing.order[0].type, BigInteger) else 31):
        raise OverflowError
    return (number,)
