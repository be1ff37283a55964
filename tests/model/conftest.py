import pytest

_WITH_ASSERTIONS = ("claim_rules", "listings", "logs", "machine", "promises", "readings", "token_rules")
pytest.register_assert_rewrite(*(f"{__package__}.{name}" for name in _WITH_ASSERTIONS))
