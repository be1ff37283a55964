"""JSON as it is stored and sent: compact, with every number exact."""

from hashlib import sha256
from typing import Any

import msgspec

encode = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def dumps(value: dict[str, Any] | None) -> str:
    return encode(value).decode() if value else "{}"


def fingerprint(**fields: Any) -> bytes:
    """A digest by which a retried input is recognised. Null, `[]` and `{}` count as left out."""
    given = {name: value for name, value in fields.items() if value not in (None, [], {})}
    return sha256(_encode_sorted(given)).digest()[:16]
