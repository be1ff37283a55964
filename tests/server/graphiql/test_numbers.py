"""Numbers that JavaScript would round, in Chromium."""

import re

from playwright.async_api import expect

EXACT = '{"id":9007199254740993,"debt":-123456789012345678901234567890,"rate":0.12345678901234567890123}'
STORE = """mutation ($metadata: JSON) {
  createConversation(input: {conversationId: "c", metadata: $metadata}) { conversation { metadata } }
}"""
FEED = (
    'subscription { conversationEvents(conversationId: "c", afterSequence: 0) { conversation { metadata } } }'
)
STORED = "SELECT metadata FROM agent_org_conversations"


async def shows_exactly(window, editor):
    return EXACT in re.sub(r"\s", "", await window.text(editor))


async def test_numbers_stay_exact_when_prettified_sent_shown_and_pushed(window, sql):
    await window.write(query=STORE, variables=f'{{"metadata": {EXACT}}}')
    await window.press("Prettify query")
    assert "\n" in await window.text("variables")
    assert await shows_exactly(window, "variables")
    await window.run()
    assert await sql.fetchval(STORED) == EXACT
    assert await shows_exactly(window, "result")
    await window.start(query=FEED, variables="")
    await expect(window.feed_status).to_have_text("Live: 1 received.")
    assert await shows_exactly(window, "result")


async def test_a_whole_number_with_a_point_is_still_an_int(window):
    query = "query ($first: Int) { runs(first: $first) { nodes { runId } } }"
    assert await window.run(query=query, variables='{"first": 1.0}') == {"data": {"runs": {"nodes": []}}}


async def test_a_browser_that_cannot_keep_an_integer_exact_refuses_to_send_it(window, sql):
    as_before_2023 = """const parse = JSON.parse;
        JSON.parse = (text, reviver) => parse(text, reviver && ((key, value) => reviver(key, value)))"""
    await window.page.add_init_script(as_before_2023)
    await window.reload()
    await window.start(query=STORE, variables=f'{{"metadata": {EXACT}}}')
    await expect(window.page.locator(".result-window")).to_contain_text("This browser would round a number")
    assert await sql.fetch(STORED) == []
