"""What an id and a text must be like to be stored, whether they come from the API or from an import."""

import re
from enum import Enum
from typing import Any, Final

from .errors import invalid, too_large

MAX_ID_BYTES = 255


class LeftOut(Enum):
    """The value of an input that was not given, where that differs from null."""

    LEFT_OUT = "left out"


LEFT_OUT: Final = LeftOut.LEFT_OUT

_UNFIT_FOR_ID = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# PostgreSQL can store neither NUL nor half an emoji, and model output holds both.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def given(input: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in input.items() if value is not LEFT_OUT}


def identifier(value: str, field: str) -> str:
    if (
        len(value) > MAX_ID_BYTES // 4
        and len(value[: MAX_ID_BYTES + 1].encode(errors="replace")) > MAX_ID_BYTES
    ):
        raise too_large(field, f"{MAX_ID_BYTES} bytes of UTF-8")
    if not value:
        raise invalid(field, "must not be empty")
    if not value.isprintable() and _UNFIT_FOR_ID.search(value):
        raise invalid(field, "must not hold control characters or lone surrogates")
    if value != value.strip():
        raise invalid(field, "must not start or end with a space")
    return value


def storable(value: Any) -> Any:
    """Text, or JSON that holds text, with U+FFFD for what PostgreSQL cannot store."""
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    return [storable(item) for item in value] if isinstance(value, list) else value
