"""Subscriptions in Chromium, also behind a TLS proxy."""

import asyncio

from playwright.async_api import expect

from runroster.db.access import links, tokens
from support import servers

FROM_NOW = 'subscription { conversationEvents(conversationId: "demo") { sequence } }'


def sequences(feed):
    return [entry.get("conversationEvents", {"sequence": "gap"})["sequence"] for entry in feed["newestFirst"]]


async def add_events(api, *titles):
    await api.do("createConversation", conversationId="demo")
    await asyncio.gather(
        *(api.do("updateConversation", conversationId="demo", title=title) for title in titles)
    )


async def test_the_feed_lists_the_newest_500_events_and_counts_them_all(admin, window):
    await add_events(admin)
    await admin.do("createRun", conversationId="demo", runId="r")
    await window.start("LiveFeed")
    await expect(window.feed_status).to_have_text("Live: 2 received.")
    assert sequences(await window.result()) == [2, 1]
    for batch in range(3):
        tasks = [{"taskId": f"{batch}.{number}", "subject": "s"} for number in range(167)]
        await admin.do("createTasks", runId="r", tasks=tasks)
    await expect(window.feed_status).to_have_text("Live: 503 received, the newest 500 shown.")
    assert sequences(await window.result()) == list(range(503, 3, -1))


async def test_a_revoked_token_ends_the_feed_without_another_try(site, admin, window):
    sockets = []
    window.page.on("websocket", lambda socket: sockets.append(socket))
    await add_events(admin)
    await window.start("LiveFeed")
    await window.result("CONVERSATION_CREATED")
    await tokens.revoke(site.database, "ops")
    await expect(window.problem).to_contain_text("Your token has expired or been revoked.")
    assert len(sockets) == 1


async def test_a_refused_feed_says_why_and_a_new_tab_stops_a_running_one(site, admin, window):
    await window.start("LiveFeed")
    assert (await window.result("errors"))["errors"][0]["extensions"]["code"] == "NOT_FOUND"
    await expect(window.feed_status).to_have_text("The feed has ended.")
    await add_events(admin)
    async with window.page.expect_websocket() as opened:
        await window.start()
    await expect(window.feed_status).to_have_text("Live: 1 received.")
    async with (await opened.value).expect_event("close"):
        await window.press("New tab")
    assert await window.text("result") == ""


async def test_behind_a_tls_proxy_feeds_go_on_through_a_restart(
    database_url, local_assets, admin, proxy, visit
):
    async with servers.running(database_url, graphiql_dir=local_assets) as before:
        proxy.target = before.url
        await add_events(admin, "a")
        replaying = await visit(f"{proxy.url}#link={await links.create(before.database, 'reader')}")
        await replaying.start("LiveFeed")
        from_now = await visit(proxy.url)
        await from_now.start(query=FROM_NOW)
        await expect(from_now.feed_status).to_have_text("Live: 0 received.")
        await expect(replaying.feed_status).to_have_text("Live: 2 received.")
        asking = await (await visit(proxy.url)).ready()
        proxy.target = None
    for window in (replaying, from_now):
        await expect(window.feed_status).to_have_text("The connection is lost. Reconnecting…")
    message = "A proxy in front of the server answered with status 502."
    assert await asking.run("Timeline") == {"errors": [{"message": message}]}
    await add_events(admin, "meanwhile")

    async with servers.running(database_url, graphiql_dir=local_assets) as after:
        proxy.target = after.url
        await expect(replaying.feed_status).to_have_text("Live: 3 received.")
        assert sequences(await replaying.result()) == [3, 2, 1]
        assert sequences(await from_now.result("gap")) == ["gap"]
        proxy.cut_connections()
        await add_events(admin, "later")
        assert sequences(await replaying.result('"sequence": 4')) == [4, 3, 2, 1]

        await asking.press("Sign out")
        await expect(asking.page.get_by_label("Token")).to_be_visible()
        await expect(asking.page.locator("#link-command")).to_have_text(
            f"runroster graphiql-link --url {proxy.url}"
        )


async def test_a_proxy_that_passes_no_websockets_is_named(site, admin, proxy, visit):
    proxy.target, proxy.passes_websockets = site.url, False
    window = await visit(f"{proxy.url}#token={admin.token}")
    [error] = (await window.run("LiveFeed"))["errors"]
    assert error["message"].endswith("A proxy must pass on WebSocket upgrades and the Host header.")


async def test_a_link_that_is_opened_during_an_outage_signs_in_after_it(link, context, visit):
    await context.route("**/redeem", lambda route: route.abort())
    window = await visit(link)
    await expect(window.page.locator("#outage-cause")).to_contain_text("Is the server running?")
    await context.unroute("**/redeem")
    await expect(window.account).to_contain_text("(admin)")
