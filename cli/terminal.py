"""Text and times as the commands print them."""

import re
from datetime import UTC, datetime, timedelta

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# Controls start escape sequences, the marks reorder or break a line, and a lone surrogate cannot be encoded.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """One line on which whatever a terminal would act on is spelt out, as in `\\n` and `\\x1b`.

    Brackets are left alone: give the result to rich as a `Text`, or to a console without markup.
    """
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def excerpt(text: str, characters: int = 100) -> str:
    return plain(text[:characters]) + ("…" if len(text) > characters else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(time: str) -> str:
    """For a time as the API gives it, which is always in UTC."""
    return f"{time[:10]} {time[11:19]} UTC"


def age(time: str) -> str:
    return duration(datetime.now(UTC) - datetime.fromisoformat(time))


def duration(span: timedelta) -> str:
    # The database's clock may be ahead of this machine's.
    span = max(span, timedelta())
    minutes, seconds = divmod(span.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if span.days:
        return f"{span.days}d {hours}h"
    if hours:
        return f"{hours}h {minutes}m"
    if minutes:
        return f"{minutes}m {seconds}s"
    return f"{seconds}s" if seconds else f"{span.microseconds // 1000}ms"
