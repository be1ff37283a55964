"""A process of its own that installs a package from conda-forge into a folder. Arguments: SPEC FOLDER."""

import asyncio
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import rattler

from . import locks


def install(spec: str, prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    marker = prefix / "installed"
    with open(prefix.parent / "install.lock", "ab") as lock:
        locks.take(lock)
        if marker.exists():
            return
        # The programs remember their folder, so they cannot be unpacked aside and then moved into place.
        shutil.rmtree(prefix, ignore_errors=True)
        with TemporaryDirectory(dir=prefix.parent) as downloads:
            asyncio.run(_fetch(spec, prefix, Path(downloads)))
        marker.touch()


async def _fetch(spec: str, prefix: Path, downloads: Path) -> None:
    gateway = rattler.Gateway(cache_dir=downloads / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        install(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # py-rattler's threads can abort an orderly exit.
    os._exit(0)
