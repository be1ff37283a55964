"""The text of a document, with an index of its lines."""

import re
from array import array
from bisect import bisect_right
from functools import cached_property

from graphql import Source, SourceLocation

_NEWLINE = re.compile(r"\r\n?|\n")


class IndexedSource(Source):
    """graphql-core searches the text for the line of each error, and one request can make thousands."""

    def get_location(self, position: int) -> SourceLocation:
        line = bisect_right(self._line_starts, position)
        return SourceLocation(line, position + 1 - self._line_starts[line - 1])

    @cached_property
    def _line_starts(self) -> array[int]:
        return array("I", [0, *map(re.Match.end, _NEWLINE.finditer(self.body))])


def size(text: str) -> int:
    """Bytes of memory kept for the text, its copy in the values of its tokens, and its index."""
    return len(text) * (2 if text.isascii() else 8) + 4 * (text.count("\n") + text.count("\r"))
