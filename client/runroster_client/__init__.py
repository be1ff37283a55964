"""An async client and a worker loop for Runroster."""

from .client import Client
from .errors import RetryLater, RunrosterError
from .records import (
    Approval,
    Conversation,
    Event,
    Message,
    NewTask,
    NewWorker,
    Run,
    Task,
    Token,
    TurnState,
    Wake,
)
from .turns import Turn
from .worker import Worker

__all__ = [
    "Approval",
    "Client",
    "Conversation",
    "Event",
    "Message",
    "NewTask",
    "NewWorker",
    "RetryLater",
    "Run",
    "RunrosterError",
    "Task",
    "Token",
    "Turn",
    "TurnState",
    "Wake",
    "Worker",
]
