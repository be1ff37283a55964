"""How a repeated mutation is recognised: by the ids of what it creates, or by its requestId."""

from typing import Any

from sqlalchemy import LargeBinary, Table, func, select
from sqlalchemy.dialects.postgresql import insert

from ..errors import Code, Refusal
from ..json_text import fingerprint
from ..tables import requests
from .statements import CONVERSATION_ID, RUN_ID, Expression, Statement, param
from .writes import Write

INPUT_HASH = param("input_hash", LargeBinary)

_REMEMBER = Statement(
    insert(requests)
    .values(
        conversation_id=CONVERSATION_ID, run_id=RUN_ID, request_id=param("request_id"), input_hash=INPUT_HASH
    )
    .on_conflict_do_nothing()
    .returning(requests.c.request_id)
)
_RECALL = Statement(
    select(requests.c.input_hash).where(
        requests.c.conversation_id == CONVERSATION_ID,
        requests.c.run_id == RUN_ID,
        requests.c.request_id == param("request_id"),
    )
)


def stored_hash(table: Table) -> Expression:
    """The fingerprint of the row that the key's parameters name: null with no such row, empty if imported."""
    twin = table.alias("twin")
    query = select(func.coalesce(twin.c.input_hash, func.decode("", "hex")))
    query = query.where(*(twin.c[column.name] == param(column.name) for column in table.primary_key))
    return query.scalar_subquery().label("stored_hash")


def conflict(field: str, identifier: str, **facts: Any) -> Refusal:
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


async def is_repeat(write: Write, request_id: str | None, run_id: str = "", /, **input: Any) -> bool:
    """Whether this request was applied before. If not, it is remembered, even if it turns out a no-op."""
    if request_id is None:
        return False
    # As pairs, because for an update null differs from left out.
    input_hash = fingerprint(input=sorted(input.items()))
    if await write.one(_REMEMBER, run_id=run_id, request_id=request_id, input_hash=input_hash):
        return False
    stored = await write.one(_RECALL, run_id=run_id, request_id=request_id)
    return is_replay(stored["input_hash"], input_hash, "requestId", request_id)
