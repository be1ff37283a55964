import asyncio
import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
async def launch():
    """Starts an example with a token. Whatever still runs when the test ends is killed."""
    processes = []

    async def launch(token, *command, **settings):
        environment = os.environ | {"RUNROSTER_TOKEN": token, "no_proxy": "127.0.0.1"} | settings
        pipe = asyncio.subprocess.PIPE
        processes.append(
            await asyncio.create_subprocess_exec(
                *command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
            )
        )
        return processes[-1]

    yield launch
    for process in processes:
        if process.returncode is None:
            process.kill()
        await process.communicate()
