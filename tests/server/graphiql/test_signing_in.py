"""Links, tokens and signing out, in Chromium."""

import re
import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from runroster.db.access import links, tokens
from runroster.db.actors import Scope
from support import browsers, databases
from support.browsers import Window

WHO = "{ viewer { name } }"
HOUR = 3600


async def status_with(site, secret):
    headers = {"Authorization": f"Bearer {secret}"}
    return (await site.http.post(site.url, json={"query": WHO}, headers=headers)).status_code


async def test_the_browsers_history_keeps_nothing_that_signs_in(site, link, chromium, tmp_path):
    profile = await chromium.launch_persistent_context(tmp_path, **browsers.launch_options())
    window = await (await Window.open(profile, link)).ready()
    token = await window.token()
    assert token not in await window.stored() + await window.page.content()
    await profile.close()

    with closing(sqlite3.connect(tmp_path / "Default/History")) as history:
        assert {url for (url,) in history.execute("SELECT url FROM urls")} == {link, site.url}
    code = link.partition("#link=")[2]
    assert await status_with(site, code) == 401
    assert await links.redeem(site.database, code) is None


async def test_an_open_page_stays_signed_in_for_days_and_a_closed_ones_token_dies(
    site, link, sql, context, visit
):
    async def is_renewed():
        return await sql.fetchval("SELECT expires_at > now() + interval '23 h' FROM agent_org_tokens")

    await context.clock.install()
    window = await (await visit(link)).ready()
    for _ in range(3):
        await databases.move_clock(sql, 16 * HOUR)
        await context.clock.fast_forward("10:00")
        await databases.until(is_renewed)
    token = await window.token()
    assert await status_with(site, token) == 200
    await window.page.close()
    await databases.move_clock(sql, 24 * HOUR)
    assert await status_with(site, token) == 401


async def test_a_used_link_opens_a_second_browser_tab_and_signing_out_ends_both(site, link, visit):
    first = await (await visit(link)).ready()
    second = await visit(link)
    await expect(second.account).to_have_text(await first.account.inner_text())
    token = await first.token()
    await second.press("Sign out")
    for window in (first, second):
        await expect(window.page.get_by_role("heading", level=1)).to_have_text("Sign in to Runroster")
        assert await window.token() is None
    assert await status_with(site, token) == 401


async def test_signing_out_forgets_a_pasted_token_and_leaves_it_valid(site, admin, window):
    await window.press("Sign out")
    await expect(window.page.get_by_label("Token")).to_be_visible()
    assert admin.token not in await window.page.evaluate("JSON.stringify(sessionStorage)")
    assert await status_with(site, admin.token) == 200


async def test_the_page_says_which_token_is_in_use_and_takes_another(site, window):
    await expect(window.account).to_have_text("Signed in as ops (admin)")
    await window.press("Change token")
    await window.press("Cancel")
    await window.press("Change token")
    await window.sign_in("rr_wrong…")
    await expect(window.hint.first).to_contain_text(
        "unknown, expired or revoked. You are still signed in as before."
    )

    token = await tokens.create(site.database, "<i>Ann</i>", "reader", Scope("acme", None), HOUR)
    await window.press("Change token")
    await window.sign_in(f' "Authorization": "Bearer {token}" ')
    await expect(window.account).to_have_text(
        re.compile(r"Signed in as <i>Ann</i> \(reader, tenant acme, until .+\)")
    )
    assert await window.run(query=WHO) == {"data": {"viewer": {"name": "<i>Ann</i>"}}}


async def test_a_bad_token_leads_to_a_form_that_also_takes_a_link(site, link, visit):
    window = await visit(f"{site.url}/#token=rr_wrong")
    await expect(window.problem).to_have_text("That token is unknown, expired or revoked.")
    await window.sign_in(f"GraphiQL, signed in (works once): {link}")
    await expect(window.account).to_contain_text("(admin)")


async def test_a_lasting_token_in_the_address_comes_with_the_command_that_revokes_it(site, visit):
    client = await site.client("admin", "it's $(mine)")
    window = await visit(f"{site.url}#token={client.token}")
    await expect(window.hint.first).to_contain_text("""runroster token revoke 'it'"'"'s $(mine)'""")


async def test_a_revoked_token_leads_to_the_form_and_the_draft_is_kept(site, link, sql, visit):
    window = await visit(link)
    await window.draft("Mine")
    await tokens.revoke(site.database, await sql.fetchval("SELECT name FROM agent_org_tokens"))
    await window.start()
    await expect(window.problem).to_contain_text("Your token has expired or been revoked.")
    await window.sign_in((await site.client("reader")).token)
    await expect(window.account).to_contain_text("(reader)")
    assert "query Mine" in await window.text("query")


@pytest.mark.parametrize("header", ["Authorization", "authorization"])
async def test_a_token_under_headers_stands_in_and_its_refusal_signs_nobody_out(site, window, header):
    other = await site.client("reader", "other")
    answer = await window.run(query=WHO, headers=f'{{"{header}": "Bearer {other.token}"}}')
    assert answer == {"data": {"viewer": {"name": "other"}}}
    await expect(window.account).to_contain_text("but this tab sends the token under Headers")
    for query in (WHO, "subscription { conversationChanges { deletedId } }"):
        refused = await window.run(query=query, headers=f'{{"{header}": "Bearer rr_wrong"}}')
        assert "unknown, expired or revoked" in refused["errors"][0]["message"]
    assert await window.run(query=WHO, headers="") == {"data": {"viewer": {"name": "ops"}}}
