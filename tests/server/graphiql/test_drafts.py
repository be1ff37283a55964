"""What the page keeps in the browser, in Chromium."""

import json

from playwright.async_api import expect

EXAMPLES = ["Timeline", "WhoOwnsThisSession", "WhatAWorkerDid", "StuckRuns", "MapAWorker", "LiveFeed"]


async def history_of(window):
    await window.press("Show History")
    return sorted(await window.page.locator(".graphiql-history-item-label").all_inner_texts())


async def close_tab(window, title):
    await window.select(title)
    await window.page.locator(".graphiql-tab-active .graphiql-tab-close").click()
    await expect(window.page.get_by_role("tab").filter(has_text=title)).to_have_count(0)


async def test_two_browser_tabs_keep_each_others_drafts_and_history(site, admin, window, visit):
    second = await (await visit(f"{site.url}#token={admin.token}")).ready()
    for each, name in [(window, "Left"), (second, "Right")]:
        await each.press("New tab")
        await each.draft(name, variables=f'{{"of": "{name}"}}')
        await each.run()
    await window.reload()
    await second.reload()
    assert [await each.text("variables") for each in (window, second)] == [
        '{"of": "Left"}',
        '{"of": "Right"}',
    ]
    assert sorted(await window.titles()) == sorted([*EXAMPLES, "Left", "Right"])
    assert await history_of(window) == ["Left", "Right"]


async def test_a_tab_that_two_browser_tabs_edit_becomes_two(site, admin, window, visit):
    second = await (await visit(f"{site.url}#token={admin.token}")).ready()
    await window.draft("Left")
    await second.draft("Right")
    await second.draft("RightAgain")
    await window.draft("LeftAgain")
    await second.reload()
    assert sorted(await second.titles()) == sorted([*EXAMPLES[1:], "LeftAgain", "RightAgain"])
    assert "RightAgain" in await second.text("query")


async def test_a_closed_tab_stays_closed_unless_it_was_edited_elsewhere(site, admin, window, visit):
    second = await (await visit(f"{site.url}#token={admin.token}")).ready()
    await second.draft("Edited")
    await close_tab(window, "Timeline")
    await close_tab(window, "StuckRuns")
    await second.select("LiveFeed")
    await second.reload()
    assert sorted(await second.titles()) == sorted({*EXAMPLES, "Edited"} - {"Timeline", "StuckRuns"})


async def test_what_was_typed_just_before_leaving_is_kept(window):
    type_and_leave = (
        """document.querySelector(".CodeMirror").CodeMirror.setValue("{ last }"); location.reload()"""
    )
    async with window.page.expect_navigation():
        await window.page.evaluate(type_and_leave)
    assert await window.text("query") == "{ last }"


async def test_a_token_under_headers_is_never_stored(site, window):
    token = (await site.client("reader")).token
    await window.draft("Mine", headers=f'{{"Authorization": "Bearer {token}"}}')
    await window.run()
    assert await history_of(window) == ["Mine"]
    assert token not in await window.stored()
    await window.page.locator(".graphiql-history-item").hover()
    await window.press("Add favorite")
    await window.press("Open settings dialog")
    await expect(window.page.get_by_role("dialog")).not_to_contain_text("Persist headers")
    assert token not in await window.stored()
    await window.reload()
    assert await history_of(window) == ["Mine"]
    await expect(window.page.get_by_label("Remove favorite", exact=True)).to_have_count(1)


async def test_a_browser_that_used_the_first_release_keeps_its_drafts_and_loses_its_tokens(
    site, admin, visit
):
    headers = '{"Authorization": "Bearer rr_secret"}'

    def entry(name):
        return {
            "query": f"query {name} {{ x }}",
            "variables": '{"a": 1}',
            "headers": headers,
            "operationName": name,
        }

    tabs = [
        {"id": name, "hash": None, "title": name, "response": None} | entry(name)
        for name in ("Timeline", "Mine")
    ]
    stored = {
        "tabState": json.dumps({"tabs": tabs, "activeTabIndex": 1}),
        "queries": json.dumps({"queries": [entry("Ran")]}),
        "favorites": json.dumps({"favorites": [entry("Liked") | {"favorite": True}]}),
        "query": "query OfAnotherWindow { y }",
        "headers": headers,
        "shouldPersistHeaders": "true",
    }
    window = await visit(site.url.replace("graphql", "healthz"))
    await window.page.evaluate(
        "all => { for (const key in all) localStorage[`graphiql:${key}`] = all[key] }", stored
    )
    await window.page.goto(site.url)
    await expect(window.page.get_by_label("Token")).to_be_visible()
    assert "rr_secret" not in await window.stored()

    await window.sign_in(admin.token)
    assert await window.titles() == ["Timeline", "Mine", "OfAnotherWindow", *EXAMPLES[1:]]
    await window.select("Timeline")
    assert [await window.text(each) for each in ("query", "variables")] == [
        "query Timeline { x }",
        '{"a": 1}',
    ]
    assert await history_of(window) == ["Liked", "Ran"]


async def test_a_full_storage_is_named_and_the_page_goes_on(window):
    await window.page.evaluate(
        "localStorage.other = 'x'.repeat(5 * 2 ** 20 - JSON.stringify(localStorage).length)"
    )
    answer = await window.run(query="{ viewer { name } } #" + "long " * 1000)
    assert answer == {"data": {"viewer": {"name": "ops"}}}
    await expect(window.hint.first).to_contain_text("your tabs are not being saved")
