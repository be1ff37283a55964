"""One budget for the bytes in flight: requests being read, rows, and answers being built or waiting to be sent.

An operation holds more and more as it goes, and waits when there is no room. Several could then wait for each other
for ever, each holding a part. So the largest holder is left out of every count. It can always go on to its end, and
then another is the largest. A process therefore holds at most the budget and one operation.
"""

import asyncio
from operator import attrgetter
from typing import Protocol

from ...db.actors import Party
from ...db.engine.shares import FairQueue

_MIB = 1024 * 1024
MEMBER_BYTES = 64 * _MIB
FAMILY_BYTES = 88 * _MIB
PROCESS_BYTES = 112 * _MIB
# The end of each share is for operations that hold something already, so that they finish before more begin. The
# shares above lie further apart than this, so that a full one keeps nobody else from beginning.
FINISHING_BYTES = 16 * _MIB


class Holder(Protocol):
    party: Party
    held: int


_held = attrgetter("held")


class _Share:
    """What a member, a family or the whole process holds."""

    __slots__ = ("capacity", "held", "holders", "known_largest")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.held = 0
        self.holders: dict[Holder, None] = {}
        self.known_largest: Holder | None = None

    def largest(self) -> Holder:
        if self.known_largest is None:
            self.known_largest = max(self.holders, key=_held)
        return self.known_largest

    def has_room(self, holder: Holder, more: int, capacity: int) -> bool:
        if self.held + more <= capacity:
            return True
        largest = self.largest()
        return largest is holder or self.held + more - max(largest.held, holder.held + more) <= capacity

    def is_open(self) -> bool:
        capacity = self.capacity - FINISHING_BYTES
        return self.held <= capacity or self.held - self.largest().held <= capacity

    def note_change(self, holder: Holder, change: int) -> None:
        self.held += change
        if holder.held:
            self.holders[holder] = None
        else:
            del self.holders[holder]
        if self.known_largest is holder and change < 0:
            self.known_largest = None
        elif self.known_largest is not None and holder.held > self.known_largest.held:
            self.known_largest = holder


_Wish = tuple[Holder, int, asyncio.Future[None]]


class Memory:
    def __init__(self) -> None:
        self._process = _Share(PROCESS_BYTES)
        self._families: dict[str, _Share] = {}
        self._members: dict[Party, _Share] = {}
        # Those who wait: to hold more, and to hold anything at all.
        self._growing: list[_Wish] = []
        self._beginning: FairQueue[_Wish] = FairQueue()
        self._will_grant = False

    @property
    def held(self) -> int:
        return self._process.held

    def has_room(self, holder: Holder, more: int) -> bool:
        party = holder.party
        if self._process.held + more <= MEMBER_BYTES - FINISHING_BYTES and not self._beginning.families:
            return True
        if not holder.held and (
            party in self._beginning.families.get(party.family, ()) or not self._is_open(party)
        ):
            return False
        return all(share.has_room(holder, more, share.capacity) for share in self._shares(party))

    def is_overdrawn(self, holder: Holder) -> bool:
        """Whether sizes that were known only afterwards have taken it far past its share."""
        return self._process.held > 2 * MEMBER_BYTES and not all(
            share.has_room(holder, 0, 2 * share.capacity) for share in self._shares(holder.party)
        )

    def change(self, holder: Holder, change: int) -> None:
        """Adds to what it holds, whether or not there is room, or takes from that."""
        if not change:
            return
        party = holder.party
        holder.held += change
        member = self._members.get(party) or self._members.setdefault(party, _Share(MEMBER_BYTES))
        family = self._families.get(party.family) or self._families.setdefault(
            party.family, _Share(FAMILY_BYTES)
        )
        for share in (member, family, self._process):
            share.note_change(holder, change)
        if not member.held:
            del self._members[party]
            if not family.held:
                del self._families[party.family]
        if change < 0 and (self._growing or self._beginning.families):
            self._grant_soon()

    def wish(self, holder: Holder, more: int) -> asyncio.Future[None]:
        """Done once it holds that much more. One that holds nothing yet must ask for little."""
        granted = asyncio.get_running_loop().create_future()
        if holder.held:
            self._growing.append((holder, more, granted))
        else:
            self._beginning.push(holder.party, (holder, more, granted))
            self._grant_soon()
        return granted

    def _shares(self, party: Party) -> list[_Share]:
        """Those of its shares that hold anything."""
        shares = self._members.get(party), self._families.get(party.family), self._process
        return [share for share in shares if share is not None and share.held]

    def _is_open(self, party: Party) -> bool:
        return all(map(_Share.is_open, self._shares(party)))

    def _grant_soon(self) -> None:
        if not self._will_grant:
            self._will_grant = True
            asyncio.get_running_loop().call_soon(self._grant)

    def _grant(self) -> None:
        self._will_grant = False
        # A party that holds little goes first, or it would wait behind all the wishes of a greedy one.
        wishes = sorted(
            self._growing, key=lambda wish: [each.held for each in self._shares(wish[0].party)[::-1]]
        )
        self._growing = []
        for holder, more, granted in wishes:
            if granted.cancelled():
                continue
            if self.has_room(holder, more):
                self.change(holder, more)
                granted.set_result(None)
            else:
                self._growing.append((holder, more, granted))
        while entry := self._beginning.pop(self._is_open):
            holder, more, granted = entry[1]
            if not granted.cancelled():
                self.change(holder, more)
                granted.set_result(None)
