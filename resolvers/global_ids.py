"""Relay's opaque ids: a type's name and the ids that find the object."""

from base64 import b64decode
from binascii import b2a_base64

from ..db.errors import Refusal
from ..db.values import MAX_ID_BYTES, identifier

# Ids hold no control characters.
_SEPARATOR = "\n"
_MAX_LENGTH = 4 * MAX_ID_BYTES


def encode(*parts: str) -> str:
    return b2a_base64(_SEPARATOR.join(parts).encode(), newline=False).decode()


def decode(text: str) -> list[str] | None:
    """The parts, or None for anything that `encode` cannot have made from valid ids."""
    if len(text) > _MAX_LENGTH:
        return None
    try:
        parts = [identifier(part, "id") for part in b64decode(text).decode().split(_SEPARATOR)]
    except ValueError, Refusal:
        return None
    return parts if encode(*parts) == text else None
