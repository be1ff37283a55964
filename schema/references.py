"""Names for the object types, which refer to one another across modules."""

from typing import TYPE_CHECKING, Annotated

import strawberry

if TYPE_CHECKING:
    from .approvals import Approval
    from .conversations import Conversation
    from .events import Event
    from .messages import Message
    from .runs import Run
    from .sessions import Session
    from .tasks import Task
    from .turns import Turn

AnApproval = Annotated["Approval", strawberry.lazy(".approvals")]
AConversation = Annotated["Conversation", strawberry.lazy(".conversations")]
AnEvent = Annotated["Event", strawberry.lazy(".events")]
AMessage = Annotated["Message", strawberry.lazy(".messages")]
ARun = Annotated["Run", strawberry.lazy(".runs")]
ASession = Annotated["Session", strawberry.lazy(".sessions")]
ATask = Annotated["Task", strawberry.lazy(".tasks")]
ATurn = Annotated["Turn", strawberry.lazy(".turns")]
