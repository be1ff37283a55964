"""Finding the statements that db/ declares, and telling them again in the SQL that PostgreSQL ran."""

import importlib
import pkgutil
import re
from functools import cache

from runroster import db
from runroster.db.engine.statements import Statement


def declared():
    """The name and value of everything at the top of a module, and of the items of lists and dicts there."""
    for module in pkgutil.walk_packages(db.__path__, "runroster.db."):
        for name, value in vars(importlib.import_module(module.name)).items():
            items = (
                value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            )
            for item in items if name != "__builtins__" else ():
                yield f"{module.name}.{name}", item


def _plain(text):
    return " ".join(re.sub(r"\$\d+", "$", text).split())


@cache
def _on_tables():
    found = {value: name for name, value in declared() if isinstance(value, Statement)}
    return {
        _plain(statement.compiled.text).removeprefix("WITH ").removeprefix("RECURSIVE "): name
        for statement, name in found.items()
        if statement.compiled.tables
    }


def not_among(texts):
    """The names of the statements on tables that are no part of any of these texts."""
    whole = "\n".join(map(_plain, set(texts)))
    return sorted(name for text, name in _on_tables().items() if text not in whole)


def name_of(text):
    """For a failure's message."""
    text = _plain(text)
    names = [name.removeprefix("runroster.db.") for own, name in _on_tables().items() if own in text]
    return " + ".join(names) or f"... {text[-120:]}"
