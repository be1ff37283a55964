"""JSON on the wire, with every number exact."""

from ..db.json_text import decode, encode, fraction

__all__ = ["decode", "encode", "fraction"]
