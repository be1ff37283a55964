"""Lengths of time and moments as people type them: `90`, `1h`, `2 days`, `1h30m`, `2027-01-03`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from ..db import errors

_UNITS = {
    1: ("", "s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86_400: ("d", "day", "days"),
    7 * 86_400: ("w", "week", "weeks"),
    30 * 86_400: ("mo", "month", "months"),
    365 * 86_400: ("y", "yr", "year", "years"),
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([a-z]*)\s*")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LONGEST = 100 * 365 * 86_400


def seconds(text: str, option: str, *, needs_unit: bool = False, deletes: bool = False) -> int:
    """A bare number is seconds and `m` is minutes, unless a mistake about that would cost too much."""
    cleaned = text.strip().lower()
    if found := re.fullmatch(r"([0-9.]+)\s*M", text.strip(), re.IGNORECASE if deletes else 0):
        raise errors.invalid(option, f"could mean minutes or months: write {found[1]}min or {found[1]}mo")
    parts = _PART.findall(cleaned)
    is_known = bool(parts) and not _PART.sub("", cleaned) and all(unit in _SECONDS for _, unit in parts)
    if not is_known or ((needs_unit or len(parts) > 1) and not all(unit for _, unit in parts)):
        raise errors.invalid(option, f"must be a length of time such as 30min, 12h or 7d, not {text!r}")
    total = round(sum(float(number) * _SECONDS[unit] for number, unit in parts))
    if not 1 <= total <= _LONGEST:
        raise errors.invalid(option, "must be from 1 second to 100 years")
    return total


def moment(text: str, option: str) -> datetime:
    """A date or time, which is local unless it has an offset, or a length of time before now."""
    cleaned = text.strip().lower()
    if cleaned in _DAYS_AGO:
        cleaned = str(date.today() - timedelta(days=_DAYS_AGO[cleaned]))
    # The commands print times with this word, and people paste them back.
    stamp = re.sub(r"\s*utc$", "z", cleaned).upper()
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(stamp).astimezone(UTC)
    try:
        length = seconds(re.sub(r"(?i)ago\s*$", "", text), option, needs_unit=True)
    except errors.Refusal:
        raise errors.invalid(
            option, f"must be like 1h, 7d, 2027-01-03 or 2027-01-03T15:04, not {text!r}"
        ) from None
    return datetime.now(UTC) - timedelta(seconds=length)
