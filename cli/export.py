"""`runroster export`: the API's own fields, read a page at a time from one snapshot."""

from collections.abc import AsyncIterator
from typing import cast

from graphql import GraphQLObjectType, get_named_type, is_leaf_type

from ..db.engine import listings
from ..db.engine.snapshots import Snapshot
from ..db.ownership import sessions
from ..schema.root import schema
from . import client, json_output, targets
from .client import BACKWARD, FORWARD, Client, Data, paged_query

# So many Sessions with the longest title and metadata still fit in one answer.
_SESSIONS_PER_ANSWER = 50


def _fields(type_name: str, links: str = "") -> str:
    """Every scalar of the type, so that a field which is added later cannot be forgotten here."""
    fields = cast(GraphQLObjectType, schema._schema.type_map[type_name]).fields
    scalars = [name for name, field in fields.items() if is_leaf_type(get_named_type(field.type))]
    return " ".join([*(name for name in scalars if name != "id"), links])


_SESSION = _fields("Session", "parent { sessionId } replacedBy { sessionId }")
_MEMBER = _fields("Member", "session { sessionId }")
_RUN = _fields("Run", f"continuedFrom {{ runId }} members {{ {_MEMBER} }}")
_EVENT = _fields("Event", "asTurn { sessionId turnId }")
_LISTS_OF_RUN = {
    "sessions": _SESSION,
    "turns": _fields("Turn"),
    "tasks": _fields("Task"),
    "messages": _fields("Message"),
    "approvals": _fields("Approval"),
}


def _page(field: str, selection: str, after: str = "$cursor") -> str:
    return f"{field}(first: $size, after: {after}) {{ {FORWARD} nodes {{ {selection} }} }}"


_HEAD = f"""query($id: String!) {{
  conversation(conversationId: $id) {{ {_fields("Conversation", f"rootSession {{ {_SESSION} }}")} }}
}}"""
_UNMAPPED = f"query($ids: [String!]!) {{ sessions(sessionIds: $ids) {{ {_SESSION} }} }}"
_EVENTS = paged_query("conversation", _page("events", _EVENT))
# Each Run comes with the first page of its lists, which for most is all. The oldest Runs are on the last page.
_FIRST_PAGES = " ".join(_page(field, selection, "null") for field, selection in _LISTS_OF_RUN.items())
_RUNS = paged_query(
    "conversation", f"runs(last: $size, before: $cursor) {{ {BACKWARD} nodes {{ {_RUN} {_FIRST_PAGES} }} }}"
)


def show(identifier: str) -> None:
    async def work(api: Client) -> None:
        conversation_id, _ = targets.only(
            identifier, await targets.find_all(api, identifier, ["conversation"])
        )
        head = (await api.execute(_HEAD, id=conversation_id))["conversation"]
        lists = {
            "runs": _runs(api, conversation_id),
            "unmappedSessions": _unmapped_sessions(api, conversation_id),
            "events": api.nodes(_EVENTS, "conversation.events", id=conversation_id),
        }
        await json_output.print_document(head | lists)

    client.run(work, Snapshot)


async def _runs(api: Client, conversation_id: str) -> AsyncIterator[Data]:
    async for page in api.pages(_RUNS, "conversation.runs", id=conversation_id):
        for run in reversed(page["nodes"]):
            yield run | {field: _list_of_run(api, run, field) for field in _LISTS_OF_RUN}


async def _list_of_run(api: Client, run: Data, field: str) -> AsyncIterator[Data]:
    for node in run[field]["nodes"]:
        yield node
    if (position := run[field]["pageInfo"])["more"]:
        document = paged_query("run", _page(field, _LISTS_OF_RUN[field]))
        async for node in api.nodes(document, f"run.{field}", position["cursor"], id=run["runId"]):
            yield node


async def _unmapped_sessions(api: Client, conversation_id: str) -> AsyncIterator[Data]:
    """An import can leave Sessions in no Run, and the API has no list of those."""
    listing = sessions.UNMAPPED_IDS
    async for rows in listings.every_page(api.database, listing, _SESSIONS_PER_ANSWER, conversation_id):
        for session in (await api.execute(_UNMAPPED, ids=[row["session_id"] for row in rows]))["sessions"]:
            yield session
