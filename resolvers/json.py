"""JSON on the wire, with every number exact."""

import json
from decimal import Decimal, InvalidOperation
from typing import NoReturn

from ..db.json_text import encode

__all__ = ["decode", "encode", "fraction"]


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
