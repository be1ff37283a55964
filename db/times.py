"""Times as the pool's connections carry them: PostgreSQL's own count of microseconds since 2000, in UTC.

Making a datetime costs as much as the rest of a row, and most times in a row are never asked for.
"""

from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Annotated

import asyncpg
import msgspec
from sqlalchemy import ColumnElement, Interval, func

type Time = Annotated[int, "timestamptz"]

SECOND = 1_000_000

_EPOCH = datetime(2000, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
# What a datetime can hold.
RANGE = range((datetime.min - _EPOCH) // _MICROSECOND, (datetime.max - _EPOCH) // _MICROSECOND + 1)


async def carry_as_integers(connection: asyncpg.Connection) -> None:
    await connection.set_type_codec(
        "timestamptz",
        schema="pg_catalog",
        format="tuple",
        encoder=lambda time: (time,),
        decoder=itemgetter(0),
    )


def seconds(count: object) -> ColumnElement[timedelta]:
    """A number of seconds, or a SQL expression for one, as an interval."""
    return func.make_interval(0, 0, 0, 0, 0, 0, count, type_=Interval)


def of(moment: datetime) -> Time:
    """For a datetime that has an offset."""
    return (moment - _EPOCH.replace(tzinfo=UTC)) // _MICROSECOND


def rfc3339(time: Time) -> str:
    # Several times faster than `isoformat`, but it leaves out a fraction of zero.
    text = msgspec.to_builtins(_EPOCH + _MICROSECOND * time)
    return f"{text}+00:00" if time % SECOND else f"{text}.000000+00:00"
