"""The commands and their help. Each imports its code only when it runs, so that `--help` comes at once."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ..db.errors import Refusal
from . import graphiql, history, legacy
from .terminal import json_option, plain
lazy from ..schema.root import schema
lazy from . import demo, maintenance, owner, serving, tokens

_EPILOG = """\b
Environment:
  RUNROSTER_DATABASE_URL  A PostgreSQL 15 or newer to use.
  RUNROSTER_DATA_DIR      Without one, where to keep a private PostgreSQL.

To try it out, run `runroster demo` and then `runroster serve`."""

_file_argument = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
_session_pooler_option = click.option(
    "--session-pooler", is_flag=True, help="Vouch that the pooler at the URL is in session mode."
)


@contextmanager
def _failures_as_one_line() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError, BrokenPipeError:
        raise
    except click.UsageError as error:
        problem = " ".join(error.format_message().split())
        hint = f" (see `{error.ctx.command_path} --help`)" if error.ctx else ""
        raise click.ClickException(plain(problem + hint)) from error
    except Refusal as refusal:
        raise click.ClickException(plain(refusal.message)) from refusal
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else error.strerror or str(error)
        raise click.ClickException(plain(message)) from error


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _failures_as_one_line():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_as_one_line():
            return super().invoke(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """A long summary is wrapped, where click would cut it off."""
        summaries = [(name, self.commands[name].get_short_help_str(200)) for name in self.list_commands(ctx)]
        with formatter.section("Commands"):
            formatter.write_dl(summaries)


@click.group(
    "runroster",
    cls=_Commands,
    commands=[
        legacy.import_,
        legacy.anomalies,
        graphiql.graphiql_assets,
        graphiql.graphiql_link,
        *history.COMMANDS,
    ],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="runroster")
def main() -> None:
    """The system of record for teams of agents: which Run owns which Session."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


@main.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), help="0 picks a free port.")
@click.option("--workers", default=1, type=click.IntRange(1, 256), help="How many processes serve.")
def serve(host: str, port: int, workers: int) -> None:
    """Serve the GraphQL API and GraphiQL.

    Migrates the database first. The first start prints an admin token, and a link that signs in to GraphiQL.
    """
    serving.serve(host, port, workers)


@main.group()
def token() -> None:
    """Create, list and revoke access tokens."""


@token.command("create")
@click.argument("name")
@click.option("--role", required=True, metavar="ROLE", help="reader, user, worker, coordinator or admin.")
@click.option("--tenant", metavar="TENANT", help="Reach only this tenant's Conversations.")
@click.option("--conversation", metavar="CONVERSATION_ID", help="Reach only this Conversation.")
@click.option("--expires-in", metavar="TIME", help="Such as 15m, 12h or 30d. By default it never expires.")
def create_token(
    name: str, role: str, tenant: str | None, conversation: str | None, expires_in: str | None
) -> None:
    """Create a token and print it. It cannot be shown again.

    NAME stands for its holder in Events.

    \b
    reader       may query and subscribe
    user         may also message, pause, resume, cancel and decide USER approvals
    worker       may read, claim workers' wakes and write as their Turns
    coordinator  may do all but deletion, legacy repair, USER approvals and lifting a Stop
    admin        may do everything
    """
    tokens.create(name, role, tenant, conversation, expires_in)


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens that were made here, without their secrets."""
    tokens.show(as_json)


@token.command("revoke")
@click.argument("name")
def revoke_token(name: str) -> None:
    """Revoke the token called NAME, on every server."""
    tokens.revoke(name)


@main.command()
def migrate() -> None:
    """Create or upgrade the database's tables."""
    maintenance.migrate()


@main.command("schema")
def print_schema() -> None:
    """Print the GraphQL schema as SDL."""
    click.echo(schema.as_str().encode())


@main.command("demo")
@click.argument("conversation_id", default="demo")
def record_demo(conversation_id: str) -> None:
    """Record a sample Conversation of four Runs.

    Its id is `demo` unless you give another. Running this again changes nothing.
    """
    demo.record(conversation_id)


@main.command("owner")
@click.argument("session_id")
@click.option("--selected-run", metavar="RUN_ID", help="For a root Session, the Run that is being looked at.")
@json_option
def show_owner(session_id: str, selected_run: str | None, as_json: bool) -> None:
    """Say which Run owns a Session, and by which step."""
    owner.show(session_id, selected_run, as_json)


@main.command()
@_file_argument
@click.option("--replace", is_flag=True, help="Overwrite FILE if it exists.")
@_session_pooler_option
def backup(file: Path, replace: bool, session_pooler: bool) -> None:
    """Write a consistent backup to FILE, also while serving."""
    maintenance.backup(file, replace, session_pooler)


@main.command()
@_file_argument
@click.option("--replace", is_flag=True, help="Discard the Conversations and tokens that the database holds.")
@_session_pooler_option
def restore(file: Path, replace: bool, session_pooler: bool) -> None:
    """Load the backup in FILE, all or nothing.

    Refuses a database that holds any data, unless told to replace it.
    """
    maintenance.restore(file, replace, session_pooler)
