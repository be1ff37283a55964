"""How a repeated mutation is recognised: by the ids of what it creates, or by its requestId."""

from sqlalchemy import Table, func, select
from sqlalchemy.dialects.postgresql import insert

from ..errors import Code, Refusal
from ..json_text import JsonObject, fingerprint
from ..rows import Row
from ..tables import Expression, requests
from .statements import Query, statement
from .writes import Write


class Twin(Row):
    stored_hash: bytes | None


@statement(tuple[str])
def _remember(conversation_id: str, run_id: str, request_id: str, input_hash: bytes) -> Query:
    return insert(requests).values(locals()).on_conflict_do_nothing().returning(requests.c.request_id)


@statement(Twin)
def _recall(conversation_id: str, run_id: str, request_id: str) -> Query:
    return select(stored_hash(requests, conversation_id, run_id, request_id))


def stored_hash(table: Table, *key: str) -> Expression:
    """The fingerprint of the row with this primary key: null with no such row, and empty if it was imported."""
    twin = table.alias("twin")
    query = select(func.coalesce(twin.c.input_hash, func.decode("", "hex"))).correlate_except(twin)
    query = query.where(*(column == value for column, value in zip(twin.primary_key, key, strict=True)))
    return query.scalar_subquery().label("stored_hash")


def conflict(field: str, identifier: str, **facts: str) -> Refusal:
    return Refusal(
        Code.IDEMPOTENCY_CONFLICT,
        f"{field} {identifier!r} was already used with other input. Repeat the original input, or use a new id.",
        field=field,
        **facts,
    )


def is_replay(stored: bytes | None, input_hash: bytes, field: str, identifier: str) -> bool:
    if stored is not None and stored != input_hash:
        raise conflict(field, identifier)
    return stored is not None


async def is_repeat(write: Write, request_id: str | None, input: JsonObject, run_id: str = "") -> bool:
    """Whether this request was applied before. If not, it is remembered, even if it turns out a no-op."""
    if request_id is None:
        return False
    # As pairs, because for an update null differs from left out.
    input_hash = fingerprint({"input": sorted(input.items())})
    if await write.all(_remember(write.conversation_id, run_id, request_id, input_hash)):
        return False
    twin = await write.one(_recall(write.conversation_id, run_id, request_id))
    return is_replay(twin["stored_hash"], input_hash, "requestId", request_id)
