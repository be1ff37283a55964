"""The commands that read or prune the history, and their help. Each imports its code only when it runs."""

import signal
from typing import Any

import click

from .terminal import json_option
lazy from . import events, export, prune, runs, timeline

_TIMES = (
    "A TIME is like 1h, 7d, yesterday, 2027-01-03 or '2027-01-03 15:04', and local unless it has an offset."
)

_tenant_option = click.option("--tenant", metavar="TENANT", help="Only this tenant's.")


def _kind_option(*kinds: str) -> Any:
    choice = click.Choice(kinds, case_sensitive=False)
    return click.option("--as", "kind", type=choice, help="What ID is, if it names more than one thing.")


class _Streaming(click.Command):
    """Ctrl-C ends it at once and without a word, as it ends `cat`. It must leave nothing to clean up.

    asyncio's own handler only asks a task to stop, which one that is blocked on a full pipe would never do.
    """

    def invoke(self, ctx: click.Context) -> Any:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        return super().invoke(ctx)


@click.command("timeline", cls=_Streaming)
@click.argument("identifier", metavar="ID")
@_kind_option("conversation", "run", "session")
@json_option
def show_timeline(identifier: str, kind: str | None, as_json: bool) -> None:
    """Draw a Conversation's Runs, oldest first.

    Each comes with its status, duration, lineage and workers, and a live one with its pause and its stalls.
    ID is the Conversation's, or that of a Run or Session in it, whose Run is then marked.
    """
    timeline.show(identifier, kind, as_json)


@click.command("runs", cls=_Streaming, epilog=_TIMES)
@click.option(
    "--status", "statuses", metavar="STATUS", multiple=True, help="Such as failed, or running,paused."
)
@_tenant_option
@click.option("--since", metavar="TIME", help="Only from this time on.")
@click.option("--until", metavar="TIME", help="Only before this time.")
@click.option("--quiet-for", metavar="AGE", help="Only live Runs with no Event for so long, such as 30m.")
@json_option
def list_runs(**options: Any) -> None:
    """List Runs with their stalls, newest first.

    They are sorted by when they began. With only ended statuses it is by when they ended, and with --quiet-for by
    their last activity. --since and --until bound that same time.
    """
    runs.show(**options)


@click.command("events", cls=_Streaming, epilog=_TIMES)
@click.argument("identifier", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on to print new Events as they happen.")
@click.option("--since", metavar="TIME", help="Leave out the Events before this time.")
@_kind_option("conversation", "run")
@click.option("--json", "as_json", is_flag=True, help="Print each Event as a line of JSON.")
def list_events(**options: Any) -> None:
    """Print the Events of a Run or a Conversation, oldest first."""
    events.show(**options)


@click.command("export", cls=_Streaming)
@click.argument("conversation_id")
@click.option("--json", is_flag=True, expose_value=False, help="It prints JSON with or without this.")
def export_conversation(conversation_id: str) -> None:
    """Print a Conversation and all that is in it, as JSON.

    It shows one moment, even while the Conversation is being written to.
    """
    export.show(conversation_id)


@click.command("prune", cls=_Streaming)
@click.option("--inactive-for", metavar="AGE", required=True, help="Such as 90d or 12w.")
@_tenant_option
@click.option("--yes", is_flag=True, help="Delete them, for good.")
@json_option
def prune_conversations(**options: Any) -> None:
    """List the Conversations that have been inactive for long, or delete them.

    One that has a live Run is never among them, and one that changes after it was listed is kept.
    """
    prune.run(**options)


COMMANDS = [show_timeline, list_runs, list_events, export_conversation, prune_conversations]
