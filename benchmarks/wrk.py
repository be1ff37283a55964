"""Timing a server with wrk, and comparing timings fairly."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from .stand import Server

Request = dict[str, Any]


class Timing(NamedTuple):
    per_second: float
    # Milliseconds.
    p50: float
    p99: float


def load(server: Server, requests: Iterable[Request], connections: int, seconds: int) -> Timing:
    """The requests take the server's tokens in turn."""
    tokens = cycle(server.many_tokens or [server.token])
    with tempfile.NamedTemporaryFile("w") as bodies:
        bodies.writelines(f"{next(tokens)} {json.dumps(request)}\n" for request in requests)
        bodies.flush()
        script = Path(__file__).with_name("wrk.lua")
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"--script={script}"]
        output = subprocess.check_output(["wrk", *options, server.url, "--", bodies.name])
    result = json.loads(output.splitlines()[-1])
    if result["wrong"] or not result["requests"]:
        raise SystemExit(f"{server.name} failed {result['wrong']} of {result['requests']} requests.")
    return Timing(result["requests"] / result["seconds"], result["p50"], result["p99"])


def interleaved(rounds: int, *contenders: Callable[[], Timing]) -> list[Timing]:
    """Each contender's medians. They take turns, after one turn each to warm up."""
    turns = [[contender() for contender in contenders] for _ in range(rounds + 1)][1:]
    return [Timing(*map(median, zip(*timings, strict=True))) for timings in zip(*turns, strict=True)]
