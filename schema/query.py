"""The root of every read."""

from typing import Annotated

import strawberry

from ..db.enums import AnomalyKind
from ..db.ownership import anomalies, conversations, resolver, runs
from ..executor import Value, root_field
from ..resolvers import fields, inputs, nodes
from ..resolvers.context import Context
from ..resolvers.paging import Filtered
from .anomalies import Anomaly
from .declarations import argument
from .inputs import CONVERSATION_ID, RUN_ID
from .references import AConversation, ARun, ASession
from .relay import Node, connection
from .runs import Statuses


@strawberry.type(description="Reads, open to every role. An unknown id gives null, and no answer is stale.")
class Query:
    @root_field(description="Any object by its global `id`.")
    @staticmethod
    def node(
        context: Context, id: Annotated[strawberry.ID, argument("An object's `id`.")]
    ) -> Value[Node | None]:
        return nodes.find(context, id)

    @root_field(description="One Conversation by your id for it.")
    @staticmethod
    def conversation(
        context: Context, conversation_id: Annotated[str, argument(CONVERSATION_ID)]
    ) -> Value[AConversation | None]:
        return fields.by_id(conversations.BY_ID, context, conversation_id, "conversationId")

    @root_field(description="One Run by your id for it.")
    @staticmethod
    def run(context: Context, run_id: Annotated[str, argument(RUN_ID)]) -> Value[ARun | None]:
        return fields.by_id(runs.BY_ID, context, run_id, "runId")

    @root_field(description="One Session by your id for it.")
    @staticmethod
    def session(
        context: Context, session_id: Annotated[str, argument("The Session's id.")]
    ) -> Value[ASession | None]:
        return fields.by_id(resolver.resolve, context, session_id, "sessionId")

    @root_field(description="Many Sessions at once, in the order asked, with null for an unknown id.")
    @staticmethod
    def sessions(
        context: Context, session_ids: Annotated[list[str], argument("Up to 256 Session ids.")]
    ) -> Value[list[ASession | None]]:
        return context.load(resolver.resolve, inputs.identifiers(session_ids, "sessionIds"))

    @connection(AConversation, "All Conversations, newest first.")
    @staticmethod
    def conversations(
        label: Annotated[str | None, argument("Only Conversations with this label.")] = None,
    ) -> Filtered:
        listing = conversations.ALL if label is None else conversations.WITH_LABEL
        return Filtered(listing, {"label": inputs.optional_identifier(label, "label")})

    @connection(ARun, "The Runs of all Conversations, newest first.")
    @staticmethod
    def runs(status: Statuses = None) -> Filtered:
        return Filtered(runs.ALL, {"status": status})

    @connection(Anomaly, "What legacy imports could not settle, oldest first.")
    @staticmethod
    def anomalies(
        kind: Annotated[AnomalyKind | None, argument("Only anomalies of this kind.")] = None,
        resolved: Annotated[bool, argument("The resolved ones instead of the open ones.")] = False,
    ) -> Filtered:
        return Filtered(anomalies.ALL, {"kind": kind, "resolved": resolved})
