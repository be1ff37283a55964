"""The GraphiQL page. It holds nothing secret: the token stays in the browser."""

import html
import json
from pathlib import Path
from string import Template

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

from . import assets

_PAGE = Path(__file__).with_name("page")


def page(folder: Path, path: str) -> Response:
    """Uses the local copies in `folder` as soon as they are there, and otherwise the CDN."""
    # Relative, so that the page also works under a proxy's path prefix.
    files = "../graphiql" if path.endswith("/") else "graphiql"
    local = assets.are_in(folder)
    tags = [_tag(asset, f"{files}/{asset.name}" if local else asset.cdn_url) for asset in assets.ASSETS]
    examples = [example.read_text("utf-8") for example in sorted(_PAGE.glob("examples/*.graphql"))]
    body = Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        files=files, assets="\n".join(tags), examples=html.escape(json.dumps(examples))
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
    if name in ("start.js", "start.css"):
        return FileResponse(_PAGE / name, headers={"Cache-Control": "no-cache"})
    if name in (asset.name for asset in assets.ASSETS) and assets.are_in(folder):
        return FileResponse(folder / name)
    raise HTTPException(404)


def _tag(asset: assets.Asset, url: str) -> str:
    pinned = f'integrity="{asset.integrity}" crossorigin="anonymous"'
    if asset.name.endswith(".css"):
        return f'<link rel="stylesheet" href="{url}" {pinned}>'
    return f'<script defer src="{url}" {pinned}></script>'
