"""Database URLs, as hosts hand them out, read into libpq's keywords."""

import re
from urllib.parse import unquote

from ..errors import Code, Refusal

SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")

# The password ends at the last "@", so one that holds "@", ":", "#" or "[" needs no encoding. urlsplit and
# SQLAlchemy's make_url each misread some of those, and neither splits a list of hosts: see test_urls.py.
_URL = re.compile(
    r"(?i:postgres(?:ql)?(?:\+\w+)?)://(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<dbname>[^?@]*))?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]*))?")
_ENCODING_ADVICE = "Percent-encode any /, ? or % in the password, and any @ in the database's name"

_KEYWORDS = {
    *("host", "port", "user", "password", "dbname", "passfile", "service", "target_session_attrs"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "channel_binding", "krbsrvname", "gsslib"),
    *("connect_timeout", "application_name", "options"),
}
# These are meant for other drivers and their pools. None bears on security or on which data is seen.
_IGNORED_NAMES = {
    *("pgbouncer", "supa", "connection_limit", "pool_timeout", "socket_timeout", "uselibpqcompat"),
    *("statement_cache_size", "prepared_statement_cache_size", "client_encoding"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("sslsni", "sslcompression", "fallback_application_name"),
}
_IGNORED_SETTINGS = {("schema", "public"), ("gssencmode", "disable"), ("gssencmode", "prefer")}
_SSL_FLAGS = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_CHOICES = {"sslmode": SSL_MODES, "channel_binding": ("disable", "prefer", "require")}


def parse(url: str) -> dict[str, str]:
    """The libpq keywords that `url` sets. No refusal repeats a value, which could be part of a password."""
    text = url.strip().strip("'\"").strip()
    if "://" not in text or not text.lower().startswith("postgres"):
        raise malformed("It must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    match = _URL.fullmatch(text)
    if not match:
        raise malformed(_ENCODING_ADVICE)
    keywords = {name: unquote(match[name] or "") for name in ("user", "password", "dbname")}
    keywords |= _hosts(match["hosts"]) | _parameters(match["query"] or "")
    keywords = {name: value for name, value in keywords.items() if value}
    _check(keywords)
    return keywords


def malformed(advice: str) -> Refusal:
    return Refusal(Code.INVALID_INPUT, f"The database URL is not valid. {advice}.")


def _hosts(text: str) -> dict[str, str]:
    hosts, ports = [], []
    for item in text.split(","):
        match = _HOST.fullmatch(item)
        if not match:
            raise malformed(f"Its port must be a number. {_ENCODING_ADVICE}")
        hosts.append(unquote(match["ipv6"] or match["name"]))
        ports.append(match["port"])
    return {"host": ",".join(hosts), "port": ",".join(port or "5432" for port in ports) if any(ports) else ""}


def _parameters(query: str) -> dict[str, str]:
    keywords: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = map(unquote, pair.partition("="))
        if not equals or not name.isidentifier():
            raise malformed(f"Its parameters must look like ?name=value&name=value. {_ENCODING_ADVICE}")
        if name in _IGNORED_NAMES or (name, value) in _IGNORED_SETTINGS:
            continue
        if name == "ssl":
            name, value = "sslmode", _SSL_FLAGS.get(value.lower(), value)
        # Dropping a misspelt or repeated sslmode would weaken the connection without a word.
        if name not in _KEYWORDS:
            raise malformed(f"Runroster does not support its parameter {name}")
        if keywords.setdefault(name, value) != value:
            raise malformed(f"It gives {name} two values")
    return keywords


def _check(keywords: dict[str, str]) -> None:
    for name, choices in _CHOICES.items():
        if keywords.get(name, choices[0]) not in choices:
            raise malformed(f"{name} must be one of {', '.join(choices)}")
    for port in keywords.get("port", "5432").split(","):
        if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
            raise malformed("Its port must be a number from 1 to 65535")
    if not re.fullmatch("[0-9]{1,6}", keywords.get("connect_timeout", "0")):
        raise malformed("connect_timeout must be a whole number of seconds")
    if "" in keywords.get("host", "localhost").split(","):
        raise malformed("One of its hosts is empty")
    if not all(value.isprintable() for name, value in keywords.items() if name != "password"):
        raise malformed("It holds a control character")
