"""Whether cost grows with history: a deep page, a long chat, and many ended Runs."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from time import perf_counter
from uuid import uuid4

from . import dataset, wrk
from .figures import Figure
from .stand import Server, Stand

CLAIMS_PER_ROUND = 50

_PAGE = """query($id: String!, $after: String) { conversation(conversationId: $id) {
    runs(first: 20, after: $after) { nodes { runId number status createdAt } pageInfo { hasNextPage endCursor } }
} }"""
_TAIL = "query($id: String!) { conversation(conversationId: $id) { runs(last: 21) { pageInfo { startCursor } } } }"
_VIEW = (
    "query($id: String!) { run(runId: $id) { view { phase blockers activeTurns openTasks unreadMessages } } }"
)
_SEND = """mutation($run: String!, $id: String!) {
    sendGroupMessage(input: {runId: $run, messageId: $id, text: "Go on", toMemberId: "member-1"}) { changed }
}"""
_CLAIM = """mutation($id: String!) {
    claimWakes(input: {claimId: $id}) { wakes { turn { turnId session { sessionId } } messages { text } } }
}"""
_FINISH = """mutation($session: String!, $turn: String!) {
    finishTurn(input: {sessionId: $session, turnId: $turn, outcome: COMPLETED}) { changed }
}"""


def measure(stand: Stand) -> Iterator[Figure]:
    with stand.runroster(stand.database(stand.runs // 10, long_histories=True)) as server:

        def compare(*requests: wrk.Request) -> list[float]:
            contenders = (partial(wrk.load, server, [request], 1, stand.seconds) for request in requests)
            return [timing.p50 for timing in wrk.interleaved(stand.rounds, *contenders)]

        first = {"query": _PAGE, "variables": {"id": dataset.conversation(dataset.LONG)}}
        cursor = server.ask(first | {"query": _TAIL})["conversation"]["runs"]["pageInfo"]["startCursor"]
        last = first | {"variables": first["variables"] | {"after": cursor}}
        if [run["number"] for run in server.ask(last)["conversation"]["runs"]["nodes"]] != [
            *range(20, 0, -1)
        ]:
            raise SystemExit("That was not the last page.")
        deep, shallow = compare(last, first)
        yield Figure("last page of 100,000 Runs", "ms", deep, "first page", shallow, at_most=1.2)

        chats = (dataset.run(dataset.CHATTY + offset, 1) for offset in (0, 1))
        long, short = compare(*({"query": _VIEW, "variables": {"id": run_id}} for run_id in chats))
        yield Figure("Run View, 100,000 read messages", "ms", long, "10 messages", short, at_most=1.5)

    with (
        stand.copy(stand.runs) as large_url,
        stand.copy(200) as small_url,
        stand.runroster(large_url) as large,
        stand.runroster(small_url) as small,
    ):
        many, few = wrk.interleaved(stand.rounds, partial(_claims, large), partial(_claims, small))
        yield Figure(
            f"claimWakes among {stand.runs:,} Runs", "ms", many.p50, "200 Runs", few.p50, at_most=1.5
        )


def _claims(server: Server) -> wrk.Timing:
    """Each claim finds one member with new mail. Only the claim is timed."""
    times = []
    for number in range(CLAIMS_PER_ROUND):
        run_id = dataset.run(number % 10, dataset.RUNS_EACH)
        server.ask({"query": _SEND, "variables": {"run": run_id, "id": uuid4().hex}})
        started = perf_counter()
        answer = server.ask({"query": _CLAIM, "variables": {"id": uuid4().hex}})
        times.append(perf_counter() - started)
        (wake,) = answer["claimWakes"]["wakes"]
        ids = {"session": wake["turn"]["session"]["sessionId"], "turn": wake["turn"]["turnId"]}
        server.ask({"query": _FINISH, "variables": ids})
    return wrk.Timing(len(times) / sum(times), median(times) * 1e3, max(times) * 1e3)
