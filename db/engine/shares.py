"""Sharing out what a process has only so much of, so that no party can take it all or keep the others waiting."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Self

from ..actors import Party


class FairQueue[T]:
    """Families take turns, and so do the members within each. One member's items keep their order."""

    __slots__ = ("families",)

    def __init__(self) -> None:
        # Whoever comes first in a dict is next. It is empty when the queue is.
        self.families: dict[str, dict[Party, deque[T]]] = {}

    def push(self, party: Party, item: T) -> None:
        self.families.setdefault(party.family, {}).setdefault(party, deque()).append(item)

    def pop(self, may_go: Callable[[Party], bool] | None = None) -> tuple[Party, T] | None:
        for family, members in self.families.items():
            party = next(filter(may_go, members), None)
            if party is None:
                continue
            items = members.pop(party)
            item = items.popleft()
            del self.families[family]
            if items:
                members[party] = items
            if members:
                self.families[family] = members
            return party, item
        return None


class Quota:
    """An amount of which one member may have `for_member`, and one family `for_family`."""

    __slots__ = ("_by_member", "_capacity", "_most_for_family", "_most_for_member", "by_family", "used")

    def __init__(self, for_member: int, for_family: int, capacity: int) -> None:
        self._most_for_member, self._most_for_family, self._capacity = for_member, for_family, capacity
        self._by_member: dict[Party, int] = {}
        self.by_family: dict[str, int] = {}
        self.used = 0

    @classmethod
    def above(cls, for_member: int) -> Self:
        """With an eighth more for the rest of the member's family, and another eighth for everybody else."""
        return cls(for_member, for_member + for_member // 8, for_member + for_member // 4)

    @property
    def is_full(self) -> bool:
        return self.used >= self._capacity

    def has_room(self, party: Party, amount: int = 1) -> bool:
        return (
            self.used + amount <= self._capacity
            and self.by_family.get(party.family, 0) + amount <= self._most_for_family
            and self._by_member.get(party, 0) + amount <= self._most_for_member
        )

    def take(self, party: Party, amount: int = 1) -> None:
        """Takes it whether or not there is room."""
        self.used += amount
        self._by_member[party] = self._by_member.get(party, 0) + amount
        self.by_family[party.family] = self.by_family.get(party.family, 0) + amount

    def try_to_take(self, party: Party, amount: int = 1) -> bool:
        if has_room := self.used + amount <= self._most_for_member or self.has_room(party, amount):
            self.take(party, amount)
        return has_room

    def give_back(self, party: Party, amount: int = 1) -> None:
        self.used -= amount
        if left := self._by_member.pop(party) - amount:
            self._by_member[party] = left
        if left := self.by_family.pop(party.family) - amount:
            self.by_family[party.family] = left


class Slots(Quota):
    """A quota of places that can be waited for. Those who wait take turns."""

    __slots__ = ("_waiting",)

    def __init__(self, for_member: int, for_family: int, capacity: int) -> None:
        super().__init__(for_member, for_family, capacity)
        self._waiting: FairQueue[asyncio.Future[None]] = FairQueue()

    async def acquire(self, party: Party) -> None:
        if self.try_to_take(party):
            return
        given = asyncio.get_running_loop().create_future()
        self._waiting.push(party, given)
        try:
            await given
        except asyncio.CancelledError:
            if not given.cancelled():
                self.release(party)
            raise

    def release(self, party: Party) -> None:
        self.give_back(party)
        while self._waiting.families and (entry := self._waiting.pop(self.has_room)):
            waiter, given = entry
            if not given.cancelled():
                self.take(waiter)
                given.set_result(None)
