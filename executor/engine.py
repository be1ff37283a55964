"""The way in for a server: from the text of a document to a cached operation."""

from functools import partial

import strawberry

from . import caches, documents
from .limits import Limits
from .operations import Operation

_OPERATION_BYTES = 2_000


class Engine:
    def __init__(self, schema: strawberry.Schema, limits: Limits) -> None:
        self._schema = schema._schema
        self._limits = limits
        self._cache: caches.Cache[Operation] = caches.Cache(limits.cache_bytes)

    @property
    def cached_bytes(self) -> int:
        """An estimate, from above, of the memory that documents and plans hold."""
        return self._cache.size

    def prepare(self, query: str, operation_name: str | None = None) -> Operation:
        """Raises RequestError if the document is invalid or over a limit."""
        key = (query, operation_name)
        operation = self._cache.get(key)
        if operation is None:
            document = documents.read(self._schema, query, self._limits)
            grew = partial(self._cache.grow, key)
            operation = Operation(self._schema, document, operation_name, self._limits, grew)
            self._cache.add(key, operation, _OPERATION_BYTES + document.size + len(operation_name or ""))
        return operation
