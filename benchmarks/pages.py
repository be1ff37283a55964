"""Every list of the API, with each combination of order, filters and token, and each way to page through it.

The values are those of `lopsided.py`.
"""

from collections.abc import Iterator
from datetime import timedelta
from itertools import combinations, product
from typing import NamedTuple

from runroster.db import times
from runroster.db.actors import Scope
from runroster.db.control import messages
from runroster.db.engine.listings import Listing
from runroster.db.enums import RunOrder
from runroster.db.ownership import anomalies, conversations, events, runs, sessions
from runroster.db.work import approvals, tasks, turns
from runroster.resolvers import cursors

from .lopsided import MIDDLE, MIDDLE_TIME

PAGE_SIZE = 5
# Distances from the middle of a list, in rows or seconds: a few rows, and beyond its end.
NEAR, FAR = 2, MIDDLE - 1


class Depth(NamedTuple):
    """Where a page lies. Each bound is that far from the middle, on its own side, or is not given."""

    side: str = "first"
    after: int | None = None
    before: int | None = None
    since: int | None = None
    until: int | None = None


class List(NamedTuple):
    # The field with its order, such as `runs by ENDED`.
    title: str
    listing: Listing
    # The field's name, its arguments but for paging, and the field that it is beneath, if any.
    field: str
    arguments: tuple[str, ...]
    parent: tuple[str, str] | None = None
    scope: Scope | None = None

    def depths(self) -> Iterator[Depth]:
        """With both a cursor and a time on one side, either may be the nearer."""
        has_period = any(each.name == "since" for each in self.listing.filters)
        distances = [(NEAR, FAR), (FAR, NEAR)] if has_period else [(NEAR, None)]
        return iter(
            dict.fromkeys(
                Depth(*bounds)
                for cursor, time in distances
                for bounds in product(("first", "last"), *[(None, cursor)] * 2, *[(None, time)] * 2)
            )
        )

    def query(self, depth: Depth, size: int = PAGE_SIZE) -> str:
        forward = -1 if self.listing.newest_first else 1
        bounds = {
            "after": depth.after and self._cursor(-forward * depth.after),
            "before": depth.before and self._cursor(forward * depth.before),
            "since": depth.since and (MIDDLE_TIME - timedelta(seconds=depth.since)).isoformat(),
            "until": depth.until and (MIDDLE_TIME + timedelta(seconds=depth.until)).isoformat(),
        }
        paging = [f"{depth.side}: {size}", *(f'{name}: "{value}"' for name, value in bounds.items() if value)]
        selection = "edges { cursor node { id } } pageInfo { hasNextPage hasPreviousPage }"
        page = f"page: {self.field}({', '.join([*self.arguments, *paging])}) {{ {selection} }}"
        if self.parent is None:
            return f"{{ {page} }}"
        kind, key = self.parent
        return f'{{ parent: {kind}({kind}Id: "{key}") {{ {page} }} }}'

    def _cursor(self, offset: int) -> str:
        names = [column.name for column in self.listing.order]
        time = times.of(MIDDLE_TIME) + offset * times.SECOND
        row = dict(zip(names, (time, 1) if len(names) > 1 else (MIDDLE + offset,), strict=True))
        return cursors.encode(self.listing, self.parent[1] if self.parent else "", [row])[0]


def _subsets(*filters: str) -> Iterator[tuple[str, ...]]:
    return (some for count in range(len(filters) + 1) for some in combinations(filters, count))


def every_list(name: str) -> Iterator[List]:
    tenant = f'tenant: "{name}"'
    for scope in (None, Scope(name, None), Scope(None, name)):
        roots = [
            ("conversations", "CREATED", conversations.BY_CREATION, 'label: "wanted"'),
            ("conversations", "ACTIVITY", conversations.BY_ACTIVITY),
            *(("runs", order, runs.BY_ORDER[order], "status: [FAILED, PAUSED]") for order in RunOrder),
        ]
        for field, order, listing, *filters in roots:
            for some in _subsets(tenant, *filters):
                yield List(f"{field} by {order}", listing, field, (f"orderBy: {order}", *some), None, scope)
        for some in _subsets(tenant, "policy: USER"):
            yield List("pendingApprovals", approvals.PENDING, "pendingApprovals", some, None, scope)
    for some in _subsets("kind: ORPHAN_WORKER", "resolved: true"):
        yield List("anomalies", anomalies.ALL, "anomalies", some)

    # A token's scope is checked on the way to the parent, and has no bearing on the list beneath.
    conversation, live, past = ("conversation", name), ("run", f"{name}-live"), ("run", f"{name}-past")
    mail = 'fromMemberId: "coordinator"', 'toMemberId: "ann"', "unreadOnly: true"
    for parent, field, listing, *filters in (
        (conversation, "runs", runs.OF_CONVERSATION, "status: [FAILED, PAUSED]"),
        (conversation, "events", events.OF_CONVERSATION),
        (("session", name), "turns", turns.OF_SESSION),
        (live, "sessions", sessions.OF_RUN),
        (live, "turns", turns.OF_RUN),
        (live, "approvals", approvals.OF_RUN, "status: SUPERSEDED"),
        (past, "tasks", tasks.OF_RUN, 'ownerMemberId: "ann"'),
        (past, "events", events.OF_RUN, "kind: [RUN_UPDATED, RUN_CREATED]"),
        (past, "messages", messages.OF_RUN, *mail),
    ):
        for some in _subsets(*filters):
            yield List(listing.name, listing, field, some, parent)
