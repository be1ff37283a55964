"""The root of every read."""

from typing import Annotated

import strawberry

from ..db.ownership import anomalies, conversations, resolver, runs
from ..executor import Value, root_field
from ..resolvers import fields, inputs, nodes, paging
from ..resolvers.context import Context
from ..resolvers.paging import Paging
from .anomalies import Anomaly, AnomalyKind
from .declarations import argument
from .inputs import CONVERSATION_ID, RUN_ID
from .references import AConversation, ARun, ASession
from .relay import After, Before, Connection, First, Last, Node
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
        return fields.by_id(resolver.RESOLVE, context, session_id, "sessionId")

    @root_field(description="Many Sessions at once, in the order asked, with null for an unknown id.")
    @staticmethod
    def sessions(
        context: Context, session_ids: Annotated[list[str], argument("Up to 256 Session ids.")]
    ) -> Value[list[ASession | None]]:
        return context.load(resolver.RESOLVE, inputs.identifiers(session_ids, "sessionIds"))

    @root_field(description="All Conversations, newest first.")
    @staticmethod
    def conversations(
        context: Context,
        first: First = None,
        after: After = None,
        last: Last = None,
        before: Before = None,
        label: Annotated[str | None, argument("Only Conversations with this label.")] = None,
    ) -> Value[Connection[AConversation]]:
        listing = conversations.ALL if label is None else conversations.WITH_LABEL
        label = inputs.optional_identifier(label, "label")
        return paging.page(context, listing, Paging(first, after, last, before), label=label)

    @root_field(description="The Runs of all Conversations, newest first.")
    @staticmethod
    def runs(
        context: Context,
        first: First = None,
        after: After = None,
        last: Last = None,
        before: Before = None,
        status: Statuses = None,
    ) -> Value[Connection[ARun]]:
        return paging.page(context, runs.ALL, Paging(first, after, last, before), status=status)

    @root_field(description="What legacy imports could not settle, oldest first.")
    @staticmethod
    def anomalies(
        context: Context,
        first: First = None,
        after: After = None,
        last: Last = None,
        before: Before = None,
        kind: Annotated[AnomalyKind | None, argument("Only anomalies of this kind.")] = None,
        resolved: Annotated[bool, argument("The resolved ones instead of the open ones.")] = False,
    ) -> Value[Connection[Anomaly]]:
        return paging.page(
            context, anomalies.ALL, Paging(first, after, last, before), kind=kind, resolved=resolved
        )
