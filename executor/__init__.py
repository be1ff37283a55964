"""A planned GraphQL executor that resolves each field once for all the objects at its level."""

from .engine import Engine
from .errors import LimitExceeded, RequestError
from .fields import Column, Rows, Typed, Value, column_attribute, column_field, root_field
from .limits import Limits
from .operations import Bound, Operation
from .schemas import build_schema

__all__ = [
    "Bound",
    "Column",
    "Engine",
    "LimitExceeded",
    "Limits",
    "Operation",
    "RequestError",
    "Rows",
    "Typed",
    "Value",
    "build_schema",
    "column_attribute",
    "column_field",
    "root_field",
]
