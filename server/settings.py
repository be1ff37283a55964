"""What an operator can configure. Each field is the variable RUNROSTER_<NAME>."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import platformdirs

from ..db import errors

LOG_LEVELS = ("debug", "info", "warning", "error")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(\[[0-9a-f:]+\]|[a-z0-9._-]+)(:\d{1,5})?")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


def _default_graphiql_dir() -> Path:
    try:
        return platformdirs.user_data_path("runroster-graphiql")
    except RuntimeError:
        # This user has no home folder, as in a container with a random user id.
        return platformdirs.site_data_path("runroster-graphiql")


@dataclass(frozen=True)
class Settings:
    database_url: str = field(repr=False)
    pool_size: int = 10
    cors_origins: tuple[str, ...] = ()
    max_requests: int = 1000
    max_sockets: int = 2000
    max_socket_operations: int = 100
    max_waiting_claims: int = 4000
    drain_seconds: int = 0
    log_level: str = "info"
    graphiql_dir: Path = field(default_factory=_default_graphiql_dir)

    @classmethod
    def from_environment(cls, database_url: str | None = None) -> Self:
        """Reads the RUNROSTER_* variables. An empty one counts as unset, and a bad one is a Refusal."""
        values = {}
        for name, parse in _PARSERS.items():
            variable = f"RUNROSTER_{name.upper()}"
            if text := os.environ.get(variable, "").strip():
                try:
                    values[name] = parse(text)
                except ValueError as expected:
                    raise errors.invalid(variable, f"must be {expected}, not {text!r}") from None
        return cls(database_url or os.environ.get("RUNROSTER_DATABASE_URL", "").strip(), **values)


def _number(text: str, least: int = 1) -> int:
    if not (text.isdecimal() and least <= int(text) <= 1_000_000):
        raise ValueError(f"a whole number from {least} to 1000000")
    return int(text)


def _log_level(text: str) -> str:
    if text.lower() not in LOG_LEVELS:
        raise ValueError(f"one of {', '.join(LOG_LEVELS)}")
    return text.lower()


def _origins(text: str) -> tuple[str, ...]:
    """Spells each origin as a browser sends it: lower case, with no final slash or default port."""
    origins = [origin.removesuffix("/") for origin in text.lower().replace(",", " ").split()]
    if not all(origin == "*" or _ORIGIN.fullmatch(origin) for origin in origins):
        raise ValueError("origins such as https://tools.example.com, separated by commas, or *")
    return tuple(_DEFAULT_PORT.sub(r"\1\2", origin) for origin in origins)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "pool_size": _number,
    "cors_origins": _origins,
    "max_requests": _number,
    "max_sockets": _number,
    "max_socket_operations": _number,
    "max_waiting_claims": _number,
    "drain_seconds": partial(_number, least=0),
    "log_level": _log_level,
    "graphiql_dir": lambda text: Path(os.path.expanduser(text)),
}
