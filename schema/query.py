"""The root of every read."""

from datetime import datetime
from typing import Annotated

import strawberry

from ..db.enums import AnomalyKind, ApprovalPolicy, ConversationOrder, RunOrder
from ..db.errors import invalid
from ..db.ownership import anomalies, conversations, resolver, runs
from ..db.work import approvals
from ..executor import Value, root_field
from ..resolvers import fields, inputs, nodes
from ..resolvers.context import Context
from ..resolvers.paging import Filtered
from .anomalies import Anomaly
from .declarations import argument
from .inputs import CONVERSATION_ID, RUN_ID
from .references import AConversation, AnApproval, ARun, ASession
from .relay import Node, connection
from .runs import Statuses
from .tokens import Viewer

_ORDER = "The time to sort by, which `since` and `until` also bound."
_Tenant = Annotated[str | None, argument("Only this tenant's.")]
_Since = Annotated[datetime | None, argument("Only from this time on. It needs an offset.")]
_Until = Annotated[datetime | None, argument("Only before this time. It needs an offset.")]


def _place_and_period(tenant: str | None, since: object = None, until: object = None) -> dict[str, object]:
    return {"tenant": inputs.optional_identifier(tenant, "tenant"), "since": since, "until": until}


@strawberry.type(
    description="Reads, open to every role. An id that is unknown or outside the token's scope gives null, and no "
    "answer is stale."
)
class Query:
    @root_field(description="The token that makes this request.")
    @staticmethod
    def viewer(context: Context) -> Value[Viewer]:
        return fields.viewer(context)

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

    @connection(AConversation, "Conversations, newest first.")
    @staticmethod
    def conversations(
        context: Context,
        label: Annotated[
            str | None, argument("Only those with this label, unless it is empty. Not by ACTIVITY.")
        ] = None,
        tenant: _Tenant = None,
        order_by: Annotated[ConversationOrder, argument(_ORDER)] = ConversationOrder.CREATED,
        since: _Since = None,
        until: _Until = None,
    ) -> Filtered:
        label = inputs.optional_identifier(label or None, "label")
        if label and order_by == ConversationOrder.ACTIVITY:
            raise invalid("label", "cannot be combined with orderBy ACTIVITY")
        listing = (
            conversations.BY_ACTIVITY if order_by == ConversationOrder.ACTIVITY else conversations.BY_CREATION
        )
        if label and not (context.scope and context.scope.conversation_id):
            listing = conversations.WITH_LABEL
        return Filtered(listing, {"label": label, **_place_and_period(tenant, since, until)})

    @connection(ARun, "The Runs of all Conversations, newest first.")
    @staticmethod
    def runs(
        status: Statuses = None,
        tenant: _Tenant = None,
        order_by: Annotated[RunOrder, argument(_ORDER)] = RunOrder.CREATED,
        since: _Since = None,
        until: _Until = None,
    ) -> Filtered:
        return Filtered(
            runs.BY_ORDER[order_by], {"status": status, **_place_and_period(tenant, since, until)}
        )

    @connection(AnApproval, "The undecided approvals of all Runs, oldest first.")
    @staticmethod
    def pending_approvals(
        tenant: _Tenant = None,
        policy: Annotated[ApprovalPolicy | None, argument("Only those of Runs with this policy.")] = None,
    ) -> Filtered:
        return Filtered(approvals.PENDING, {"policy": policy and [policy], **_place_and_period(tenant)})

    @connection(
        Anomaly, "What legacy imports could not settle, oldest first. It needs a token with no scope."
    )
    @staticmethod
    def anomalies(
        kind: Annotated[AnomalyKind | None, argument("Only anomalies of this kind.")] = None,
        resolved: Annotated[bool, argument("The resolved ones instead of the open ones.")] = False,
    ) -> Filtered:
        return Filtered(anomalies.ALL, {"kind": kind, "resolved": resolved})
