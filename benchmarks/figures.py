"""A measurement beside what it is compared with, and how they are shown."""

from pathlib import Path
from typing import NamedTuple

# For every read, as a multiple of PostGraphile's throughput.
PEER_GOAL = 2.5

HEADING = "| Measurement | Runroster | Compared with | Ratio | Goal | Met |\n|---|--:|---|--:|---|---|"


class Figure(NamedTuple):
    name: str
    unit: str
    value: float
    other_name: str
    other: float
    # The goal, for value / other.
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.value / self.other

    def row(self) -> str:
        cells = (self.name, self._amount(self.value), f"{self.other_name}: {self._amount(self.other)}")
        if self.at_least is None and self.at_most is None:
            return f"| {' | '.join(cells)} | {self.ratio:.2f} | None | |"
        goal, met = (
            (f"≥ {self.at_least}", self.ratio >= self.at_least)
            if self.at_least is not None
            else (f"≤ {self.at_most}", self.ratio <= (self.at_most or 0))
        )
        return f"| {' | '.join(cells)} | {self.ratio:.2f} | {goal} | {'yes' if met else '**no**'} |"

    def _amount(self, number: float) -> str:
        return f"{number:,.0f} {self.unit}" if number >= 100 else f"{number:.3g} {self.unit}"


def draw(figures: list[Figure], path: Path) -> None:
    """The throughput of each read, as a multiple of PostGraphile's."""
    from matplotlib.figure import Figure as Canvas

    reads = [figure for figure in figures if (figure.other_name, figure.unit) == ("PostGraphile", "req/s")][
        ::-1
    ]
    if not reads:
        return
    canvas = Canvas(figsize=(8, 1.2 + 0.45 * len(reads)), layout="constrained")
    axes = canvas.subplots()
    bars = axes.barh(
        [read.name for read in reads], [read.ratio for read in reads], color="#2f6f9f", height=0.6
    )
    labels = [f"{read.value:,.0f} against {read.other:,.0f} req/s" for read in reads]
    axes.bar_label(bars, [f"{read.ratio:.2f}" for read in reads], padding=4, fontweight="bold")
    axes.bar_label(bars, labels, label_type="center", color="white", fontsize=9)
    axes.axvline(1, color="#999999", zorder=0)
    axes.axvline(PEER_GOAL, color="#999999", linestyle="--", zorder=0)
    axes.set_xlabel("Runroster's throughput over PostGraphile's, 32 connections (dashed: the goal)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.1)
    canvas.savefig(path, dpi=120)
