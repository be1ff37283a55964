"""The client installs by itself, and runs with nothing but its own dependencies."""

import asyncio
import os
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
# Nothing is fetched: the build uses this environment's setuptools.
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
PROGRAM = """
import asyncio, sys, runroster_client

async def main():
    async with runroster_client.Client(*sys.argv[1:]) as roster:
        print(runroster_client.__file__, (await roster.run("r1")).status)

asyncio.run(main())
"""


def dependencies_in(pyproject):
    return tomllib.loads(pyproject.read_text())["project"]["dependencies"]


def closure(requirements):
    names = set()
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            names |= {canonicalize_name(requirement.name)} | closure(
                metadata.requires(requirement.name) or ()
            )
    return names


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, *OFFLINE], check=True)


def from_a_wheel(repository):
    pip("wheel", repository / "client", "--wheel-dir", repository)
    (wheel,) = repository.glob("runroster_client-*-py3-none-any.whl")
    return wheel


def from_git(repository):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    author = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Test"]):
        subprocess.run(["git", *command], cwd=repository, check=True, capture_output=True)
    return f"git+{repository.as_uri()}#subdirectory=client"


def test_it_has_none_of_the_servers_dependencies():
    server = {canonicalize_name(Requirement(text).name) for text in dependencies_in(ROOT / "pyproject.toml")}
    assert closure(dependencies_in(ROOT / "client/pyproject.toml")) & {*server, "runroster"} == set()


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
async def test_it_installs_with_its_types_and_reads_a_run(source, tmp_path, server, api, run):
    repository, target = tmp_path / "repository", tmp_path / "site"
    shutil.copytree(
        ROOT / "client", repository / "client", ignore=shutil.ignore_patterns("build", "*.egg-info")
    )
    shutil.copy(ROOT / "pyproject.toml", repository)
    pip("install", source(repository), "--target", target)
    for name in closure(dependencies_in(ROOT / "client/pyproject.toml")):
        for top in {file.parts[0] for file in metadata.files(name)} - {"..", "__pycache__"}:
            (target / top).symlink_to(metadata.distribution(name).locate_file(top))

    command = [sys.executable, "-S", "-P", "-c", PROGRAM, server.url, api.token]
    output = await asyncio.to_thread(
        subprocess.check_output, command, env=os.environ | {"PYTHONPATH": str(target)}, text=True
    )
    assert output == f"{target}/runroster_client/__init__.py RUNNING\n"
    assert (target / "runroster_client/py.typed").exists()
