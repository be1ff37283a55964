from datetime import UTC, datetime, timedelta

from hypothesis import example, given
from hypothesis import strategies as st

from runroster.db import times


@given(st.datetimes(timezones=st.just(UTC)))
@example(datetime(1999, 12, 31, 23, 59, 59, tzinfo=UTC))
@example(datetime(2027, 1, 2, 3, 4, 5, 100_000, tzinfo=UTC))
def test_a_time_is_rfc_3339_with_six_fraction_digits(time):
    microseconds = (time - datetime(2000, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)
    assert times.rfc3339(microseconds) == time.isoformat(timespec="microseconds")
