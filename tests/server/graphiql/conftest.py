from functools import partial

import pytest
from playwright.async_api import async_playwright

from runroster.db.access import links
from support import browsers, commands, node, servers, tls_proxy


@pytest.fixture(scope="session")
def local_assets(tmp_path_factory):
    node.require()
    folder = tmp_path_factory.mktemp("graphiql") / "a folder"
    output = commands.Commands(database_url="unused", graphiql_dir=folder).output("graphiql-assets")
    assert output == f"GraphiQL's scripts are in {folder}. Reload the page.\n"
    return folder


@pytest.fixture
async def site(database_url, local_assets):
    """A server that has GraphiQL's scripts."""
    async with servers.running(database_url, graphiql_dir=local_assets) as running:
        yield running


@pytest.fixture
async def admin(site):
    return await site.client("admin", "ops")


@pytest.fixture
async def link(site):
    return f"{site.url}#link={await links.create(site.database, 'admin')}"


@pytest.fixture
async def proxy(tmp_path):
    async with tls_proxy.running(None, tmp_path) as running:
        yield running


@pytest.fixture
async def chromium():
    async with async_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture
async def context(chromium):
    """A browser with a new profile. The test fails if a script of the page throws."""
    browser = await chromium.launch(**browsers.launch_options())
    context = await browser.new_context(viewport={"width": 1360, "height": 760}, ignore_https_errors=True)
    context.requested, thrown = [], []
    context.on("request", lambda request: context.requested.append(request.url))
    context.on("weberror", lambda error: thrown.append(error.error.stack))
    yield context
    await browser.close()
    assert thrown == []


@pytest.fixture
def visit(context):
    """Opens an address in a new browser tab."""
    return partial(browsers.Window.open, context)


@pytest.fixture
async def window(site, admin, visit):
    """GraphiQL, signed in as `admin`."""
    return await (await visit(f"{site.url}#token={admin.token}")).ready()
