"""How many requests, sockets and subscriptions a process takes, and how many of them from one party."""

from ..db.actors import Party
from ..db.engine.shares import Quota, Slots
from ..db.errors import Code, Refusal
from ..executor import Operation
from ..resolvers.budgets.accounts import Account, Budgets
from .settings import Settings

# Subscriptions and waiting claims keep their documents and variables for as long as they like. Waiting for that
# memory would be no use, so they have a budget apart from the bytes in flight, and are refused when it is spent.
LEAST_LASTING_BYTES = 64 * 1024 * 1024
LASTING_BYTES_PER_SOCKET = 32 * 1024
# What a subscription takes beside those, from the growth of a process with thousands of them.
SUBSCRIPTION_BYTES = 8 * 1024


def busy() -> Refusal:
    return Refusal(Code.UNAVAILABLE, "The server has too many requests in flight. Retry shortly.")


class Admission:
    def __init__(self, budgets: Budgets, settings: Settings) -> None:
        self.budgets = budgets
        self.requests = Slots.above(settings.max_requests)
        budgets.pace.in_flight = self.requests.by_family
        self.sockets = Quota.above(settings.max_sockets)
        most_lasting = max(settings.max_sockets, settings.max_waiting_claims // 2)
        self.lasting = Quota.above(max(LEAST_LASTING_BYTES, LASTING_BYTES_PER_SOCKET * most_lasting))
        self._refusals = Quota.above(2 * settings.max_requests)
        # A document counts once for a family. Each has the party that it counts for, and its number of users.
        self._documents: dict[tuple[str, Operation], tuple[Party, int]] = {}

    async def pace_refusal(self, party: Party) -> bool:
        """Refusing takes the event loop's time too, so it waits its turn. Returns False if too many wait already."""
        if not self._refusals.try_to_take(party):
            return False
        try:
            await Account(self.budgets, party).take_turn()
        finally:
            self._refusals.give_back(party)
        return True

    def admit_lasting(self, party: Party, size: int, operation: Operation) -> None:
        key = party.family, operation
        payer, users = self._documents.get(key, (party, 0))
        if not self.lasting.try_to_take(party, size if users else size + operation.size):
            raise Refusal(
                Code.UNAVAILABLE,
                "There are too many subscriptions and waiting claims. End some, or retry later.",
            )
        self._documents[key] = payer, users + 1

    def release_lasting(self, party: Party, size: int, operation: Operation) -> None:
        key = party.family, operation
        payer, users = self._documents.pop(key)
        self.lasting.give_back(party, size)
        if users > 1:
            self._documents[key] = payer, users - 1
        else:
            self.lasting.give_back(payer, operation.size)


class Ticket(Account):
    """The account of an operation that has just taken a place among `Admission.requests`."""

    __slots__ = ("_admission", "_has_place", "_lasting", "operation")

    operation: Operation

    def __init__(self, admission: Admission, party: Party) -> None:
        Account.__init__(self, admission.budgets, party)
        self._admission = admission
        self._has_place = True
        self._lasting: int | None = None

    def make_lasting(self, own_bytes: int = 0) -> None:
        """Moves what it uses to the budget for that, or refuses."""
        if self._lasting is None:
            size = own_bytes + max(1, self.used - self.document_bytes)
            self._admission.admit_lasting(self.party, size, self.operation)
            self._lasting = size
            self.keep(0)

    def note_waiting(self, is_waiting: bool) -> None:
        """A claim that only waits has no place among the requests. It gets one again whether or not there is room."""
        if is_waiting:
            self.make_lasting()
            self._leave_place()
        else:
            self._admission.requests.take(self.party)
            self._has_place = True

    def note_subscribed(self) -> None:
        """With no place, it has no free memory either."""
        self._leave_place()
        self.free = self.used = 0

    def close(self) -> None:
        Account.close(self)
        self._leave_place()
        if self._lasting is not None:
            self._admission.release_lasting(self.party, self._lasting, self.operation)
            self._lasting = None

    def _leave_place(self) -> None:
        if self._has_place:
            self._has_place = False
            self._admission.requests.release(self.party)
