import pytest

pytest.register_assert_rewrite(f"{__package__}.readings", f"{__package__}.work_rules")
