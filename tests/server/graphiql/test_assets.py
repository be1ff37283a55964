"""Where the page's scripts come from."""

from pathlib import Path

import pytest
from playwright.async_api import expect

from runroster.db.access import links
from runroster.db.errors import Refusal
from runroster.server.graphiql import assets
from support import commands, node, servers

FAILURE = "GraphiQL could not load its scripts"


async def test_a_blocked_cdn_gives_a_page_that_names_the_command(database_url, tmp_path, context, visit):
    async with servers.running(database_url, graphiql_dir=tmp_path) as server:
        code = await links.create(server.database, "admin")
        page = (await visit(f"{server.url}#link={code}")).page
        await expect(page.get_by_role("heading")).to_have_text(FAILURE)
        await expect(page.locator("#failure pre")).to_have_text(f"{commands.PROGRAM} graphiql-assets")
        assert {url for url in context.requested if "127.0.0.1" not in url} == {
            a.cdn_url for a in assets.ASSETS
        }
        # The link is in the browser's history all the same, so it must have been used up.
        assert await links.redeem(server.database, code) is None


async def test_scripts_from_the_cdn_run_only_if_they_match_their_hashes(
    database_url, local_assets, tmp_path, context, visit
):
    contents = {asset.cdn_url: (local_assets / asset.name).read_bytes() for asset in assets.ASSETS}

    async def play_the_cdn(route):
        media_type = "text/css" if route.request.url.endswith(".css") else "text/javascript"
        headers = {"Access-Control-Allow-Origin": "*", "Content-Type": f"{media_type}; charset=utf-8"}
        await route.fulfill(body=contents[route.request.url], headers=headers)

    await context.route(f"{assets.CDN}/**", play_the_cdn)
    async with servers.running(database_url, graphiql_dir=tmp_path) as server:
        window = await visit(f"{server.url}#token={(await server.client('reader')).token}")
        assert await window.run() == {"data": {"conversation": None}}
        contents[assets.ASSETS[-1].cdn_url] += b"\n"
        await window.page.reload()
        await expect(window.page.get_by_role("heading")).to_have_text(FAILURE)


def test_a_package_that_does_not_match_its_hash_is_not_stored(tmp_path, monkeypatch):
    node.require()
    monkeypatch.setattr(assets, "ASSETS", [assets.ASSETS[1]._replace(integrity="sha384-other")])
    with pytest.raises(Refusal, match="does not match its pinned hash"):
        assets.fetch(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_without_npm_the_command_says_what_to_install(tmp_path):
    command = commands.Commands(database_url="unused", graphiql_dir=tmp_path)
    command.environment["PATH"] = str(tmp_path)
    assert command.failure("graphiql-assets") == "npm is not on PATH. Install Node.js, which includes it."


async def test_only_the_pinned_files_of_the_folder_are_served(database_url, tmp_path):
    for name in ("notes.txt", *(asset.name for asset in assets.ASSETS)):
        Path(tmp_path, name).write_text("content")
    async with servers.running(database_url, graphiql_dir=tmp_path) as server:
        folder = server.url.replace("graphql", "graphiql")
        names = (assets.ASSETS[0].name, "notes.txt", "index.html")
        assert [(await server.http.get(f"{folder}/{name}")).status_code for name in names] == [200, 404, 404]
