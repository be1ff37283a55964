"""One JSON object a line on stderr, with no token. Of what a client sent, only its request and trace ids appear."""

import itertools
import json
import logging
import re
import secrets
import traceback
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

logger = logging.getLogger("runroster")

_PROCESS = secrets.token_hex(6)
_requests = itertools.count(1)
_trace_id: ContextVar[str | None] = ContextVar("trace_id", default=None)

# This admits UUIDs, hex and base64, and nothing that has a meaning in a header, a JSON string or a terminal.
_REQUEST_ID = re.compile(rb"[\w.:=+/@-]{1,200}")
# W3C Trace Context: version, trace id, parent id and flags. Versions after 00 may add fields.
_TRACEPARENT = re.compile(
    rb"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-.*)?"
)


def request_id() -> str:
    return f"{_PROCESS}-{next(_requests)}"


def begin_request(headers: Mapping[bytes, bytes]) -> str:
    """Returns the client's request id if it is valid, or else a new one. Notes the trace id for this task's logs."""
    traceparent = headers.get(b"traceparent")
    trace = traceparent and _TRACEPARENT.fullmatch(traceparent)
    _trace_id.set(trace[1].decode() if trace else None)
    given = headers.get(b"x-request-id")
    return given.decode() if given and _REQUEST_ID.fullmatch(given) else request_id()


def write(level: int, message: str, error: BaseException | None = None, **facts: Any) -> None:
    """Logs a fixed sentence. But for `requestId`, the facts are the server's own words and numbers."""
    # A task that serves many requests inherits the trace id of the one that started it, and must not log it.
    if "requestId" in facts and (trace_id := _trace_id.get()):
        facts["traceId"] = trace_id
    logger.log(level, message, exc_info=error, extra={"facts": facts})


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Below WARNING, libraries log URLs, frames and statements.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logger.setLevel(level.upper())


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            # Arguments and later lines are where libraries put the values they were handling.
            "message": str(record.msg).partition("\n")[0],
            **getattr(record, "facts", {}),
        }
        if record.exc_info and record.exc_info[1]:
            line["exceptions"] = _chain(record.exc_info[1])
        return json.dumps(line)


def _chain(error: BaseException | None) -> list[dict[str, Any]]:
    """An exception and its causes, without their messages: PostgreSQL's and Python's both quote values."""
    chain = []
    while error is not None and len(chain) < 5:
        names = {name: getattr(error, name, None) for name in ("sqlstate", "constraint_name", "errno")}
        stack = [
            f"{frame.f_globals.get('__name__')}:{line} {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        known = {name: value for name, value in names.items() if value}
        chain.append({"type": type(error).__name__, **known, "stack": stack[-20:]})
        error = error.__cause__ or error.__context__
    return chain
