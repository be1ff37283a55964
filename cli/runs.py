"""`runroster runs`."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import click

from ..db import errors, values
from ..db.enums import ENDED_STATUSES, LIVE_STATUSES, RunOrder, RunStatus
from . import client, durations, json_output
from .client import FORWARD, Client, Data
from .columns import Columns
from .terminal import age, moment

_PAGE = f"""
query(
  $status: [RunStatus!], $tenant: String, $order: RunOrder!, $since: DateTime, $until: DateTime,
  $size: Int!, $cursor: String, $whole: Boolean!
) {{
  runs(
    status: $status, tenant: $tenant, orderBy: $order, since: $since, until: $until, first: $size, after: $cursor
  ) {{
    {FORWARD}
    nodes {{
      runId number status pausedBy createdAt completedAt lastActivityAt
      conversation {{ conversationId tenant }}
      view {{ stalls }}
      ... @include(if: $whole) {{ goal endReason }}
    }}
  }}
}}"""
# The heading and the field of the time that each order sorts by.
_TIMES = {
    RunOrder.CREATED: ("Began", "createdAt"),
    RunOrder.ENDED: ("Ended", "completedAt"),
    RunOrder.ACTIVITY: ("Last active", "lastActivityAt"),
}
_OTHER_NAMES = {"LIVE": LIVE_STATUSES, "ENDED": ENDED_STATUSES, "CANCELED": [RunStatus.CANCELLED]}


def show(
    statuses: Sequence[str],
    tenant: str | None,
    since: str | None,
    until: str | None,
    quiet_for: str | None,
    as_json: bool,
) -> None:
    wanted = _statuses(statuses)
    only_ended = bool(wanted) and wanted.issubset(ENDED_STATUSES)
    order = RunOrder.ENDED if only_ended else RunOrder.CREATED
    start = None if since is None else durations.moment(since, "--since")
    end = None if until is None else durations.moment(until, "--until")
    if quiet_for is not None:
        if only_ended:
            raise errors.invalid("--quiet-for", "lists only live Runs, and --status names only ended ones")
        length = timedelta(seconds=durations.seconds(quiet_for, "--quiet-for", needs_unit=True))
        order, end = RunOrder.ACTIVITY, min(filter(None, [end, datetime.now(UTC) - length]))
    if start and end and start >= end:
        raise errors.invalid("--since", f"must be further back than {'--until' if until else '--quiet-for'}")
    variables = {
        "status": sorted(wanted) or None,
        "tenant": None if tenant is None else values.identifier(tenant, "--tenant"),
        "order": order,
        "since": start and start.isoformat(),
        "until": end and end.isoformat(),
        "whole": as_json,
    }

    async def work(api: Client) -> None:
        if as_json:
            await json_output.print_document(
                run.pop("conversation") | run.pop("view") | run
                async for run in api.nodes(_PAGE, "runs", **variables)
            )
            return
        heading, time = _TIMES[order]
        table = Columns("Run", "Conversation", "Tenant", "Status", heading, "Quiet for", "Stalls")
        async for page in api.pages(_PAGE, "runs", **variables):
            table.print([_cells(run, time) for run in page["nodes"]])
        if not table.row_count:
            click.echo("There are no such Runs.")

    client.run(work)


def _statuses(options: Sequence[str]) -> set[RunStatus]:
    wanted: set[RunStatus] = set()
    for word in (word for option in options for word in option.replace(",", " ").split() or [""]):
        try:
            wanted.update(_OTHER_NAMES.get(word.upper()) or [RunStatus(word.upper())])
        except ValueError:
            names = ", ".join(RunStatus).lower()
            raise errors.invalid("--status", f"must be {names}, live or ended, not {word!r}") from None
    return wanted


def _cells(run: Data, time: str) -> list[str]:
    return [
        run["runId"],
        run["conversation"]["conversationId"],
        run["conversation"]["tenant"] or "-",
        run["status"],
        moment(run[time]),
        "-" if run["completedAt"] else age(run["lastActivityAt"]),
        ",".join(run["view"]["stalls"]),
    ]
