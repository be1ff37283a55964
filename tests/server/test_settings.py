import os
from dataclasses import fields
from pathlib import Path

import pytest

from runroster.db.errors import Refusal
from runroster.server.settings import Settings


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RUNROSTER_")]:
        monkeypatch.delenv(name)


def test_an_empty_variable_counts_as_unset(monkeypatch):
    monkeypatch.setenv("RUNROSTER_POOL_SIZE", "")
    assert Settings.from_environment("url") == Settings("url")


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("pool_size", " 25\r", 25),
        ("drain_seconds", "0", 0),
        ("log_level", "WARNING", "warning"),
        ("cors_origins", "*", ("*",)),
        (
            "cors_origins",
            "HTTPS://A.example:443/, http://[::1]:8080",
            ("https://a.example", "http://[::1]:8080"),
        ),
    ],
)
def test_values_are_read_as_people_type_them(monkeypatch, name, text, value):
    monkeypatch.setenv(f"RUNROSTER_{name.upper()}", text)
    assert getattr(Settings.from_environment("url"), name) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("RUNROSTER_POOL_SIZE", "0"),
        ("RUNROSTER_MAX_SOCKETS", "many"),
        ("RUNROSTER_DRAIN_SECONDS", "-1"),
        ("RUNROSTER_LOG_LEVEL", "loud"),
        ("RUNROSTER_CORS_ORIGINS", "tools.example"),
        ("RUNROSTER_CORS_ORIGINS", "https://tools.example/app"),
    ],
)
def test_a_bad_value_is_refused_by_name(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(Refusal, match=rf"^{name} must be .+, not '{text}'\.$"):
        Settings.from_environment("url")


def test_the_manual_lists_every_variable():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text("utf-8")
    assert [
        field.name for field in fields(Settings) if f"`RUNROSTER_{field.name.upper()}`" not in manual
    ] == []
