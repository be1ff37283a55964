"""A noisy neighbour: the server's peak memory, and another Conversation's heartbeats, under each kind of noise."""

import asyncio
import multiprocessing
import resource
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import cycle
from pathlib import Path
from statistics import quantiles
from time import perf_counter

import uvloop

from runroster.db.engine import connections
from runroster.migrations import runner

from ..figures import Figure
from ..stand import Server, Stand
from . import scene
from .clients import LOST, Crowd, Link, body
from .noises import NOISES, Noise

HEARTBEATS_PER_SECOND = 50
PATIENCE_SECONDS = 10
# A server that has grown this far has missed the goal, and the noise stops to spare the machine.
GIVE_UP_MEGABYTES = 1500


def measure(stand: Stand, noises: list[Noise] = NOISES) -> Iterator[Figure]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with stand.empty_database() as url:
        asyncio.run(runner.migrate(url))
        with stand.runroster(url) as server:
            noisy, made = server.token, scene.record(server)
        for noise in noises:
            # Each noise has a new process, because a peak cannot be taken back.
            with stand.runroster(url, RUNROSTER_LOG_LEVEL="warning") as server:
                arguments = noise.name, server.url, made if noise.many_tokens else [noisy], url
                seconds = stand.rounds * stand.seconds
                maker = multiprocessing.get_context("spawn").Process(target=_make, args=[*arguments, seconds])
                quiet = Crowd(server.url, [noisy if noise.locks else server.token])
                delays = uvloop.run(_beat(server, quiet, maker, seconds))
                maker.join()
                if maker.exitcode and _peak_megabytes(server) < GIVE_UP_MEGABYTES:
                    raise SystemExit(f"The noise failed: {noise.name}.")
                peak = _peak_megabytes(server)
            p99, failed = quantiles(delays, n=100)[-1] * 1e3, len(delays) - quiet.outcomes["answered"]
            yield Figure(f"{noise.name}: peak memory", "MB", peak, "goal", 400, at_most=1)
            yield Figure(f"{noise.name}: heartbeat, p99", "ms", p99, "goal", 100, at_most=1)
            yield Figure(f"{noise.name}: heartbeats", "failed", failed, "if all had", len(delays), at_most=0)


def _peak_megabytes(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def _beat(server: Server, quiet: Crowd, maker: multiprocessing.Process, seconds: int) -> list[float]:
    """Each heartbeat's delay. They go out on time, whether or not the earlier ones have been answered."""
    requests, delays = cycle(body(scene.HEARTBEAT, id=name) for name in scene.QUIET), []
    idle: list[Link] = [await quiet.link() for _ in range(10)]
    await asyncio.gather(*(link.ask(next(requests)) for link in idle))

    async def beat() -> None:
        started = perf_counter()
        with suppress(*LOST):
            async with asyncio.timeout(PATIENCE_SECONDS):
                link = idle.pop() if idle else await quiet.link()
                outcome = await link.ask(next(requests))
                quiet.outcomes[outcome] += 1
                idle.append(link)
        delays.append(perf_counter() - started)

    maker.start()
    async with asyncio.TaskGroup() as group:
        for _ in range(seconds * HEARTBEATS_PER_SECOND):
            group.create_task(beat())
            await asyncio.sleep(1 / HEARTBEATS_PER_SECOND)
            if _peak_megabytes(server) >= GIVE_UP_MEGABYTES:
                maker.kill()
                break
    quiet.close()
    return delays


def _make(name: str, server_url: str, tokens: list[str], database_url: str, seconds: int) -> None:
    """Runs in a process of its own, so that the noise cannot delay the heartbeats' client."""
    noise = next(each for each in NOISES if each.name == name)

    async def make() -> None:
        crowd = Crowd(server_url, tokens)
        async with AsyncExitStack() as stack:
            if noise.locks:
                holder = await connections.connect(database_url)
                stack.push_async_callback(holder.close)
                await holder.execute("BEGIN")
                lock = "SELECT FROM agent_org_conversations WHERE conversation_id = $1 FOR UPDATE"
                await holder.execute(lock, noise.locks)
            with suppress(TimeoutError):
                await asyncio.wait_for(noise.make(crowd), seconds)
            crowd.close()
        print(f"The noise got: {dict(crowd.outcomes)}", file=sys.stderr)

    uvloop.run(make())
