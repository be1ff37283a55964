"""A planned GraphQL executor that resolves each field once for all the objects at its level."""

from .engine import Engine
from .errors import LimitExceeded, RequestError
from .fields import (
    Deferred,
    Parents,
    Reads,
    Resolver,
    Several,
    Typed,
    Value,
    Vector,
    root_field,
    union,
    vector_attribute,
    vector_field,
)
from .limits import Limits
from .operations import Bound, Operation
from .schemas import build_schema
from .vectors import plain

__all__ = [
    "Bound",
    "Deferred",
    "Engine",
    "LimitExceeded",
    "Limits",
    "Operation",
    "Parents",
    "Reads",
    "RequestError",
    "Resolver",
    "Several",
    "Typed",
    "Value",
    "Vector",
    "build_schema",
    "plain",
    "root_field",
    "union",
    "vector_attribute",
    "vector_field",
]
