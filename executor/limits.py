"""What one request may cost."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    depth: int = 20
    """Fields within fields, counted through fragments."""

    tokens: int = 10_000
    """Tokens in a document. With fragments written out it may have as many selections."""

    characters: int = 512 * 1024
    """Length of a document. One token can be megabytes long, and the lexer reads it in Python."""

    operations: int = 50
    """Operations in a document. Validation walks the fragments again for each of them."""

    variable_values: int = 50_000
    """List items and input fields in all variables together. A custom scalar counts as one."""

    mutations: int = 50
    """Root fields of one mutation."""

    objects: int = 100_000
    """Objects in an answer. Values from ordinary resolvers, as in introspection, have the same limit."""

    answer_bytes: int = 16 * 1024 * 1024
    """Size of an answer as JSON, estimated while it is built."""

    cache_bytes: int = 16 * 1024 * 1024
    """Memory kept for documents and their plans."""
