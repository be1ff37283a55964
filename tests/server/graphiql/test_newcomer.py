"""From `runroster serve` to the example tabs, in Chromium."""

import os
import re
import subprocess

from playwright.async_api import expect

from support import databases
from support.commands import Commands


def in_a_new_terminal(command):
    return subprocess.check_output(command, shell=True, text=True, cwd="/", env={"PATH": os.defpath}).strip()


async def test_the_printed_link_signs_in_and_the_pages_commands_work_as_shown(local_assets, tmp_path, visit):
    with Commands(data_dir=tmp_path / "<b>it's $data", graphiql_dir=local_assets).serving() as server:
        [link] = re.findall(r"http\S+#\S+", server.output)
        first = await visit(link)
        await expect(first.account).to_have_text(re.compile(r"Signed in as graphiql-\w+ \(admin\)"))
        assert first.page.url == server.url
        in_a_new_terminal(await first.hint.locator("code").inner_text())
        assert (await first.run())["data"]["conversation"]["title"] == "Add a CSV export to billing"
        await expect(first.hint).to_have_count(0)
        await first.page.close()

        later = await visit(link)
        await expect(later.problem).to_contain_text("That link has been used already")
        await later.page.goto(in_a_new_terminal(await later.page.locator("#link-command").inner_text()))
        await expect(later.account).to_contain_text("(admin)")
        await later.press("Change token")
        await later.sign_in(in_a_new_terminal(await later.page.locator("#token-command").inner_text()))
        await expect(later.account).to_have_text("Signed in as NAME (admin)")


async def test_every_example_answers_its_question_on_the_demo(runroster, sql, site, link, context, visit):
    runroster.output("demo")
    window = await visit(link)
    runs = (await window.run("Timeline"))["data"]["conversation"]["runs"]["nodes"]
    assert [run["number"] for run in runs] == [4, 3, 2, 1]
    sessions = (await window.run("WhoOwnsThisSession"))["data"]["sessions"]
    assert [session["ownership"]["run"]["runId"] for session in sessions] == ["demo-run-1", "demo-run-4"]

    worker = (await window.run("WhatAWorkerDid"))["data"]["session"]
    assert [turn["error"] for turn in worker["turns"]["nodes"]] == ["The sandbox ran out of memory."]
    assert [task["subject"] for task in worker["ownerRun"]["tasks"]["nodes"]] == ["Write the endpoint"]
    assert worker["ownerRun"]["endReason"] == "A month of invoices does not fit in memory."

    await databases.move_clock(sql, 61)
    [stuck] = (await window.run("StuckRuns"))["data"]["runs"]["nodes"]
    assert (stuck["runId"], stuck["view"]["stalls"]) == ("demo-run-4", ["UNCLAIMED_MAIL"])

    await window.start("LiveFeed")
    await expect(window.feed_status).to_contain_text("Live")
    second = await visit(site.url)
    assert (await second.run("MapAWorker"))["data"]["mapWorkerSessions"]["changed"]
    await window.result("demo-run-4-translator")
    assert [url for url in context.requested if not url.startswith(site.url.removesuffix("graphql"))] == []


async def test_ctrl_enter_runs_the_tab_once_wherever_the_focus_is(window, context, site):
    sent = []
    await window.page.route(
        site.url, lambda route: (sent.append(route.request.post_data), route.continue_())[1]
    )
    await window.page.keyboard.press("Control+Enter")
    assert await window.result() == {"data": {"conversation": None}}

    await window.select("WhoOwnsThisSession")
    await window.page.keyboard.press("Control+Enter")
    assert await window.result("sessions") == {"data": {"sessions": [None, None]}}

    await window.write(query="query Mine { viewer { name } }")
    await window.page.locator(".result-window").click()
    await window.page.keyboard.press("Meta+Enter")
    assert await window.result("viewer") == {"data": {"viewer": {"name": "ops"}}}
    names = ("query Timeline", "query WhoOwns", "query Mine")
    assert [sum(name in body for body in sent) for name in names] == [1, 1, 1]


async def test_every_tab_is_in_sight_in_half_a_screen(window):
    await window.page.set_viewport_size({"width": 680, "height": 760})
    await expect(window.page.get_by_role("tab").last).to_be_in_viewport(ratio=1)


async def test_a_hint_does_not_move_the_tabs_from_under_the_pointer(window):
    tabs, hint = window.page.get_by_role("tablist"), window.hint.filter(has_text="sample Conversation")
    await expect(hint).to_be_visible()
    with_hint = await tabs.bounding_box()
    await window.write(query="{ viewer { name } }")
    await expect(hint).to_have_count(0)
    assert (await tabs.bounding_box())["y"] == with_hint["y"]
