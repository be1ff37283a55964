"""The parameters of a GraphQL request, as a body, a query string or a socket message brings them."""

from sys import getsizeof
from typing import Any
from urllib.parse import parse_qsl

from ..db import errors
from ..resolvers import json, limits
from ..resolvers.budgets.accounts import Account

Parameters = tuple[str, dict[str, Any] | None, str | None]
"""The query, its variables and the operation name."""


# Whatever so short a text holds, it fits into a request's free memory.
SHORT_CHARACTERS = 512
_VALUE_BYTES = 100
_CHARACTERS_COUNTED_AT_ONCE = 64 * 1024


class TooManyValues(errors.Refusal):
    def __init__(self) -> None:
        message = (
            f"The request has more than {limits.MAX_JSON_VALUES:,} JSON keys and values. Send less at a time."
        )
        super().__init__(errors.Code.LIMIT_EXCEEDED, message)


async def decode_within(account: Account, text: str, field: str) -> Any:
    """Finds room for the values first. The account holds the text's own bytes already, or nothing."""
    if len(text) <= SHORT_CHARACTERS:
        return decode(text, field)
    account.note(max(0, getsizeof(text) - account.used))
    most_values = _count_marks(text)
    if most_values > limits.MAX_JSON_VALUES:
        most_values = await account.compute(_count_values, text)
        if most_values > limits.MAX_JSON_VALUES:
            raise TooManyValues
    # With one emoji in it, a text takes four bytes for each character.
    await account.use(_VALUE_BYTES * most_values + (4 * len(text) if "\\u" in text else getsizeof(text)))
    return await account.call(decode, text, field)


def _count_marks(text: str) -> int:
    """One of these stands before each key and value."""
    return sum(map(text.count, ",:[{"))


def _count_values(text: str) -> int:
    """The marks outside strings."""
    text = text.replace("\\\\", "").replace('\\"', "")
    count = quotes = 0
    for start in range(0, len(text), _CHARACTERS_COUNTED_AT_ONCE):
        pieces = text[start : start + _CHARACTERS_COUNTED_AT_ONCE].split('"')
        count += _count_marks("".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
    return count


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


def text_of(body: bytes, charset: str) -> str:
    try:
        return body.decode(charset).removeprefix("\ufeff")
    except UnicodeError:
        raise errors.invalid("body", f"is not valid {charset.upper()}. Send UTF-8") from None


async def from_query_string(account: Account, query_string: bytes) -> Parameters:
    if len(query_string) > SHORT_CHARACTERS:
        await account.use(_VALUE_BYTES // 2 * len(query_string))
    return await account.call(_from_query_string, query_string)


def _from_query_string(query_string: bytes) -> Parameters:
    try:
        request: dict[str, Any] = dict(parse_qsl(query_string.decode(), errors="strict"))
    except UnicodeError:
        raise errors.invalid("query", "is not percent-encoded UTF-8") from None
    for field in request.keys() & {"variables", "extensions"}:
        request[field] = decode(request[field], field)
    return from_object(request)
