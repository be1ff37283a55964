"""The system's certificate authorities, as the one file that asyncpg and libpq both want."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import urls

# In a folder, OpenSSL trusts only the files that are named after the hash of their subject.
_HASHED_NAME = re.compile(r"[0-9a-f]{8}\.[0-9]+")


@contextmanager
def trusted(keywords: dict[str, str]) -> Iterator[dict[str, str]]:
    """Trust the system's authorities where asked to, or where verify-full is given no others."""
    roots = keywords.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = keywords.get("sslmode") or os.environ.get("PGSSLMODE")
    personal = os.path.expanduser("~/.postgresql/root.crt")
    if roots != "system" and (roots or mode != "verify-full" or os.path.exists(personal)):
        yield keywords
        return
    # Anyone can get a certificate from a public authority, so the host name must be checked too.
    if mode not in (None, "verify-full"):
        raise urls.malformed("sslrootcert=system needs sslmode=verify-full")
    with _bundle() as bundle:
        yield keywords | {"sslmode": "verify-full", "sslrootcert": bundle}


@contextmanager
def _bundle() -> Iterator[str]:
    """Python's own bundle, or a temporary one if that lacks some of what Python trusts."""
    paths = ssl.get_default_verify_paths()
    if paths.cafile and not os.environ.get(paths.openssl_capath_env):
        yield paths.cafile
        return
    files = [Path(paths.cafile)] if paths.cafile else []
    if paths.capath:
        files += [file for file in Path(paths.capath).glob("*") if _HASHED_NAME.fullmatch(file.name)]
    # A certificate that was uninstalled may have left its link behind.
    certificates = [file.read_bytes() for file in files if os.access(file, os.R_OK)]
    if not certificates:
        raise urls.malformed("This machine has no root certificates. Name a file of them with sslrootcert")
    with tempfile.NamedTemporaryFile(prefix="runroster-roots-", suffix=".pem") as bundle:
        bundle.write(b"\n".join(certificates))
        bundle.flush()
        yield bundle.name
