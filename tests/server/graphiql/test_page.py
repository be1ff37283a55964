"""The GraphiQL page in real Chromium. Every request to another host is blocked in the browser."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from runroster.db.errors import Refusal
from runroster.server.graphiql import assets
from support import commands, databases, node, servers

QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def local_assets(tmp_path_factory):
    node.require()
    folder = tmp_path_factory.mktemp("graphiql") / "a folder"
    output = commands.Commands(database_url="unused", graphiql_dir=folder).output("graphiql-assets")
    assert output == f"GraphiQL's scripts are in {folder}. Reload the page.\n"
    return folder


@pytest.fixture
async def page():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        page = await browser.new_page(viewport={"width": 1360, "height": 760})
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        await page.route(re.compile(r"^(?!http://127\.0\.0\.1:)"), lambda route: route.abort())
        yield page
        await browser.close()


async def run_tab(page, name):
    await page.get_by_role("tab").filter(has_text=name).click()
    await expect(page.locator(".graphiql-query-editor")).to_contain_text(name)
    # GraphiQL parses a new tab a moment later, and stores its text when it does.
    parsed = "name => (localStorage['graphiql:query'] ?? 'Timeline').includes(name)"
    await databases.until(lambda: page.evaluate(parsed, name))
    await page.locator(".graphiql-execute-button").click()
    return page.locator(".result-window")


async def test_the_link_signs_in_and_every_example_runs_against_the_demo(database_url, local_assets, page):
    commands.Commands(database_url=database_url).output("demo")
    async with servers.running(database_url, graphiql_dir=local_assets) as server:
        api = await server.client("admin")
        await page.goto(f"{server.url}#token={api.token}")
        assert page.url == server.url
        await expect(await run_tab(page, "Timeline")).to_contain_text('"runId": "demo-run-4"')
        owner = await run_tab(page, "WhoOwnsThisSession")
        await expect(owner).to_contain_text(
            re.compile(r'"EXACT_MAPPING".*"demo-run-1".*"demo-run-4"', re.DOTALL)
        )
        await expect(await run_tab(page, "MapAWorker")).to_contain_text('"changed": true')

        await page.reload()
        feed = await run_tab(page, "LiveFeed")
        await expect(feed).to_contain_text('"sessionId": "demo-run-4-translator"')
        await api.do("updateConversation", conversationId="demo", title="Renamed")
        await expect(feed).to_contain_text('"kind": "CONVERSATION_UPDATED"')

        assert api.token not in await page.evaluate("JSON.stringify(localStorage) + document.body.innerHTML")
        origin = server.url.removesuffix("graphql")
        assert [url for url in page.requested if api.token in url or not url.startswith(origin)] == []


async def test_a_bad_token_leads_to_a_form_that_takes_a_good_one(database_url, local_assets, page):
    async with servers.running(database_url, graphiql_dir=local_assets) as server:
        await page.goto(f"{server.url}/#token=rr_wrong")
        await expect(page.get_by_role("alert")).to_have_text("That token is unknown or has been revoked.")
        await page.get_by_label("Token").fill(f" {(await server.client('reader')).token} ")
        await page.get_by_role("button", name="Sign in").click()
        await expect(await run_tab(page, "Timeline")).to_contain_text('"conversation": null')


async def test_a_blocked_cdn_gives_a_page_that_names_the_command(database_url, tmp_path, page):
    async with servers.running(database_url, graphiql_dir=tmp_path) as server:
        await page.goto(f"{server.url}#token=secret")
        await expect(page.get_by_role("heading")).to_have_text("GraphiQL could not load its scripts")
        await expect(page.locator("#failure pre")).to_have_text("runroster graphiql-assets")
        assert page.url == server.url
        assert {url for url in page.requested if "127.0.0.1" not in url} == {a.cdn_url for a in assets.ASSETS}


async def test_scripts_from_the_cdn_run_only_if_they_match_their_hashes(
    database_url, local_assets, tmp_path, page
):
    contents = {asset.cdn_url: (local_assets / asset.name).read_bytes() for asset in assets.ASSETS}

    async def play_the_cdn(route):
        media_type = "text/css" if route.request.url.endswith(".css") else "text/javascript"
        headers = {"Access-Control-Allow-Origin": "*", "Content-Type": f"{media_type}; charset=utf-8"}
        await route.fulfill(body=contents[route.request.url], headers=headers)

    await page.route(f"{assets.CDN}/**", play_the_cdn)
    async with servers.running(database_url, graphiql_dir=tmp_path) as server:
        await page.goto(f"{server.url}#token={(await server.client('reader')).token}")
        await expect(await run_tab(page, "Timeline")).to_contain_text('"conversation": null')
        contents[assets.ASSETS[-1].cdn_url] += b"\n"
        await page.reload()
        await expect(page.get_by_role("heading")).to_have_text("GraphiQL could not load its scripts")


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
