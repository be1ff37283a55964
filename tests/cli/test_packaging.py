"""An editable install finds every file, so only this shows when a wheel would leave one out."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_lists_every_file_of_the_source():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {name: ROOT.joinpath(*name.split(".")[1:]) for name in settings["packages"]}
    listed = {
        file
        for name, folder in folders.items()
        for pattern in ["*.py", *settings["package-data"].get(name, [])]
        for file in folder.glob(pattern)
    }
    present = {
        file
        for folder in folders.values()
        if folder != ROOT
        for file in folder.rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert present - listed == set()
