"""Times as people type them."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from runroster.cli import durations, terminal
from runroster.db.errors import Refusal

DAY = 86_400


@pytest.fixture
def in_tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[
            ("90", 90),
            ("30m", 1800),
            ("1.5h", 5400),
            ("1h30m", 5400),
            ("1H 30M", 5400),
            (" 2 Days ", 2 * DAY),
        ],
        *[("2w", 14 * DAY), ("6mo", 180 * DAY), ("1 year", 365 * DAY)],
    ],
)
def test_a_length_of_time_is_read_however_it_is_spelt(text, seconds):
    assert durations.seconds(text, "--for") == seconds


@pytest.mark.parametrize("text", ["", "d", "-1d", "0s", "1h30", "1,5h", "1 fortnight", "101y", "6M"])
def test_a_length_that_is_unclear_or_out_of_range_is_refused(text):
    with pytest.raises(Refusal, match=r"^--for "):
        durations.seconds(text, "--for")


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2027-01-03", "2027-01-02T15:00"),
        ("2027-01-03 15:04", "2027-01-03T06:04"),
        ("2027-01-03t15:04:05z", "2027-01-03T15:04:05"),
        ("2027-01-03T15:04-02:00", "2027-01-03T17:04"),
        (terminal.moment("2027-01-03T15:04:05.000000+00:00"), "2027-01-03T15:04:05"),
    ],
)
def test_a_moment_is_local_unless_it_says_otherwise(in_tokyo, text, utc):
    assert durations.moment(text, "--since") == datetime.fromisoformat(utc).replace(tzinfo=UTC)


@pytest.mark.parametrize("text", ["7d", "7 days ago", "1W AGO"])
def test_a_length_is_a_moment_so_long_ago(text):
    earliest = datetime.now(UTC) - timedelta(days=7)
    assert earliest <= durations.moment(text, "--since") <= datetime.now(UTC) - timedelta(days=7)


def test_yesterday_begins_at_local_midnight(in_tokyo):
    began = durations.moment("Yesterday", "--since")
    assert (began.hour, began.minute, (datetime.now(UTC) - began).days) == (15, 0, 1)
