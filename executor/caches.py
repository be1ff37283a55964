"""A least-recently-used cache, bounded in bytes, whose entries may grow."""

from collections import OrderedDict
from collections.abc import Hashable


class Cache[T]:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self.size = 0

    def get(self, key: Hashable) -> T | None:
        value = self._values.get(key)
        if value is not None:
            self._values.move_to_end(key)
        return value

    def add(self, key: Hashable, value: T, size: int) -> None:
        self._values[key] = value
        self._sizes.setdefault(key, 0)
        self.grow(key, size)

    def grow(self, key: Hashable, size: int) -> None:
        if key not in self._sizes:
            return
        self._sizes[key] += size
        self.size += size
        # One huge entry must not push out all the others.
        if self._sizes[key] > self._capacity // 2:
            self._evict(key)
        while self.size > self._capacity:
            self._evict(next(iter(self._values)))

    def _evict(self, key: Hashable) -> None:
        del self._values[key]
        self.size -= self._sizes.pop(key)
