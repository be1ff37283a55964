"""The whole schema."""

import strawberry

from ..executor import build_schema
from .anomalies import RepairMutations
from .approvals import ApprovalMutations
from .conversations import ConversationMutations
from .deletion import DeletionMutations
from .events import Subscription
from .lifecycle import LifecycleMutations
from .mapping import MappingMutations
from .messages import MessageMutations
from .query import Query
from .runs import RunMutations
from .scalars import SCALARS
from .tasks import TaskMutations
from .tokens import TokenMutations
from .turns import TurnMutations


@strawberry.type(
    description="Writes. Each is one transaction and is safe to retry, and a refused one changes nothing. Beside "
    "the refusals that it names, each can be `INVALID_INPUT`, `LIMIT_EXCEEDED`, `FORBIDDEN` or `UNAVAILABLE` (retry)."
)
class Mutation(
    ConversationMutations,
    RunMutations,
    MappingMutations,
    LifecycleMutations,
    TurnMutations,
    DeletionMutations,
    MessageMutations,
    TaskMutations,
    ApprovalMutations,
    TokenMutations,
    RepairMutations,
):
    pass


schema = build_schema(query=Query, mutation=Mutation, subscription=Subscription, scalar_map=SCALARS)
