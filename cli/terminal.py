"""Text and times as the commands print them."""

import re
from datetime import UTC, datetime

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# Controls start escape sequences, the marks reorder or break a line, and a lone surrogate cannot be encoded.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """One line on which whatever a terminal would act on is spelt out, as in `\\n` and `\\x1b`.

    Brackets are left alone: give the result to rich as a `Text`, or to a console without markup.
    """
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
