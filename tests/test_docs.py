"""The manual is true: its GraphQL runs, its links lead somewhere, and its tables name what the code has.

A page's `graphql` blocks run in order, with an admin token, on a fresh `runroster demo`. A `json` block straight
after one holds its variables or, if it has the key `data` or `errors`, its exact answer. Both may follow.
"""

import asyncio
import itertools
import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import graphql
import pytest
from markdown_it import MarkdownIt

from runroster.db.enums import EventKind, NoticeKind
from runroster.db.errors import Code
from runroster.schema.root import schema
from support import sockets
from support.commands import Commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def examples_of(page):
    """(line, document, variables, answer) of each `graphql` block."""
    tokens = tokens_of(page)
    for index, token in enumerate(tokens):
        if token.info == "graphql":
            variables = answer = None
            for block in itertools.takewhile(lambda each: each.info == "json", tokens[index + 1 :]):
                value = json.loads(block.content)
                if value.keys() & {"data", "errors"}:
                    answer = value
                else:
                    variables = value
            yield token.map[0] + 1, token.content, variables, answer


def anchors_of(page):
    """As GitHub derives them from the headings."""
    return {
        re.sub(r"[^\w\- ]", "", text.content.lower()).replace(" ", "-")
        for opening, text in itertools.pairwise(tokens_of(page))
        if opening.type == "heading_open"
    }


def section(page, heading):
    return (ROOT / page).read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]


def first_column(text):
    return re.findall(r"^\| `([A-Z_]+)` \|", text, re.MULTILINE)


async def first_event(api, document, variables):
    """A feed that starts now has nothing to show until something happens."""
    async with sockets.connect(api.url, api.token) as socket:
        feed = await socket.subscribe(document, variables)
        event = asyncio.create_task(feed.next())
        edits = itertools.count()
        while not (await asyncio.wait([event], timeout=0.2))[0]:
            await api.do("updateConversation", conversationId="demo", metadata={"edit": next(edits)})
        return event.result()


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples_of(page))], ids=name_of)
async def test_the_graphql_of_a_page_runs_against_the_demo(page, api, database_url):
    await asyncio.to_thread(Commands(database_url=database_url).output, "demo")
    for line, document, variables, documented in examples_of(page):
        place = f"{name_of(page)}:{line}"
        parsed = graphql.parse(document)
        assert graphql.validate(schema._schema, parsed) == [], place
        operation = graphql.get_operation_ast(parsed)
        assert operation is not None, f"{place} must hold one operation"
        if operation.operation is graphql.OperationType.SUBSCRIPTION:
            answer = await first_event(api, document, variables)
        else:
            answer = await api.send(document, variables)
        if documented is not None:
            assert answer == documented, place
        else:
            assert "errors" not in answer, place
            assert None not in answer["data"].values(), f"{place} names something that the demo does not have"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_to_a_file_and_a_heading(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    broken = []
    for link in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline)):
        address = urlsplit(link)
        target = page.parent / unquote(address.path) if address.path else page
        if not address.scheme and not (
            target.exists() and (not address.fragment or address.fragment in anchors_of(target))
        ):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize(
    ("page", "heading", "enum"),
    [("api", "Errors", Code), ("wakes", "Notices", NoticeKind), ("timelines", "Events", EventKind)],
)
def test_a_table_has_every_value_and_no_other(page, heading, enum):
    assert sorted(first_column(section(f"docs/{page}.md", heading))) == sorted(enum)


async def test_the_invariants_name_constraints_that_exist(sql):
    rows = await sql.fetch(
        "SELECT conname FROM pg_constraint UNION SELECT tgname FROM pg_trigger UNION SELECT indexname FROM pg_indexes"
    )
    cells = re.findall(r"^\| \d \|.*\|(.*)\|$", section("docs/concepts.md", "Invariants"), re.MULTILINE)
    assert len(cells) == 9
    assert set(re.findall(r"\w+", " ".join(cells))) - {row[0] for row in rows} == set()
