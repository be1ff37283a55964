"""Every subscription."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .clients import Clients
from .scenes import TENANT
from .timing import Call, Size, require


class Row(NamedTuple):
    name: str
    large: str
    prepare: Callable[[Clients, dict[str, Any], Size], Call]


def _drain(clients: Clients) -> None:
    """Whatever an earlier subscription had sent ahead is read here, and not on the clock.

    The answer also comes only after the subscriptions before it have begun.
    """
    clients.over_socket({"query": "{ __typename }"})


def _events(
    selection: str, clients: Clients, values: dict[str, Any], size: Size, most: int | None = None
) -> Call:
    last = clients.sql(
        "SELECT max(sequence) FROM agent_org_events WHERE conversation_id = $1", values["root"]
    )
    backlog = range(last - size.history + 1, last + 1)
    arguments = f'conversationId: "{values["root"]}", afterSequence: {backlog[0] - 1}'
    request = {
        "query": f"subscription {{ event: conversationEvents({arguments}) {{ sequence {selection} }} }}"
    }
    _drain(clients)

    def call() -> None:
        operation = clients.subscribe(request)
        for sequence in backlog[:most]:
            require(clients.receive(operation)["event"]["sequence"] == sequence, "An Event was missed.")
        clients.send(type="complete", id=operation)

    return call


_CHANGES = f"""subscription {{ change: conversationChanges(tenant: "{TENANT}") {{
  deletedId conversation {{ conversationId title lastActivityAt latestRun {{ status }} }}
}} }}"""
_CHANGE_SOME = """WITH changed AS (
        UPDATE agent_org_conversations SET last_event_sequence = last_event_sequence + 1
        WHERE conversation_id IN (SELECT conversation_id FROM agent_org_conversations WHERE tenant = $1 LIMIT $2)
        RETURNING conversation_id, last_event_sequence
    ), told AS (
        INSERT INTO agent_org_events (conversation_id, sequence, kind, actor)
        SELECT conversation_id, last_event_sequence, 'CONVERSATION_UPDATED', 'admin' FROM changed
    )
    SELECT array_agg(conversation_id) FROM changed"""


def _changes(clients: Clients, values: dict[str, Any], size: Size) -> Call:
    operation = clients.subscribe({"query": _CHANGES})
    _drain(clients)

    def call() -> None:
        unseen = set(clients.sql(_CHANGE_SOME, TENANT, size.page))
        while unseen:
            unseen.discard(clients.receive(operation)["change"]["conversation"]["conversationId"])
        clients.send(type="complete", id=operation)

    return call


_WITH_RUN = "kind details run { status }"
_SUBJECTS = (
    "deletedId subjects { id ... on Message { text } ... on Member { wakeState } ... on RunView { phase } }"
)
ROWS = [
    Row("conversationEvents (first Event)", "of a backlog of 10,000", partial(_events, _WITH_RUN, most=1)),
    Row("conversationEvents (catch up)", "10,000 Events", partial(_events, _WITH_RUN)),
    Row(
        "conversationEvents (catch up, with subjects)", "1,000 Events", partial(_events, _SUBJECTS, most=1000)
    ),
    Row("conversationChanges (from the write)", "100 Conversations at once", _changes),
]
