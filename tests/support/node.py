"""Pinned npm packages for tests, installed once into a cache folder.

folder = node.install("graphql@17.2.0", "graphql-ws@6.5.0")
output = node.run(folder, script, url)
"""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import pytest
from filelock import FileLock

MAJOR = 26


def require():
    """Skips the test unless npm and a new enough Node are on PATH."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node and npm on PATH")
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(version.removeprefix("v").split(".")[0]) < MAJOR:
        pytest.skip(f"needs Node {MAJOR} or newer on PATH, not {version}")


def install(*packages):
    """Returns a folder whose node_modules holds the packages, each given as name@version."""
    require()
    name = hashlib.sha256(" ".join(sorted(packages)).encode()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("runroster-tests") / "node" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "installed").exists():
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
            _output(["npm", "install", "--prefix", folder, *quiet, *packages], timeout=300)
            (folder / "installed").touch()
    return folder


def run(folder, script, *arguments, timeout=60, env=None):
    """Runs ES module text that imports the folder's packages, and returns what it printed.

    It blocks: use `asyncio.to_thread` if the server shares the test's event loop.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "script.mjs")
        path.write_text(script, encoding="utf-8")
        return _output(["node", path, *arguments], timeout=timeout, env=env)


def _output(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
