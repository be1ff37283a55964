"""JSON that is printed as it is read, so that memory does not grow with it."""

import json
import re
import sys
from collections.abc import AsyncIterator
from typing import Any

from ..db import json_text

_NOT_PLAIN_ASCII = re.compile("[^ -~]+")


def line(value: Any) -> str:
    """Numbers stay exact. The text is ASCII, so no terminal acts on it and no locale garbles it."""
    return _NOT_PLAIN_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], json_text.encode(value).decode())


async def print_document(value: Any) -> None:
    """An asynchronous iterator, as the value or as a field of one, becomes an array with an item on each line.

    The closing bracket comes last, so output that was cut short is never valid JSON.
    """
    await _write(value)
    print(flush=True)


async def _write(value: Any) -> None:
    write = sys.stdout.write
    if isinstance(value, AsyncIterator):
        write("[")
        separator = "\n"
        async for item in value:
            write(separator)
            await _write(item)
            sys.stdout.flush()
            separator = ",\n"
        write("]" if separator == "\n" else "\n]")
    elif isinstance(value, dict) and any(hasattr(field, "__anext__") for field in value.values()):
        for number, (name, field) in enumerate(value.items()):
            write(f"{',' if number else '{'}{line(name)}:")
            await _write(field)
        write("}")
    else:
        write(line(value))
