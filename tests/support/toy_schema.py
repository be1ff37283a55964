"""A small schema with every kind of field that the executor runs, and data that fails in places."""

import asyncio
import datetime
import enum
from dataclasses import dataclass, field
from typing import Annotated, NewType

import msgspec
import strawberry
from strawberry.tools import merge_types

from runroster.executor import (
    LimitExceeded,
    Parents,
    Typed,
    Value,
    Vector,
    build_schema,
    root_field,
    vector_attribute,
    vector_field,
)

Json = NewType("Json", object)
LazyBook = Annotated["Book", strawberry.lazy("support.toy_schema")]


class Broken(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.extensions = {"code": "BROKEN"}


@dataclass
class Context:
    waits: bool = True
    """Whether resolvers suspend. If none does, graphql-core's choice of errors is fixed as well."""
    effects: list = field(default_factory=list)
    calls: list = field(default_factory=list)

    def deliver(self, result, as_future=False):
        if not self.waits:
            return result
        if not as_future:
            return asyncio.sleep(0, result)
        future = asyncio.get_running_loop().create_future()
        future.get_loop().call_soon(lambda: future.done() or future.set_result(result))
        return future


def author(number):
    return {"id": f"a{number}", "number": number, "name": f"Author {number}"}


def book(number):
    return {
        "id": f"b{number}",
        "number": number,
        "title": f"Book {number}",
        "subtitle": None if number % 2 else "é" * number,
        "genre": ["POETRY", "PROSE", None, "PROSE", "UNHEARD_OF"][number % 5],
        "pages": 2**31 if number == 6 else number * 10,
        "in_print": number % 2 == 0,
        "price": float("nan") if number == 5 else number / 4,
        "printed_at": None if number % 3 == 0 else datetime.datetime(2020, 1, 1 + number % 28),
        "notes": {"n": [number]} if number % 2 else None,
        "isbn": None if number == 7 else number if number == 2 else f"isbn-{number}",
        "tags": [["x", "y"], [], None, ["z", None], ("t",), "no list"][number % 6],
        "grid": [[number, None], [], None if number == 4 else [1]],
    } | ({} if number == 3 else {"shelf": "top"})


def thing(number):
    if number % 7 == 6:
        return Broken(f"thing {number}")
    if number % 7 == 5:
        return None
    return Typed("Book", book(number)) if number % 2 else Typed("Author", author(number))


@strawberry.enum
class Genre(enum.StrEnum):
    POETRY = "POETRY"
    PROSE = "PROSE"


@strawberry.input
class Range:
    at_least: int
    at_most: int | None = None


@strawberry.input
class Filter:
    title_prefix: str | None = None
    genres: list[Genre] | None = None
    page_ranges: list[Range] | None = None
    in_print: bool = True
    extra: Json | None = None


@strawberry.interface
class Node:
    id: strawberry.ID

    @vector_field()
    @staticmethod
    def related(nodes: Parents, context: Context, shift: int = 1) -> Vector[Node | None]:
        return context.deliver([thing(node["number"] + shift) for node in nodes])


def _books(parents: Parents, context: Context, first: int = 3) -> Vector[list[LazyBook]]:
    context.calls.append(len(parents))
    pages = [[book((parent["number"] + index) % 9) for index in range(first)] for parent in parents]
    return context.deliver(pages, as_future=True)


@strawberry.type
class Author(Node):
    name: str
    books = vector_field(description="Made from a plain function.")(_books)
    motto: str | None = vector_attribute(
        lambda rows, _: [Broken("motto") if row["number"] % 3 == 0 else "Onward" for row in rows]
    )
    age: int = vector_attribute(
        lambda rows, context: context.deliver([Broken("age") if row["number"] == 2 else 40 for row in rows])
    )

    @vector_field()
    @staticmethod
    def drafts(authors: Parents, context: Context) -> Vector[list[LazyBook | None] | None]:
        return context.deliver([[book(row["number"]), None, Broken("draft"), book(7)] for row in authors])

    @vector_field()
    @staticmethod
    def agent(authors: Parents, context: Context) -> Vector[str | None]:
        raise Broken("agent")

    @vector_field()
    @staticmethod
    def text(authors: Parents, context: Context, length: int = 1) -> Vector[str]:
        return ["x" * length] * len(authors)

    @strawberry.field
    def ordinary(self, times: int = 2) -> str:
        return "o" * times


@strawberry.type
class Book(Node):
    title: str
    subtitle: str | None
    genre: Genre | None
    pages: int | None
    in_print: bool
    price: float | None
    printed_at: datetime.datetime | None
    notes: Json | None
    isbn: str
    tags: list[str] | None
    grid: list[list[int | None]] | None
    shelf: str | None

    @vector_field()
    @staticmethod
    def author(books: Parents, context: Context) -> Vector[Author]:
        return context.deliver([None if row["number"] == 8 else author(row["number"] % 4) for row in books])

    @vector_field()
    @staticmethod
    def editor(books: Parents, context: Context) -> Vector[Author | None]:
        return tuple(author(row["number"]) if row["number"] % 2 else None for row in books)


Result = Annotated[Author | Book, strawberry.union("Result")]


@strawberry.type
class Query:
    @root_field()
    @staticmethod
    def author(context: Context, number: int) -> Value[Author | None]:
        return context.deliver(author(number))

    @root_field()
    @staticmethod
    def authors(context: Context, first: int = 4) -> Value[list[Author]]:
        return context.deliver([author(number) for number in range(first)], as_future=True)

    @root_field()
    @staticmethod
    def book(context: Context, number: int = 1) -> Value[Book]:
        return book(number)

    @root_field()
    @staticmethod
    def nodes(context: Context) -> Value[list[Node | None]]:
        return context.deliver([thing(number) for number in range(8)])

    @root_field()
    @staticmethod
    def search(context: Context, first: int = 5) -> Value[list[Result] | None]:
        return [thing(number) for number in range(first)]

    @root_field()
    @staticmethod
    def echo(
        context: Context,
        book_filter: Annotated[Filter | None, strawberry.argument(description="Any filter.")] = None,
        ids: list[strawberry.ID] | None = None,
        genre: Genre = Genre.PROSE,
        page_size: int | None = 50,
    ) -> Value[Json]:
        return {"book_filter": book_filter, "ids": ids, "genre": genre, "page_size": page_size}


@strawberry.type
class Receipt:
    author: Author

    @vector_field()
    @staticmethod
    def effects_so_far(receipts: Parents, context: Context) -> Vector[int]:
        return context.deliver([len(context.effects)] * len(receipts))


def _write(context, number):
    context.effects.append(number)
    if number == 3:
        raise Broken("write")
    if number < 0:
        raise LimitExceeded("Too much.")
    return context.deliver({"author": author(number)})


@strawberry.type
class Writes:
    @root_field()
    @staticmethod
    def write(context: Context, number: int) -> Value[Receipt | None]:
        return _write(context, number)


@strawberry.type
class StrictWrites:
    @root_field()
    @staticmethod
    def must_write(context: Context, number: int) -> Value[Receipt]:
        return _write(context, number)


@strawberry.type
class Subscription:
    @root_field()
    @staticmethod
    async def published(context: Context, up_to: int) -> Value[Book]:
        for number in range(up_to):
            yield book(number)


schema = build_schema(
    query=Query,
    mutation=merge_types("Mutation", (Writes, StrictWrites)),
    subscription=Subscription,
    scalar_map={Json: strawberry.scalar(name="Json", serialize=lambda v: v, parse_value=lambda v: v)},
)


async def in_dicts(execution):
    """The execution's result, with its objects as a client would decode them."""
    result = await execution
    result.data = msgspec.to_builtins(result.data)
    return result
