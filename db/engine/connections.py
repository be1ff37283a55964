"""The one place that turns a database URL into a connection, for asyncpg and for PostgreSQL's programs."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import asyncpg

from ..errors import Code, Refusal
from . import certificates, urls

CONNECT_SECONDS = 3

_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InternalClientError, asyncpg.ProtocolError)


class Address(NamedTuple):
    """What is None is left to asyncpg's defaults."""

    host: str | None
    port: str | None

    def __str__(self) -> str:
        return (self.host or "its default address") + (f" port {self.port}" if self.port else "")


# The address that last answered for each URL. It is tried first, so that a silent host costs its timeout
# once and not for every connection.
_last_answered: dict[str, Address] = {}


async def connect(url: str, **options: Any) -> asyncpg.Connection:
    """Connect, or refuse with the cause. `options` are those of `asyncpg.connect`."""
    keywords = _keywords(url)
    if keywords.pop("channel_binding", None) == "require":
        # asyncpg cannot bind SCRAM to the channel. Checking the certificate stops the same impostor.
        keywords["sslmode"] = "verify-full"
    options.setdefault("timeout", int(keywords.pop("connect_timeout")) or None)
    # PgBouncer refuses most startup parameters, so `options` goes along only if the URL asks for it.
    settings = {name: keywords.pop(name) for name in ("application_name", "options") if name in keywords}
    options["server_settings"] = settings | (options.get("server_settings") or {})
    with certificates.trusted(keywords) as keywords:
        return await _connect_to_first_suitable(url, keywords, options)


async def _connect_to_first_suitable(
    url: str, keywords: dict[str, str], options: dict[str, Any]
) -> asyncpg.Connection:
    """asyncpg is given one host at a time, because it has one timeout for all that it is given."""
    listed = _addresses(keywords)
    in_turn = sorted(listed, key=lambda address: address != _last_answered.get(url))
    wanted = keywords.get("target_session_attrs")
    failures: dict[Address, Exception] = {}
    for kind in ("standby", "any") if wanted == "prefer-standby" else (wanted,):
        for address in in_turn:
            chosen = keywords | {"host": None, "port": address.port, "target_session_attrs": kind}
            query = urlencode({name: value for name, value in chosen.items() if value})
            try:
                connection = await asyncpg.connect(f"postgresql://?{query}", host=address.host, **options)
            except _FAILURES as error:
                if isinstance(error.__cause__, KeyError):  # From getpass.getuser.
                    problem = "It must name a user, because this process's own has no name"
                    raise urls.malformed(problem) from error
                failures[address] = error
            except (ValueError, asyncpg.InterfaceError) as error:
                raise urls.malformed(str(error).partition("\n")[0]) from error
            else:
                if len(listed) > 1:
                    _last_answered[url] = address
                return connection
    causes = "; at ".join(f"{address}: {_cause(failures[address], wanted)}" for address in listed)
    message = f"Cannot connect to the database at {causes}."
    raise Refusal(Code.UNAVAILABLE, message) from failures[in_turn[0]]


def has_several_hosts(url: str) -> bool:
    return len(_addresses(urls.parse(url))) > 1


@contextmanager
def for_programs(url: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The `--dbname` and the environment for pg_dump or psql. Secrets stay off the command line."""
    keywords = _keywords(url)
    environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
    if "password" in keywords:
        environment["PGPASSWORD"] = keywords.pop("password")
    if "sslpassword" in keywords:
        raise urls.malformed(
            "sslpassword would show in the list of processes. Use a key without a passphrase"
        )
    with certificates.trusted(keywords) as keywords:
        yield f"postgresql://?{urlencode(keywords, quote_via=quote)}", environment


def _keywords(url: str) -> dict[str, str]:
    defaults = {"application_name": "runroster", "connect_timeout": str(CONNECT_SECONDS)}
    keywords = defaults | urls.parse(url)
    if len(_addresses(keywords)) > 1:
        # libpq's default is the first host that answers, which may be a standby.
        keywords.setdefault("target_session_attrs", os.environ.get("PGTARGETSESSIONATTRS") or "read-write")
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        file = keywords.get(name)
        if file and (name, file) != ("sslrootcert", "system") and not os.access(file, os.R_OK):
            raise urls.malformed(f"Its {name} file {file} cannot be read")
    return keywords


def _addresses(keywords: dict[str, str]) -> list[Address]:
    # A service's file comes before the environment, and only asyncpg reads it.
    environment = {} if "service" in keywords else os.environ
    hosts = keywords.get("host") or environment.get("PGHOST", "")
    ports = keywords.get("port") or environment.get("PGPORT", "")
    if "," not in hosts:
        return [Address(keywords.get("host"), keywords.get("port"))]
    host_list, port_list = hosts.split(","), ports.split(",")
    if len(port_list) == 1:
        port_list *= len(host_list)
    if len(port_list) != len(host_list):
        raise urls.malformed("It must give one port, or one for each host")
    return [Address(host, port or None) for host, port in zip(host_list, port_list, strict=True)]


def _cause(error: Exception, wanted: str | None) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
        is_read_only = wanted in ("read-write", "primary")
        return "it is read-only, as a standby is" if is_read_only else "it does not suit target_session_attrs"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}). Check sslrootcert"
    if isinstance(error, socket.gaierror):
        return "that host name is not known"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno).lower() + (f" ({error.filename})" if error.filename else "")
    return str(error).partition("\n")[0].rstrip(".")
