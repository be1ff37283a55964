"""Content negotiation. Clients repeat their headers, so each value is parsed once.

python-mimeparse would ignore the client's order among types of equal quality, and fail on one malformed type.
"""

import encodings.aliases
from email.message import Message
from functools import lru_cache

JSON = b"application/json; charset=utf-8"
GRAPHQL_RESPONSE = b"application/graphql-response+json; charset=utf-8"

_OFFERS = {
    "application/graphql-response+json": GRAPHQL_RESPONSE,
    "application/json": JSON,
    "application/*": JSON,
    "*/*": JSON,
}
_CHARSETS = {"utf_8", "utf_16", "ascii", "latin_1", "cp1252"}
# The email package's parser is quadratic, and would block the process for seconds on a header of 64 KiB.
_MAX_CONTENT_TYPE_BYTES = 1024


@lru_cache(maxsize=64)
def answer_type(accept: bytes) -> bytes | None:
    """The type that the client prefers for an answer, or None if it takes neither."""
    return next((_OFFERS[name] for name in _accepted(accept or b"*/*") if name in _OFFERS), None)


def prefers_html(accept: bytes) -> bool:
    known = (name for name in _accepted(accept) if name in _OFFERS or name == "text/html")
    return next(known, None) == "text/html"


@lru_cache(maxsize=64)
def body_charset(content_type: bytes) -> str | None:
    """The charset of a JSON body. Other types give None, since a form on any website could send them."""
    if len(content_type) > _MAX_CONTENT_TYPE_BYTES:
        return None
    header = Message()
    header["content-type"] = content_type.decode("latin-1")
    charset = header.get_content_charset("utf-8")
    name = encodings.normalize_encoding(charset)
    known = encodings.aliases.aliases.get(name, name) in _CHARSETS
    return charset if known and header.get_content_type() == "application/json" else None


def _accepted(accept: bytes) -> list[str]:
    """The media ranges of an Accept header, best first."""
    ranks = {}
    for item in accept.decode("latin-1").lower().replace(" ", "").split(","):
        name, _, options = item.partition(";")
        try:
            quality = float(f";{options}".partition(";q=")[2].partition(";")[0] or 1)
        except ValueError:
            continue
        if quality > 0:
            ranks[name] = (-quality, name.count("*"))
    return sorted(ranks, key=ranks.__getitem__)
