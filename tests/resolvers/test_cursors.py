"""Cursors and global ids: what was encoded decodes, and nothing else does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runroster.db import times
from runroster.db.errors import Refusal
from runroster.db.ownership import runs, sessions
from runroster.db.work import approvals
from runroster.resolvers import cursors, global_ids
from support.clients import Refused

ids = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1, max_size=63).filter(
    lambda s: s == s.strip()
)
any_text = st.text(st.characters(exclude_categories=[]))
positions = st.one_of(
    st.tuples(st.just(runs.OF_CONVERSATION), st.tuples(st.integers(0, 2**31 - 1))),
    st.tuples(st.just(sessions.OF_RUN), st.tuples(st.integers(0, 2**63 - 1))),
    st.tuples(
        st.just(runs.BY_ORDER["CREATED"]), st.tuples(st.integers(times.RANGE[0], times.RANGE[-1]), ids)
    ),
    st.tuples(
        st.just(approvals.PENDING),
        st.tuples(st.integers(times.RANGE[0], times.RANGE[-1]), st.integers(0, 2**63 - 1)),
    ),
)


def encoded(listing, parent, position):
    return cursors.encode(
        listing, parent, [dict(zip((c.name for c in listing.order), position, strict=True))]
    )[0]


def decoded(listing, parent, cursor):
    try:
        return cursors.decode(listing, parent, cursor, "after")
    except Refusal as refusal:
        return refusal.code


@given(positions, ids)
def test_a_cursor_decodes_to_its_position_for_its_own_parent_only(case, parent):
    listing, position = case
    cursor = encoded(listing, parent, position)
    assert decoded(listing, parent, cursor) == position
    assert decoded(listing, parent + "x", cursor) == "INVALID_CURSOR"


@given(positions, st.integers(0, 60), st.integers(0, 3), any_text | st.text("0123456789.-_+= "))
def test_a_damaged_cursor_is_refused_or_is_exactly_another_cursor(case, at, cut, inserted):
    listing, position = case
    cursor = encoded(listing, "c", position)
    damaged = cursor[:at] + inserted + cursor[at + cut :]
    found = decoded(listing, "c", damaged)
    assert found == "INVALID_CURSOR" or encoded(listing, "c", found) == damaged


@pytest.mark.parametrize(
    ("listing", "number"), [(runs.OF_CONVERSATION, 2**31), (sessions.OF_RUN, 2**63), (sessions.OF_RUN, -1)]
)
def test_a_position_that_its_column_cannot_hold_is_refused(listing, number):
    assert decoded(listing, "c", encoded(listing, "c", (number,))) == "INVALID_CURSOR"


@given(st.lists(ids, min_size=1, max_size=2))
def test_a_global_id_decodes_to_its_parts(parts):
    assert global_ids.decode(global_ids.encode("Turn", *parts)) == ["Turn", *parts]


@given(any_text | st.text().map(global_ids.encode))
def test_any_text_decodes_to_nothing_or_to_storable_parts_that_encode_to_it(text):
    parts = global_ids.decode(text)
    assert parts is None or (global_ids.encode(*parts) == text and "\0" not in "".join(parts))


async def test_node_gives_null_for_an_unknown_object_and_refuses_what_is_no_id(local):
    query = "query($id: ID!) { node(id: $id) { id } }"
    assert await local.query(query, id=global_ids.encode("Approval", "r" * 255, "a" * 255)) == {"node": None}
    malformed = (["Run"], ["Run", "a", "b"], ["Event", "1"], ["Run", "\0"])
    for text in ("", "r1", "\ud83d", *(global_ids.encode(*parts) for parts in malformed)):
        with pytest.raises(Refused) as refusal:
            await local.query(query, id=text)
        assert refusal.value.extensions == {"code": "INVALID_INPUT", "field": "id"}
