"""The GraphiQL page in real Chromium, which can reach nothing but loopback."""

import json
import shutil

import pytest
from playwright.async_api import expect

from support import databases

expect.set_options(timeout=30_000)

# This name stands for another machine, as far as the page and the server can tell.
FAR_HOST = "runs.example.test"
_HOSTS = f"--host-resolver-rules=MAP {FAR_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_EDITORS = ("query", "variables", "headers", "result")
_EDITOR = "document.querySelectorAll('#graphiql-session .CodeMirror')"


def launch_options():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium on PATH")
    return {"executable_path": program, "args": ["--disable-background-networking", _HOSTS]}


class Window:
    """One browser tab. A `tab` here is one of GraphiQL's."""

    def __init__(self, page):
        self.page = page
        self.account = page.locator(".account p")
        self.problem = page.locator("#problem")
        self.hint = page.get_by_role("note")
        self.feed_status = page.locator(".feed-status")

    @classmethod
    async def open(cls, context, url):
        page = await context.new_page()
        await page.goto(url)
        return cls(page)

    async def ready(self):
        await expect(self.page.locator("#graphiql-session .CodeMirror")).to_have_count(len(_EDITORS))
        return self

    async def reload(self):
        await self.page.reload()
        await self.ready()

    async def press(self, button):
        await self.page.get_by_role("button", name=button).click()

    async def sign_in(self, typed):
        await self.page.get_by_label("Token").fill(typed)
        await self.press("Sign in")

    async def token(self):
        return await self.page.evaluate("sessionStorage['runroster.token']")

    async def stored(self):
        return await self.page.evaluate("JSON.stringify(localStorage)")

    async def until_stored(self, text):
        async def is_stored():
            return text in await self.page.evaluate("localStorage['graphiql:tabState'] ?? ''")

        await databases.until(is_stored)

    async def titles(self):
        await self.ready()
        return await self.page.locator(".graphiql-tab-button").all_inner_texts()

    async def select(self, title):
        await self.page.locator(".graphiql-tab-button").filter(has_text=title).click()
        await expect(self.page.locator(".graphiql-tab-active")).to_contain_text(title)

    async def text(self, editor):
        """All of it, where the page draws only the lines in view."""
        await self.ready()
        return await self.page.evaluate(f"{_EDITOR}[{_EDITORS.index(editor)}].CodeMirror.getValue()")

    async def write(self, **texts):
        await self.ready()
        for editor, text in texts.items():
            await self.page.evaluate(
                f"text => {_EDITOR}[{_EDITORS.index(editor)}].CodeMirror.setValue(text)", text
            )

    async def draft(self, name, **texts):
        """Writes a query of this name into the active tab, and waits until it is stored."""
        await self.write(query=f"query {name} {{ viewer {{ name }} }}", **texts)
        await self.until_stored(f'"title":"{name}"')

    async def start(self, title=None, **texts):
        await self.ready()
        if title:
            await self.select(title)
        await self.write(result="", **texts)
        await self.page.locator(".graphiql-execute-button").click()

    async def result(self, containing=""):
        async def shown():
            text = await self.text("result")
            return containing in text and text

        return json.loads(await databases.until(shown, patience=30))

    async def run(self, title=None, **texts):
        await self.start(title, **texts)
        return await self.result()
