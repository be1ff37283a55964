"""The parameters of a GraphQL request, as a body, a query string or a socket message brings them."""

from typing import Any
from urllib.parse import parse_qsl

from ..db import errors
from ..resolvers import json

Parameters = tuple[str, dict[str, Any] | None, str | None]
"""The query, its variables and the operation name."""


def decode(text: str, field: str) -> Any:
    try:
        return json.decode(text)
    except RecursionError:
        raise errors.Refusal(errors.Code.LIMIT_EXCEEDED, f"{field} is nested too deeply.") from None
    except ValueError as problem:
        # After a semicolon comes Python's advice to its programmers.
        raise errors.invalid(field, f"is not JSON: {str(problem).partition(';')[0]}") from None


def from_object(request: Any) -> Parameters:
    if type(request) is not dict:
        raise errors.invalid("body", 'must be one JSON object, such as {"query": "{ __typename }"}')
    query, variables, name = request.get("query"), request.get("variables"), request.get("operationName")
    extensions = request.get("extensions")
    if not query and type(extensions) is dict and "persistedQuery" in extensions:
        # On exactly this message, Apollo's and urql's links send the whole query, now and from then on.
        raise errors.Refusal(errors.Code.PERSISTED_QUERY_NOT_SUPPORTED, "PersistedQueryNotSupported")
    if type(query) is not str:
        raise errors.invalid("query", "is required, and must be a string")
    if variables is not None and type(variables) is not dict:
        raise errors.invalid("variables", "must be a JSON object")
    if name is not None and type(name) is not str:
        raise errors.invalid("operationName", "must be a string")
    if extensions is not None and type(extensions) is not dict:
        raise errors.invalid("extensions", "must be a JSON object")
    return query, variables, name or None


def from_body(body: bytes, charset: str) -> Parameters:
    try:
        text = body.decode(charset).removeprefix("\ufeff")
    except UnicodeError:
        raise errors.invalid("body", f"is not valid {charset.upper()}. Send UTF-8") from None
    return from_object(decode(text, "body"))


def from_query_string(query_string: bytes) -> Parameters:
    try:
        request: dict[str, Any] = dict(parse_qsl(query_string.decode(), errors="strict"))
    except UnicodeError:
        raise errors.invalid("query", "is not percent-encoded UTF-8") from None
    for field in request.keys() & {"variables", "extensions"}:
        request[field] = decode(request[field], field)
    return from_object(request)
