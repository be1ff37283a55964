"""`runroster migrate`, `backup` and `restore`."""

import asyncio
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click

from ..db.errors import Code, Refusal
from ..migrations import runner
from ..postgres import backups
from .environment import unmigrated_url
from .terminal import plain


def migrate() -> None:
    with unmigrated_url() as url:
        changed = asyncio.run(runner.migrate(url))
    click.echo("Migrated the database." if changed else "The database is up to date.")


def backup(file: Path, replace: bool, session_pooler: bool) -> None:
    """The database is not migrated first: a backup is what one takes before an upgrade."""
    target = _resolve(file)
    _check_target(target, replace)
    # Unwinding stops pg_dump and removes the draft.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda *_: sys.exit("Aborted!"))
    # Readable by its owner alone, and under its real name only once it is whole.
    with (
        tempfile.TemporaryDirectory(prefix=".runroster-", dir=target.parent) as folder,
        unmigrated_url() as url,
    ):
        draft = Path(folder, "backup")
        draft.touch(mode=0o600)
        backups.dump(url, draft, session_pooler=session_pooler)
        _check_target(target, replace)
        draft.replace(target)
    click.echo(f"Wrote {plain(str(file))} ({target.stat().st_size:,} bytes).")


def _check_target(target: Path, replace: bool) -> None:
    if not os.access(target.parent, os.W_OK):
        raise Refusal(Code.INVALID_INPUT, f"The folder {target.parent} does not exist or is not writable.")
    if target.exists() and not target.is_file():
        raise Refusal(Code.INVALID_INPUT, f"{target} is not an ordinary file. Choose another name.")
    if target.exists() and not replace:
        raise Refusal(Code.INVALID_INPUT, f"{target} exists. Choose another name, or pass --replace.")


def restore(file: Path, replace: bool, session_pooler: bool) -> None:
    source = _resolve(file)
    with suppress(FileNotFoundError, NotADirectoryError):
        source.stat()  # `is_file` would also say no for a folder that this user may not look into.
    if not source.is_file():
        raise Refusal(Code.NOT_FOUND, f"There is no file {file}.")
    with unmigrated_url() as url:
        backups.restore(url, source, replace=replace, session_pooler=session_pooler)
    click.echo(f"Restored {plain(str(file))}.")


def _resolve(file: Path) -> Path:
    """Path's own methods raise RuntimeError for a name such as `~old.dump`, and for a loop of links."""
    return Path(os.path.realpath(os.path.expanduser(file)))
