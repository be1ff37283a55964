"""The pinned third-party files of the GraphiQL page, and their local copies for closed networks."""

import base64
import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...db.errors import Code, Refusal

CDN = "https://cdn.jsdelivr.net"


class Asset(NamedTuple):
    package: str
    path: str
    integrity: str

    @property
    def name(self) -> str:
        """With the version in it, a copy left by an older Runroster is never taken for this one."""
        return f"{self.package.replace('@', '-')}{PurePosixPath(self.path).suffix}"

    @property
    def cdn_url(self) -> str:
        return f"{CDN}/npm/{self.package}/{self.path}"


# In loading order. GraphiQL 4 is the last with a self-contained bundle, which a hash can cover whole.
ASSETS = (
    Asset(
        "graphiql@4.1.2",
        "graphiql.min.css",
        "sha384-1el1QShFBnnXTx9x/Cprg82hZWKt0ry29OAYIXt05swbi0KcZDFoj0CWguMpopJr",
    ),
    Asset(
        "react@18.3.1",
        "umd/react.production.min.js",
        "sha384-DGyLxAyjq0f9SPpVevD6IgztCFlnMF6oW/XQGmfe+IsZ8TqEiDrcHkMLKI6fiB/Z",
    ),
    Asset(
        "react-dom@18.3.1",
        "umd/react-dom.production.min.js",
        "sha384-gTGxhz21lVGYNMcdJOyq01Edg0jhn/c22nsx0kyqP0TxaV5WVdsSH1fSDUf5YJj1",
    ),
    Asset(
        "graphiql@4.1.2",
        "graphiql.min.js",
        "sha384-9XdHu7ajgGJziD4J1zNBKQ842Q/+zZfDv+ib1eMhZWBH6hPAs806x+Jbcf0yNO6B",
    ),
    Asset(
        "graphql-ws@6.5.0",
        "umd/graphql-ws.min.js",
        "sha384-5L66+YsA9LACSWw3UWkZG++qvBGA71Rb0BitqIv83GEH2m1Ug6ANxUSv9hYW278w",
    ),
)


def are_in(folder: Path) -> bool:
    """The folder is optional, so whatever keeps this user from its files only means that they are not there."""
    files = [folder / asset.name for asset in ASSETS]
    return all(os.path.isfile(file) and os.access(file, os.R_OK) for file in files)


def fetch(folder: Path) -> None:
    """Fetches the files with npm, from whichever registry it is set to use, and checks their hashes."""
    with tempfile.TemporaryDirectory() as scratch:
        _pack(sorted({asset.package for asset in ASSETS}), Path(scratch))
        contents = {asset.name: _unpack(asset, Path(scratch)) for asset in ASSETS}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        message = f"Cannot write to {folder}: {error.strerror}. Set RUNROSTER_GRAPHIQL_DIR to another folder."
        raise Refusal(Code.INVALID_INPUT, message) from None


def _pack(packages: list[str], scratch: Path) -> None:
    npm = shutil.which("npm")
    if npm is None:
        raise Refusal(Code.UNAVAILABLE, "npm is not on PATH. Install Node.js, which includes it.")
    command = [npm, "pack", "--ignore-scripts", "--loglevel=error", "--pack-destination", scratch, *packages]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        cause = result.stderr.strip().partition("\n")[0]
        message = f"npm could not fetch the packages ({cause}). Check `npm config get registry`."
        raise Refusal(Code.UNAVAILABLE, message)


def _unpack(asset: Asset, scratch: Path) -> bytes:
    with tarfile.open(scratch / f"{asset.package.replace('@', '-')}.tgz") as archive:
        path = f"package/{asset.path}"
        member = archive.extractfile(path) if path in archive.getnames() else None
        content = member.read() if member else b""
    if f"sha384-{base64.b64encode(hashlib.sha384(content).digest()).decode()}" != asset.integrity:
        message = f"{asset.path} of {asset.package} does not match its pinned hash. Check npm's registry."
        raise Refusal(Code.UNAVAILABLE, message)
    return content
