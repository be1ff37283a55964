"""Changing stored metadata by a JSON Merge Patch (RFC 7396)."""

from typing import Any

from . import json_text
from .errors import Refusal, too_large
from .json_text import JsonObject

MAX_BYTES = 256 * 1024


def oversized(field: str) -> Refusal:
    return too_large(field, f"{MAX_BYTES >> 10} KiB of JSON")


def patched(stored: str, patch: JsonObject | None) -> str:
    """The stored text itself, if the patch changes nothing."""
    if not patch:
        return stored
    old = json_text.decode(stored)
    text = json_text.encode(_merge(old, patch))
    if text == json_text.encode(old):
        return stored
    if len(text) > MAX_BYTES:
        raise too_large("metadataPatch", f"a result of {MAX_BYTES >> 10} KiB of JSON")
    return text.decode()


def _merge(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged
