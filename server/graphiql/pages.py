"""The GraphiQL page. It holds nothing secret: the token stays in the browser."""

import html
import json
import re
from pathlib import Path
from string import Template

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.types import Scope

from . import assets, shell

_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_OWN_FILES = {path.name: path for path in _PAGE.iterdir() if path.suffix in _MEDIA_TYPES}
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


def page(folder: Path, scope: Scope) -> Response:
    """Uses the local copies in `folder` as soon as they are there, and otherwise the CDN."""
    # Relative, so that the page also works under a proxy's path prefix.
    files = "../graphiql" if scope["path"].endswith("/") else "graphiql"
    local = assets.are_in(folder)
    tags = [_tag(asset, f"{files}/{asset.name}" if local else asset.cdn_url) for asset in assets.ASSETS]
    examples = [example.read_text("utf-8") for example in sorted(_PAGE.glob("examples/*.graphql"))]
    # The page needs no token, so only a browser on the server's own machine is told the paths on it.
    knows_paths = _is_from_this_machine(Request(scope))
    texts = {
        "examples": json.dumps(examples),
        "command": shell.command() if knows_paths else "runroster",
        "assets_command": shell.command("RUNROSTER_GRAPHIQL_DIR") if knows_paths else "runroster",
        "condition": shell.condition(),
        "default_url": shell.DEFAULT_URL,
    }
    body = Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        {name: html.escape(text) for name, text in texts.items()}, files=files, assets="\n".join(tags)
    )
    sources = "'self'" if local else " ".join(["'self'", *(asset.cdn_url for asset in assets.ASSETS)])
    policy = (
        f"default-src 'self' data:; script-src {sources}; style-src 'unsafe-inline' {sources}; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    headers = {
        "Content-Security-Policy": policy,
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-store",
    }
    return HTMLResponse(body, headers=headers)


async def file(folder: Path, request: Request) -> Response:
    name = request.path_params["name"]
    if path := _OWN_FILES.get(name):
        return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers={"Cache-Control": "no-cache"})
    if name in (asset.name for asset in assets.ASSETS) and assets.are_in(folder):
        return FileResponse(folder / name)
    raise HTTPException(404)


def _is_from_this_machine(request: Request) -> bool:
    """A proxy may connect from loopback too, but passes on the host that the browser asked for."""
    hosts = (request.client and request.client.host, request.url.hostname)
    return all(_LOOPBACK.fullmatch(host or "") for host in hosts)


def _tag(asset: assets.Asset, url: str) -> str:
    pinned = f'integrity="{asset.integrity}" crossorigin="anonymous"'
    if asset.name.endswith(".css"):
        return f'<link rel="stylesheet" href="{url}" {pinned}>'
    return f'<script defer src="{url}" {pinned}></script>'
