"""Telling from the `-wal` and `-shm` beside a database that it was not copied whole.

SQLite takes a missing or short log for the end of what was committed, and reads older rows without complaint.
The layouts are those of its "WAL-mode File Format".
"""

import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import files

COPY_AGAIN = "Close ORG2, and copy the file again with any -wal and -shm that are beside it"

_FORMAT_VERSION = 3007000
_LOG_MAGICS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_LOG_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
# The fields of `_Index`, which are in the byte order of the machine that wrote them.
_INDEX_LAYOUT = struct.Struct("=I 12x I I 8x 8s 56x I")


class _Index(NamedTuple):
    """What the `-shm` says of the last commit."""

    version: int
    frames: int
    pages: int
    # It changes each time that the log starts again from its beginning. The log's header and frames repeat it.
    salt: bytes
    checkpointed_frames: int


def companions(path: Path) -> tuple[Path, Path]:
    """The log and its index."""
    return Path(f"{path}-wal"), Path(f"{path}-shm")


def require_whole(file: Path, page_size: int) -> None:
    path = file.resolve()
    log, index_file = companions(path)
    index = _read_index(index_file)
    problem = _fault_of_log(log, page_size, index) or (index and _shortfall(path, page_size, index))
    # An index that has changed meanwhile belongs to a running app, whose file is no copy.
    if problem and index == _read_index(index_file):
        raise files.unfit(file, f"is an incomplete copy: {problem}. {COPY_AGAIN}")
    if not log.exists() and (stray := _stray_log(path)):
        advice = f"If it is this file's, rename it to {log.name}. If not, move it away"
        raise files.unfit(file, f"has no -wal, but {stray.name} lies beside it with no database. {advice}")


def _read(path: Path, offset: int, size: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as opened:
        opened.seek(offset)
        return opened.read(size)
    return b""


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _read_index(path: Path) -> _Index | None:
    start = _read(path, 0, _INDEX_LAYOUT.size).ljust(_INDEX_LAYOUT.size, b"\0")
    index = _Index._make(_INDEX_LAYOUT.unpack(start))
    return index if index.version == _FORMAT_VERSION else None


def _frame(log: Path, page_size: int, number: int) -> bytes:
    """As much as the log has of a frame. Frames count from 1."""
    size = _FRAME_HEADER_BYTES + page_size
    return _read(log, _LOG_HEADER_BYTES + (number - 1) * size, size)


def _fault_of_log(log: Path, page_size: int, index: _Index | None) -> str | None:
    if not (header := _read(log, 0, _LOG_HEADER_BYTES)):
        return None
    salt = header[16:24]
    if len(header) < _LOG_HEADER_BYTES or header[:4] not in _LOG_MAGICS:
        return f"{log.name} is damaged"
    if int.from_bytes(header[8:12]) != page_size:
        return f"{log.name} belongs to another database"
    if index is not None:
        is_apart = index.frames and salt != index.salt
        return f"{log.name} and its -shm were copied at different times" if is_apart else None
    # A log that has started again may end in part of an old frame, which has another salt and does no harm.
    whole_frames, rest = divmod(_size(log) - _LOG_HEADER_BYTES, _FRAME_HEADER_BYTES + page_size)
    if rest and salt.startswith(_frame(log, page_size, whole_frames + 1)[8:16]):
        return f"{log.name} is cut short"
    return None


def _shortfall(path: Path, page_size: int, index: _Index) -> str | None:
    """Why the last commit that the index knows is neither in the log nor in the database."""
    log, index_file = companions(path)
    last = _frame(log, page_size, index.frames) if index.frames else b""
    if len(last) == _FRAME_HEADER_BYTES + page_size and last[8:16] == index.salt:
        return None
    if index.frames > index.checkpointed_frames:
        state = "cut short" if log.exists() else "missing"
        return f"{index_file.name} shows that the latest changes are in {log.name}, which is {state}"
    return f"it is older than {index_file.name}" if index.pages * page_size > _size(path) else None


def _stray_log(path: Path) -> Path | None:
    """A log that was left behind when its database was renamed."""
    for log in sorted(path.parent.glob("*-wal")):
        database = log.with_name(log.name.removesuffix("-wal") or log.name)
        if log.name.startswith((Path(files.NAME).stem, path.stem)) and _size(log) and not database.exists():
            return log
    return None
