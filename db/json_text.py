"""JSON as it is stored and sent: compact, with every number exact."""

import json
from decimal import Decimal, InvalidOperation
from hashlib import sha256
from typing import Any, NoReturn

import msgspec

type JsonObject = dict[str, Any]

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


def fraction(text: str) -> float | Decimal:
    # GraphQL takes the float 300.0 for an Int, and such a float is exact.
    if text.endswith(".0") and len(text) < 16:
        return float(text)
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError("a number's exponent is too large") from None


def _refuse_constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not JSON")


# Unlike msgspec, the standard decoder lets half an emoji through, for the input checks to repair or refuse.
decode = json.JSONDecoder(parse_float=fraction, parse_constant=_refuse_constant).decode
