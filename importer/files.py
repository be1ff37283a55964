"""Finding the database in what the user named, or saying what that is instead."""

import re
from pathlib import Path
from typing import NamedTuple

from ..db.errors import Code, Refusal

NAME = "sessions.db"

_MAGIC = b"SQLite format 3\0"
_SAMPLE_BYTES = 512
_UNPACK = f"Unpack it, with any -wal that it holds, and import the {NAME}"
# How other files begin. The patterns see no NUL, so that a dump is also known as the UTF-16 that PowerShell saves.
_OTHER_FILES = {
    rb"PK[\x03\x05\x07]": f"is a zip archive. {_UNPACK}",
    rb"\x1f\x8b": f"is a gzip archive. {_UNPACK}",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|.{0,257}ustar": f"is an archive. {_UNPACK}",
    rb"PGDMP": "is a PostgreSQL dump. If `runroster backup` made it, load it with `runroster restore`",
    rb"(?i)\W*(PRAGMA|BEGIN|CREATE|INSERT)\b[^,]": (
        "is an SQL dump. Make a database of it with `sqlite3 new.db < DUMP`, and import that"
    ),
}
_COMPANIONS = {"-wal": "write-ahead log", "-shm": "log index", "-journal": "journal"}


class Header(NamedTuple):
    page_size: int
    is_in_wal_mode: bool


def unfit(file: Path, problem: str) -> Refusal:
    return Refusal(Code.INVALID_INPUT, f"{file} {problem}.")


def locate(named: Path) -> Path:
    """The file that is meant. A folder may be ORG2's own, or the one that holds that."""
    try:
        named.stat()  # `exists` would also say no for a folder that this user may not look into.
    except FileNotFoundError, NotADirectoryError:
        raise Refusal(Code.NOT_FOUND, f"There is no file {named}.") from None
    if not named.is_dir():
        return named
    for file in (named / NAME, named / ".orgii" / NAME):
        if file.exists():
            return file
    raise Refusal(
        Code.NOT_FOUND, f"The folder {named} has no {NAME}. Name the file, or ORG2's folder .orgii."
    )


def read_header(file: Path) -> Header:
    if not file.is_file():
        raise unfit(file, "is not an ordinary file")
    with file.open("rb") as opened:
        start = opened.read(_SAMPLE_BYTES)
    if not start.startswith(_MAGIC):
        raise unfit(file, _describe(file, start))
    page_size = int.from_bytes(start[16:18])
    page_size = page_size if page_size > 1 else 65536
    # SQLite notices missing pages, but reads the missing end of the last one as zeros.
    if file.stat().st_size % page_size:
        raise unfit(file, "is truncated or damaged")
    return Header(page_size, is_in_wal_mode=start[18] == 2)


def _describe(file: Path, start: bytes) -> str:
    for suffix, noun in _COMPANIONS.items():
        if file.name.endswith(suffix):
            return f"is only the {noun} of {file.name.removesuffix(suffix)}. Keep it beside that file, and import that"
    for pattern, description in _OTHER_FILES.items():
        if re.match(pattern, start.replace(b"\0", b""), re.DOTALL):
            return description
    return "is not a SQLite database" if start else "is empty"
