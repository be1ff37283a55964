"""JSON as it is stored and sent: compact, with every number exact."""

from hashlib import sha256
from typing import Any, TypeAlias

import msgspec

JsonObject: TypeAlias = dict[str, Any]

encode = msgspec.json.Encoder(decimal_format="number").encode
_encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def dumps(value: JsonObject | None) -> str:
    return encode(value).decode() if value else "{}"


def fingerprint(fields: JsonObject) -> bytes:
    """A digest by which a retried input is recognised. Null, `[]` and `{}` count as left out.

    Stored digests depend on the keys, so a key is never renamed, and a new input counts only when it is given.
    tests/release holds both.
    """
    given = {name: value for name, value in fields.items() if value not in (None, [], {})}
    return sha256(_encode_sorted(given)).digest()[:16]
