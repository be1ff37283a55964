"""A table that is printed as its rows arrive."""

from collections.abc import Sequence

import click
from rich.cells import cell_len

from .terminal import plain

# One very long id must not push the columns of all other rows off the screen.
_WIDEST = 48


class Columns:
    """A column is as wide as its widest cell so far. No cell is cut, so that ids can be copied."""

    def __init__(self, *headings: str) -> None:
        self._headings = headings
        self._widths = list(map(len, headings))
        self.row_count = 0

    def make_room(self, rows: Sequence[Sequence[str]]) -> None:
        for index, column in enumerate(zip(*rows, strict=True)):
            self._widths[index] = max(self._widths[index], min(max(map(cell_len, column)), _WIDEST))

    def print(self, rows: Sequence[Sequence[str]]) -> None:
        if not rows:
            return
        self.make_room(rows)
        heading = [] if self.row_count else [click.style(self._line(self._headings), bold=True)]
        click.echo("\n".join([*heading, *map(self._line, rows)]))
        self.row_count += len(rows)

    def _line(self, cells: Sequence[str]) -> str:
        shown = zip(map(plain, cells), self._widths, strict=True)
        return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in shown).rstrip()
