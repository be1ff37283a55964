"""The one place that turns a database URL into a connection, for asyncpg and for PostgreSQL's programs."""

import os
import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import asyncpg

from ..errors import Code, Refusal
from . import urls

CONNECT_SECONDS = 3


async def connect(url: str, **options: Any) -> asyncpg.Connection:
    """Connect, or refuse with the cause. `options` are those of `asyncpg.connect`."""
    keywords = _keywords(url)
    if keywords.pop("channel_binding", None) == "require":
        # asyncpg cannot bind SCRAM to the channel. Checking the certificate stops the same impostor.
        keywords = _with_root_certificates(keywords | {"sslmode": "verify-full"})
    options.setdefault("timeout", int(keywords.pop("connect_timeout")) or None)
    # PgBouncer refuses most startup parameters, so `options` goes along only if the URL asks for it.
    settings = {name: keywords.pop(name) for name in ("application_name", "options") if name in keywords}
    options["server_settings"] = settings | (options.get("server_settings") or {})
    if "host" in keywords:
        options["host"] = keywords.pop("host").split(",")
    try:
        return await asyncpg.connect(f"postgresql://?{urlencode(keywords)}", **options)
    except (OSError, asyncpg.PostgresError, asyncpg.InternalClientError, asyncpg.ProtocolError) as error:
        place = ",".join(options.get("host", ["its default address"]))
        port = f" port {keywords['port']}" if "port" in keywords else ""
        message = f"Cannot connect to the database at {place}{port}: {_cause(error)}."
        raise Refusal(Code.UNAVAILABLE, message) from error
    except (ValueError, asyncpg.InterfaceError) as error:
        raise urls.malformed(str(error).partition("\n")[0]) from error


def for_programs(url: str) -> tuple[str, dict[str, str]]:
    """The `--dbname` and the environment for pg_dump or psql. Secrets stay off the command line."""
    keywords = _keywords(url)
    environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
    if "password" in keywords:
        environment["PGPASSWORD"] = keywords.pop("password")
    if "sslpassword" in keywords:
        raise urls.malformed(
            "sslpassword would show in the list of processes. Use a key without a passphrase"
        )
    return f"postgresql://?{urlencode(keywords, quote_via=quote)}", environment


def _keywords(url: str) -> dict[str, str]:
    defaults = {"application_name": "runroster", "connect_timeout": str(CONNECT_SECONDS)}
    keywords = _with_root_certificates(defaults | urls.parse(url))
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in keywords and not os.access(keywords[name], os.R_OK):
            raise urls.malformed(f"Its {name} file {keywords[name]} cannot be read")
    return keywords


def _with_root_certificates(keywords: dict[str, str]) -> dict[str, str]:
    """Trust the system's authorities where asked to, or where verify-full is given no others."""
    roots = keywords.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = keywords.get("sslmode") or os.environ.get("PGSSLMODE")
    personal = Path(os.path.expanduser("~/.postgresql/root.crt"))
    if roots != "system" and (roots or mode != "verify-full" or os.path.exists(personal)):
        return keywords
    # Anyone can get a certificate from a public authority, so the host name must be checked too.
    if mode not in (None, "verify-full"):
        raise urls.malformed("sslrootcert=system needs sslmode=verify-full")
    bundle = ssl.get_default_verify_paths().cafile
    if bundle is None:
        raise urls.malformed("This machine has no bundle of root certificates. Name one with sslrootcert")
    return keywords | {"sslmode": "verify-full", "sslrootcert": bundle}


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}). Check sslrootcert"
    if isinstance(error, socket.gaierror):
        return "that host name is not known"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno).lower()
    return str(error).partition("\n")[0].rstrip(".")
