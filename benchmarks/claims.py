"""What claims cost when they get nothing. Processor time is that of the server and its PostgreSQL backends.

`waiting` keeps 1,000 claims open over HTTP, first all alike and then each for an agent of its own. Once all wait, it
takes the processor time of 12 s, which includes the watchdog's but not that of sending the claims, and samples the
connections that are not idle. Then it sends mail to ten members, one after another, and counts the times that a
claim ran by the scans of the index on claim ids.

`empty` gives mail to 50,000 members, five in each Run, and then keeps them from the claim in each of four ways. It
compares the processor time for an empty claim, on one connection, with that in a database of 50 such members.
"""

import asyncio
import json
import selectors
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from statistics import mean
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from . import dataset, processor, wrk
from .figures import Figure
from .stand import Server, Stand, settle, sql

WAITING = 1000
# A backend that is idle reports its counts within 10 s.
QUIET_SECONDS = 12
WAKES = 10

_CLAIM = "mutation($input: ClaimWakesInput!) { claimWakes(input: $input) { wakes { attempt } } }"
_SEND = """mutation($run: String!) {
    sendGroupMessage(input: {runId: $run, messageId: "wake", text: "Go on", toMemberId: "member-1"}) { changed }
}"""
_IN_USE = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
AND backend_type = 'client backend' AND state <> 'idle' AND pid <> pg_backend_pid()"""
_TRIES = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = 'turns_by_claim'"

_LIVE_MEMBERS = (
    "agent_org_run_sessions JOIN agent_org_runs USING (run_id, conversation_id) WHERE completed_at IS NULL"
)
_MAIL_FOR_ALL = f"""
INSERT INTO agent_org_messages (run_id, message_id, sender, to_member_id, text)
SELECT run_id, member_id, 'USER', member_id, 'Go on' FROM {_LIVE_MEMBERS};
INSERT INTO agent_org_mailboxes (run_id, member_id, due_at) SELECT run_id, member_id, now() FROM {_LIVE_MEMBERS}"""
# For each kind of member: what makes them so, the claim's tenant, and its agents. They follow on from each other.
_KEPT_AWAY = {
    "of other agents": ("SELECT", None, ["nobody"]),
    "of other tenants": ("SELECT", "nobody", None),
    "backing off": (
        "UPDATE agent_org_mailboxes SET failed_wakes = 1, due_at = now() + interval '1 day'",
        None,
        None,
    ),
    "busy": (
        f"""UPDATE agent_org_mailboxes SET failed_wakes = 0, due_at = now();
        INSERT INTO agent_org_turns (session_id, turn_id, run_id, conversation_id, status, started_at)
        SELECT session_id, 'busy', run_id, conversation_id, 'RUNNING', now() FROM {_LIVE_MEMBERS}""",
        None,
        None,
    ),
}


def _claim(claim_id: str, **more: Any) -> wrk.Request:
    return {"query": _CLAIM, "variables": {"input": {"claimId": claim_id, "limit": 1, **more}}}


def _execute(url: str, script: str) -> None:
    sql(url, lambda connection: connection.execute(script))


def waiting(stand: Stand) -> Iterator[Figure]:
    kinds = {"alike": lambda n: ["agent-1"], "all different": lambda n: ["agent-1", f"special-{n}"]}
    for kind, agents in kinds.items():
        claims = [_claim(str(n), agentIds=agents(n), waitSeconds=25) for n in range(WAITING)]
        with stand.copy(stand.runs) as url:
            with stand.runroster(url) as server:
                share, in_use, tries_before = _wait_and_wake(server, url, claims)
            # Backends report their counts as they exit.
            time.sleep(1)
            tries = sql(url, lambda connection: connection.fetchval(_TRIES)) - tries_before
        name = f"{WAITING:,} waiting claims, {kind}"
        yield Figure(name, "% of a core", 100 * share, "goal", 2, at_most=1)
        yield Figure(f"{name}: connections in use", "on average", in_use, "goal", 0.1, at_most=1)
        yield Figure(
            f"{name}: those that one wake runs", "claims", tries / WAKES, "waiting", WAITING, at_most=0.01
        )


def _wait_and_wake(server: Server, url: str, claims: list[wrk.Request]) -> tuple[float, float, int]:
    """The share of a core, the connections in use, and how often claims had run before the wakes."""
    address = urlsplit(server.url)
    headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
    with ExitStack() as stack:
        unanswered = stack.enter_context(selectors.DefaultSelector())
        # httpx takes seconds to open so many connections, and the first claims would run out of time.
        for claim in claims:
            http = stack.enter_context(closing(HTTPConnection(address.netloc)))
            http.request("POST", address.path, json.dumps(claim), headers)
            unanswered.register(http.sock, selectors.EVENT_READ, http)
        _until_all_wait(server)
        used = processor.stopwatch(server, url)
        time.sleep(QUIET_SECONDS)
        share, in_use = used() / QUIET_SECONDS, sql(url, _connections_in_use)
        tries = sql(url, lambda connection: connection.fetchval(_TRIES))
        for number in range(WAKES):
            server.ask({"query": _SEND, "variables": {"run": dataset.run(number, dataset.RUNS_EACH)}})
            ready = [unanswered.unregister(key.fileobj).data for key, _ in unanswered.select()]
            answers = [json.load(http.getresponse()) for http in ready]
            if answers != [{"data": {"claimWakes": {"wakes": [{"attempt": 1}]}}}]:
                raise SystemExit(
                    f"One wake brought {len(answers)} answers, of which the first was {answers[0]}."
                )
        return share, in_use, tries


async def _connections_in_use(connection: asyncpg.Connection) -> float:
    samples = []
    for _ in range(100):
        samples.append(await connection.fetchval(_IN_USE))
        await asyncio.sleep(0.01)
    return mean(samples)


def _until_all_wait(server: Server) -> None:
    for _ in range(20):
        metrics = server.http.get(server.url.replace("/graphql", "/metrics")).text
        if f"runroster_waiting_claims {WAITING}" in metrics:
            return
        time.sleep(0.5)
    raise SystemExit(f"Not all {WAITING:,} claims were waiting after 10 s.")


def _with_mail(stand: Stand, members: int) -> str:
    async def fill(connection: asyncpg.Connection) -> None:
        await dataset.add(connection, 0, members // (dataset.WORKERS_EACH + 1), runs=1)
        await dataset.give_tenants(connection, 1)
        await connection.execute(_MAIL_FOR_ALL)

    return stand.filled(f"members_with_mail_{members}", fill)


def empty(stand: Stand) -> Iterator[Figure]:
    stand, members = processor.brief(stand), stand.runs // 4
    with ExitStack() as stack:
        urls = [stack.enter_context(stand.temporary(_with_mail(stand, count))) for count in (members, 50)]
        servers = [stack.enter_context(stand.runroster(url)) for url in urls]
        for kind, (change, tenant, agent_ids) in _KEPT_AWAY.items():
            claim, contenders = _claim("empty", agentIds=agent_ids), []
            for server, url in zip(servers, urls, strict=True):
                _execute(url, change)
                settle(url)
                caller = (
                    replace(server, token=server.token_for("COORDINATOR", tenant=tenant))
                    if tenant
                    else server
                )
                if caller.ask(claim)["claimWakes"]["wakes"]:
                    raise SystemExit(f"A claim among members {kind} was not empty.")
                contenders.append((caller, url, partial(wrk.load, caller, [claim], 1, stand.seconds)))
            many, few = processor.compare(stand, *contenders)
            yield Figure(
                f"empty claim among {members:,} members {kind}", "ms", many, "50 members", few, at_most=1.5
            )
