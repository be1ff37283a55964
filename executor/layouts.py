"""What the objects of an answer are made of. Only msgspec can encode them.

A Struct is built in C from all its values at once, which gains 9% on the benchmark's timeline over filling dicts. But
each list of keys needs a class, and only the garbage collector frees a class. So a process makes a limited number of
them and keeps them, and objects with any other keys are dicts.
"""

from collections.abc import Callable
from operator import getitem, setitem
from typing import Any, NamedTuple

import msgspec

MOST_CLASSES = 1_000
MOST_KEYS = 32
_MOST_CHARACTERS = 1_000


class Layout(NamedTuple):
    # Makes an object from a value for each key.
    make: Callable[..., Any]
    # The name by which `read` and `write` know each key.
    slots: tuple[str, ...]
    read: Callable[[Any, str], Any]
    write: Callable[[Any, str, Any], None]


_structs: dict[tuple[str, ...], Layout] = {}


def of_dicts(keys: tuple[str, ...]) -> Layout:
    return Layout(lambda *values: dict(zip(keys, values, strict=True)), keys, getitem, setitem)


def quickest(keys: tuple[str, ...]) -> Layout:
    if keys not in _structs:
        if len(_structs) >= MOST_CLASSES or len(keys) > MOST_KEYS or sum(map(len, keys)) > _MOST_CHARACTERS:
            return of_dicts(keys)
        # A key such as `__class__` could not be an attribute.
        slots = tuple(f"slot_{position}" for position in range(len(keys)))
        struct = msgspec.defstruct("Object", slots, rename=dict(zip(slots, keys, strict=True)))
        _structs[keys] = Layout(struct, slots, getattr, setattr)
    return _structs[keys]
