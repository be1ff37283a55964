"""One JSON object a line on stderr, with no token and no text that a user sent."""

import itertools
import json
import logging
import secrets
import traceback
from datetime import UTC, datetime
from typing import Any

logger = logging.getLogger("runroster")

_PROCESS = secrets.token_hex(6)
_requests = itertools.count(1)


def request_id() -> str:
    return f"{_PROCESS}-{next(_requests)}"


def write(level: int, message: str, error: BaseException | None = None, **facts: Any) -> None:
    """Logs a fixed sentence. The facts are the server's own words and numbers, never input."""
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
