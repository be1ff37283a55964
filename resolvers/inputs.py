"""Checks on input. A field's name decides its check, so the same name means the same limits everywhere."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

from graphql import GRAPHQL_MAX_INT, Undefined

from ..db import json_text
from ..db.access import delegation
from ..db.errors import invalid, too_large
from ..db.metadata import MAX_BYTES as MAX_METADATA_BYTES
from ..db.metadata import oversized
from ..db.values import identifier, storable
from . import limits


def optional_identifier(value: str | None, field: str) -> str | None:
    return value if value is None else identifier(value, field)


def identifiers(values: list[str], field: str) -> list[str]:
    return [identifier(value, field) for value in _few(values, field)]


def within(low: int, high: int) -> Callable[[int, str], int]:
    def check(value: int, field: str) -> int:
        if not low <= value <= high:
            raise invalid(field, f"must be from {low} to {high:,}")
        return value

    return check


def _few(values: list[Any], field: str) -> list[Any]:
    if len(values) > limits.MAX_ITEMS:
        raise too_large(field, f"{limits.MAX_ITEMS} items")
    return values


_delay = within(0, limits.MAX_DELAY_SECONDS)


def _delays(values: list[int], field: str) -> list[int]:
    if len(values) > limits.MAX_RETRY_DELAYS:
        raise too_large(field, f"{limits.MAX_RETRY_DELAYS} delays")
    return [_delay(value, field) for value in values]


def _some_identifiers(values: list[str], field: str) -> list[str]:
    if not values:
        raise invalid(field, "must not be empty. To mean all, leave it out")
    return identifiers(values, field)


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))


def _measure(metadata: dict[str, Any], field: str) -> None:
    """Refuse what is not safe to encode. A literal may name one large variable thousands of times."""
    level: list[Any] = [metadata]
    # Less than the length of its JSON.
    size = 0
    for _ in range(limits.MAX_METADATA_DEPTH):
        parents, level = level, []
        for parent in parents:
            for item in chain(parent, parent.values()) if isinstance(parent, dict) else parent:
                if type(item) in (dict, list):
                    level.append(item)
                # graphql-core reads these two from a literal as Undefined and NaN.
                elif item is Undefined or item != item:
                    raise invalid(
                        field, "holds a variable that was not given, or an integer of over 4,300 digits"
                    )
                else:
                    size += len(str(item))
                size += 1
                if size > MAX_METADATA_BYTES:
                    raise oversized(field)
        if not level:
            return
    raise too_large(field, f"{limits.MAX_METADATA_DEPTH} levels of nesting")


class _Checker:
    """Checks one mutation's input, and weighs it: a variable that is used many times weighs that many times."""

    def __init__(self) -> None:
        self.weight = 0

    def fields(self, given: dict[str, Any], _: str = "") -> dict[str, Any]:
        checked = {}
        for name, value in given.items():
            field, check = _CHECKS[name]
            checked[name] = value if value is None else check(self, value, field)
        return checked

    def _weigh(self, size: int) -> None:
        self.weight += size
        if self.weight > limits.MAX_REQUEST_BYTES:
            raise too_large("input", f"{limits.MAX_REQUEST_BYTES >> 20} MiB")

    def text(self, value: str, field: str, limit: int = limits.MAX_TEXT_CHARACTERS) -> str:
        if len(value) > limit:
            raise too_large(field, f"{limit:,} characters")
        self._weigh(len(value))
        return storable(value)

    def title(self, value: str, field: str) -> str:
        return self.text(value, field, limits.MAX_TITLE_CHARACTERS)

    def metadata(self, value: Any, field: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise invalid(field, "must be a JSON object")
        _measure(value, field)
        try:
            text = json_text.encode(value)
        except UnicodeEncodeError:
            text = None
        # Repairing is many times slower than encoding, and seldom needed.
        if text is None or b"\\u0000" in text:
            value = storable(value)
            text = json_text.encode(value)
        size = len(text)
        if size > MAX_METADATA_BYTES:
            raise oversized(field)
        self._weigh(size)
        return value

    def items(self, values: list[dict[str, Any]], field: str) -> list[dict[str, Any]]:
        checked = [self.fields(value) for value in _few(values, field)]
        key = "task_id" if field == "tasks" else "session_id"
        if len({item[key] for item in checked}) < len(checked):
            ((repeated, _),) = Counter(item[key] for item in checked).most_common(1)
            raise invalid(field, f"names {repeated!r} twice")
        return checked


_Check = Callable[[_Checker, Any, str], Any]


def _plain(check: Callable[[Any, str], Any]) -> _Check:
    return lambda _, value, field: check(value, field)


_NAMES_BY_CHECK: list[tuple[_Check, str]] = [
    (
        _plain(identifier),
        "conversation_id run_id session_id turn_id message_id task_id approval_id anomaly_id request_id claim_id "
        "tenant name token_id "
        "agent_id member_id from_member_id to_member_id owner_member_id parent_session_id replaces_session_id "
        "originating_message_id continued_from_run_id",
    ),
    (_plain(identifiers), "labels message_ids blocked_by"),
    (_plain(within(1, limits.MAX_LEASE_SECONDS)), "lease_seconds"),
    (_plain(within(1, limits.MAX_WAKES)), "limit"),
    (_plain(within(0, limits.MAX_WAIT_SECONDS)), "wait_seconds"),
    (_plain(_delay), "retry_after_seconds"),
    (_plain(_delays), "retry_delays_seconds"),
    (_plain(within(1, GRAPHQL_MAX_INT)), "wake_budget"),
    (_plain(within(1, delegation.MAX_SECONDS)), "expires_in_seconds"),
    (_plain(_some_identifiers), "agent_ids"),
    (_Checker.title, "title subject"),
    (_Checker.text, "goal summary reason error text description output content feedback"),
    (_Checker.metadata, "metadata metadata_patch"),
    (_Checker.items, "workers tasks"),
    (_Checker.fields, "as_turn turn"),
    # GraphQL has checked these in full.
    (
        lambda _, value, field: value,
        "starting cancel_live_run approval_policy outcome status decision if_paused_by role requires_approval",
    ),
]
_CHECKS = {name: (_camel_case(name), check) for check, names in _NAMES_BY_CHECK for name in names.split()}


def check(given: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """A mutation's input as it will be stored and the size of its texts, or a refusal that names the field."""
    checker = _Checker()
    return checker.fields(given), checker.weight
