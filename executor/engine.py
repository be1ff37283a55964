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
        return self.cached(query, operation_name) or self.remember(
            query, operation_name, self.read(query, operation_name)
        )

    def cached(self, query: str, operation_name: str | None) -> Operation | None:
        return self._cache.get((query, operation_name))

    def read(self, query: str, operation_name: str | None) -> Operation:
        """The slow part of `prepare`, which may run in another thread."""
        document = documents.read(self._schema, query, self._limits)
        grew = partial(self._cache.grow, (query, operation_name))
        return Operation(self._schema, document, operation_name, self._limits, grew)

    def remember(self, query: str, operation_name: str | None, operation: Operation) -> Operation:
        """Returns the operation to use, which is another if that was read meanwhile."""
        if known := self.cached(query, operation_name):
            return known
        size = _OPERATION_BYTES + operation.document.size + len(operation_name or "")
        self._cache.add((query, operation_name), operation, size)
        return operation
