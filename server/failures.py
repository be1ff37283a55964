"""The one place where an exception becomes the `errors` of an answer."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from graphql import FieldNode, GraphQLError
from starlette.responses import Response
from starlette.types import Scope

from ..db.errors import Code, Refusal
from ..executor import RequestError
from ..resolvers import json, limits
from . import logs, metrics

MAX_ERRORS = 100
MAX_MESSAGE_CHARACTERS = 2000

Error = dict[str, Any]


class HttpRefusal(Refusal):
    """A refusal whose HTTP status does not follow from its code."""

    def __init__(self, status: int, code: Code, message: str, allow: str | None = None) -> None:
        super().__init__(code, message)
        self.status, self.allow = status, allow


def body(error: Exception, request_id: str, has_run: bool = False) -> bytes:
    """The answer to a request that failed as a whole. GraphQL gives it a null `data` only if it has run."""
    errors = {"errors": of_request(error, request_id)}
    return json.encode({"data": None} | errors if has_run else errors)


def response(
    scope: Scope, status: int, code: Code, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Refuses a request that has no request id yet."""
    request_id = logs.begin_request(dict(scope["headers"]))
    headers = {**(headers or {}), "X-Request-Id": request_id}
    return Response(body(Refusal(code, message), request_id), status, headers, "application/json")


def of_request(error: Exception, request_id: str) -> list[Error]:
    """The errors of a request that produced no data."""
    if isinstance(error, RequestError):
        shown = [_with_code(each) for each in error.errors[:MAX_ERRORS]]
        return _count_and_log(shown, len(error.errors), request_id)
    if not isinstance(error, GraphQLError):
        error = GraphQLError(error.message if isinstance(error, Refusal) else "", original_error=error)
    return of_fields([error], request_id)


def of_fields(errors: Sequence[GraphQLError], request_id: str) -> list[Error]:
    """The errors of an execution. Whatever was not meant for the caller is logged and masked."""
    shown, faults = [], {}
    for error in errors[:MAX_ERRORS]:
        cause = _cause(error)
        if _is_for_the_caller(cause):
            shown.append(_with_code(error))
        else:
            faults[type(cause)] = cause
            shown.append(_masked(error, request_id))
    for fault in faults.values():
        logs.write(logging.ERROR, "Unexpected error", fault, requestId=request_id)
    return _count_and_log(shown, len(errors), request_id)


def codes(errors: Sequence[Error]) -> set[str]:
    return {error["extensions"]["code"] for error in errors}


def out_of_time(body_read: bool = True) -> HttpRefusal:
    message = (
        f"The request took more than {limits.REQUEST_SECONDS} s and was stopped. Ask for less. "
        "A mutation in it may have been applied, and is safe to send again."
    )
    return HttpRefusal(504 if body_read else 408, Code.LIMIT_EXCEEDED, message)


def _cause(error: Exception) -> Exception:
    while isinstance(error, GraphQLError) and error.original_error is not None:
        error = error.original_error
    return error


def _is_for_the_caller(cause: Exception) -> bool:
    if not isinstance(cause, GraphQLError):
        return isinstance(cause, Refusal)
    # A null variable in a required argument is only found during execution, and points at that argument.
    blames_an_argument = bool(cause.nodes) and not isinstance(cause.nodes[0], FieldNode)
    return blames_an_argument or "code" in (cause.extensions or {})


def _with_code(error: GraphQLError) -> Error:
    extensions = getattr(_cause(error), "extensions", None) or {}
    return {**error.formatted, "extensions": {"code": Code.INVALID_INPUT.value, **extensions}}


def _masked(error: GraphQLError, request_id: str) -> Error:
    return {
        **error.formatted,
        "message": f"Internal error. The server's log has the details under request id {request_id}.",
        "extensions": {"code": Code.INTERNAL.value, "requestId": request_id},
    }


def _count_and_log(shown: list[Error], total: int, request_id: str) -> list[Error]:
    if total > len(shown):
        shown[-1]["extensions"]["omittedErrors"] = total - len(shown)
    found = sorted(codes(shown) & metrics.errors.keys())
    for code in found:
        metrics.errors[code].inc()
    logs.write(logging.INFO, "Answered with errors", requestId=request_id, codes=found)
    return _printable(shown)


def _printable(value: Any) -> Any:
    """Errors quote their input, which may be megabytes long or hold surrogates that UTF-8 cannot carry."""
    if isinstance(value, str):
        if len(value) > MAX_MESSAGE_CHARACTERS:
            value = f"{value[: MAX_MESSAGE_CHARACTERS // 2]}…{value[-MAX_MESSAGE_CHARACTERS // 2 :]}"
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_printable(item) for item in value]
    return value
