"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

# It takes what is being done, how much of it is done, and how much there is.
Update = Callable[[str, int, int], None]


@contextmanager
def bar(description: str, *, hidden: bool = False) -> Iterator[Update]:
    console = Console(stderr=True, soft_wrap=True)
    # Lines for the same terminal must pass through rich, to appear above the bar. Those for a file must not.
    with Progress(
        console=console,
        transient=True,
        disable=hidden or not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
    ) as progress:
        # rich hides the cursor, which would stay hidden if a signal ended the process.
        console.show_cursor()
        task = progress.add_task(description, total=None)
        yield lambda doing, done, total: progress.update(task, description=doing, completed=done, total=total)
