"""The kinds of noise. Each goes on until it is cancelled."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from typing import NamedTuple
from uuid import uuid4

from runroster.resolvers.limits import MAX_REQUEST_BYTES

from .clients import Crowd, Link, body, frame, subscribe
from .scene import TEAMS, mutation


class Noise(NamedTuple):
    name: str
    make: Callable[[Crowd], Awaitable[None]]
    # Whether it uses the tokens that the noisy one has made.
    many_tokens: bool = False
    # A Conversation that is locked meanwhile. The quiet Conversation then has the noisy token too.
    locks: str | None = None


def _texts(first: int, run: str = "long") -> bytes:
    return body(f'{{ run(runId: "{run}") {{ messages(first: {first}) {{ nodes {{ text }} }} }} }}')


def _feed(conversation: str, selection: str, after: str = ", afterSequence: 0") -> bytes:
    return body(
        f'subscription {{ conversationEvents(conversationId: "{conversation}"{after}) {{ {selection} }} }}'
    )


def _message(run: str, text: str = "Go on") -> bytes:
    return body(mutation("sendGroupMessage"), input={"runId": run, "messageId": uuid4().hex, "text": text})


def _aliases(number: int, field: str) -> str:
    return " ".join(f"a{each}: {field}" for each in range(number))


_SMALL = body('{ session(sessionId: "team-1") { ownerRun { runId } } }')
_ROSTER = "members { session { ownerRun { members { memberId } } } }"
_TEXTS_FEED = _feed("long", "run { messages(first: 80) { nodes { text } } }")
_LONG_PING = frame(b'{"type":"ping"}'.ljust(MAX_REQUEST_BYTES))
_LONG_BODY = _SMALL.ljust(MAX_REQUEST_BYTES)


def _asking(connections: int, request: bytes) -> Callable[[Crowd], Awaitable[None]]:
    return lambda crowd: crowd.ask_forever(connections, lambda _: request)


def _sending(sockets: int, data: bytes, with_token: bool = True) -> Callable[[Crowd], Awaitable[None]]:
    async def send(link: Link, _: int) -> None:
        await link.upgrade(with_token)
        await _send_in_parts(link, data)

    return lambda crowd: crowd.each(sockets, send)


async def _send_in_parts(link: Link, data: bytes) -> None:
    for start in range(0, len(data), 256 * 1024):
        await link.send(data[start : start + 256 * 1024])


def _hundred(request: bytes) -> bytes:
    return b"".join(subscribe(number, request) for number in range(100))


async def _unread_answers(crowd: Crowd) -> None:
    await crowd.each(100, lambda link, _: link.send(link.post(_texts(80))))


async def _half_sent_bodies(crowd: Crowd) -> None:
    request = (await crowd.link()).post(_LONG_BODY)[:-1]
    await crowd.each(700, lambda link, _: _send_in_parts(link, request))


async def _long_last_messages(crowd: Crowd) -> None:
    for number in count():
        link = await crowd.link()
        await link.upgrade()
        await link.send(_LONG_PING)
        crowd.outcomes[await link.message()] += 1
        if number % 2:
            link.writer.close()


async def _costly_documents(crowd: Crowd) -> None:
    fields = _aliases(3000, "id")
    await crowd.ask_forever(
        32, lambda _: body(f'query Q{uuid4().hex} {{ run(runId: "team-1") {{ {fields} }} }}')
    )


async def _costly_input(crowd: Crowd) -> None:
    tasks = [{"taskId": f"t{n}", "subject": "Do", "metadata": {"a": [[0.5]] * 20_000}} for n in range(7)]
    await _asking(32, body(mutation("createTasks"), input={"runId": "team-1", "tasks": tasks}))(crowd)


async def _socket_queries(crowd: Crowd) -> None:
    numbers = count()

    async def ask(link: Link, _: int) -> None:
        await link.upgrade()
        while True:
            await link.send(b"".join(subscribe(next(numbers), _SMALL) for _ in range(100)))
            for _ in range(100):
                if (outcome := await link.message()) == "answered":
                    await link.message()
                crowd.outcomes[outcome] += 1

    await crowd.each(100, ask)


def _subscriptions(sockets: int, request: bytes) -> Callable[[Crowd], Awaitable[None]]:
    async def noise(crowd: Crowd) -> None:
        async def follow(link: Link, _: int) -> None:
            await link.upgrade()
            await link.send(_hundred(request))
            await crowd.read_forever(link)

        await asyncio.gather(crowd.each(sockets, follow), crowd.ask_forever(1, lambda _: _message("team-2")))

    return noise


async def _small_writes(crowd: Crowd) -> None:
    await crowd.ask_forever(700, lambda number: _message(f"team-{number % TEAMS}"))


async def _large_writes(crowd: Crowd) -> None:
    await crowd.ask_forever(TEAMS, lambda number: _message(f"team-{number}", "x" * 200_000))


async def _waiting_writers(crowd: Crowd) -> None:
    await crowd.ask_forever(500, lambda _: _message("team-0"))


async def _reads_of_all_sizes(crowd: Crowd) -> None:
    await asyncio.gather(_asking(200, _texts(80))(crowd), _asking(1000, _SMALL)(crowd))


NOISES = [
    Noise("none", lambda crowd: asyncio.Future()),
    Noise("a socket that asks for 16 MB 100 times and does not read", _sending(1, _hundred(_texts(80)))),
    Noise("100 unread subscriptions with 16 MB an Event", _sending(1, _hundred(_TEXTS_FEED))),
    Noise("100 unread HTTP answers of 16 MB", _unread_answers),
    Noise("64 prompt readers of 2.7 MB", _asking(64, _texts(14))),
    Noise("64 prompt readers of 16 MB with emoji", _asking(64, _texts(80, "emoji"))),
    Noise("64 readers of 65,000 objects", _asking(64, body(f'{{ run(runId: "wide") {{ {_ROSTER} }} }}'))),
    Noise("300 half-sent socket messages of 4 MiB", _sending(300, _LONG_PING[:-1])),
    Noise("700 half-sent bodies of 4 MiB", _half_sent_bodies),
    Noise("sockets left open or closed after a message of 4 MiB", _long_last_messages),
    Noise("3,000 sockets that show no token", _sending(3000, _LONG_PING[:16_000], with_token=False)),
    Noise("32 senders of new documents with 3,000 fields", _costly_documents),
    Noise("32 senders of metadata with 280,000 values", _costly_input),
    Noise("small reads on 2,000 connections", _asking(2000, _SMALL)),
    Noise("10,000 small reads at once on 100 sockets", _socket_queries),
    Noise("200,000 subscriptions on 2,000 sockets", _subscriptions(2000, _feed("team-2", "sequence", ""))),
    Noise("5,000 subscriptions that catch up", _subscriptions(50, _feed("wide", "subjects { id }"))),
    Noise("700 small writes at once, to 200 Conversations", _small_writes),
    Noise("200 writers of 200,000 characters", _large_writes),
    Noise("500 writers to a locked Conversation", _waiting_writers, locks="team-0"),
    Noise("1,200 small and large reads with 200 made tokens", _reads_of_all_sizes, many_tokens=True),
]
