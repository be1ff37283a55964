"""Find PostgreSQL's programs on this machine, or else install conda-forge's build."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path

import platformdirs

from ..db.errors import Code, Refusal
from .account import Account, is_root

OLDEST_MAJOR = 15
INSTALLED_MAJOR = 18
SERVER = ("postgres", "initdb")
CLIENTS = ("pg_dump", "pg_restore", "psql")

# Packages that keep several versions side by side leave them off the PATH.
_PACKAGED = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/libexec/postgresql*",
    "/opt/homebrew/opt/postgresql@*/bin",
    "/usr/local/opt/postgresql@*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)


def locate(major: int | None = None) -> Path:
    """The folder of the server's programs: of that major version, or else the machine's newest."""
    chosen = os.environ.get("RUNROSTER_POSTGRES_BIN")
    if not chosen:
        return _find(SERVER, major) or _install(major or INSTALLED_MAJOR)
    folder = Path(os.path.expanduser(chosen)).absolute()
    if not _suits(_major(folder, SERVER), major):
        wanted = f"{major}, which this data folder needs" if major else f"{OLDEST_MAJOR} or newer"
        runner = ", that a user other than root can run" if is_root() else ""
        message = (
            f"RUNROSTER_POSTGRES_BIN ({folder}) must hold postgres and initdb of version {wanted}{runner}."
        )
        raise Refusal(Code.INVALID_INPUT, message)
    return folder


def clients(major: int) -> Path:
    """The folder of pg_dump, pg_restore and psql. A newer pg_dump writes what the server cannot read back."""
    return _find(CLIENTS, major) or _install(major)


def _find(names: tuple[str, ...], major: int | None) -> Path | None:
    found = {folder: _major(folder, names) for folder in dict.fromkeys(_folders(names[0]))}
    suitable = [folder for folder in found if _suits(found[folder], major)]
    return max(suitable, key=lambda folder: found[folder], default=None)


def _folders(program: str) -> Iterator[Path]:
    chosen = os.path.expanduser(os.environ.get("RUNROSTER_POSTGRES_BIN", ""))
    packaged = [folder for pattern in _PACKAGED for folder in sorted(glob(pattern))]
    for folder in filter(None, [chosen, *os.get_exec_path(), *packaged]):
        path = os.path.realpath(os.path.join(folder, program))
        # Debian links its clients to one wrapper script, under another name.
        if os.path.basename(path) == program and os.path.isfile(path):
            yield Path(path).parent


def _major(folder: Path, names: tuple[str, ...]) -> int:
    """Zero unless the programs are all there and can be run by the user who will have to."""
    if not all(os.access(folder / name, os.X_OK) for name in names):
        return 0
    command = [folder / names[0], "--version"]
    try:
        if names == SERVER:
            output = Account.default().run(command).stdout
        else:
            output = subprocess.run(command, capture_output=True, text=True).stdout
    except OSError:
        return 0
    match = re.search(r"\(PostgreSQL\) (\d+)", output)
    return int(match[1]) if match else 0


def _suits(found: int, wanted: int | None) -> bool:
    return found == wanted if wanted else found >= OLDEST_MAJOR


def _cache() -> Path:
    # Root's home is closed to the account that runs the programs.
    if is_root():
        return platformdirs.site_cache_path("runroster")
    try:
        return platformdirs.user_cache_path("runroster")
    except RuntimeError as error:
        message = "PostgreSQL's programs are missing, and this user has no home folder for them. Set XDG_CACHE_HOME."
        raise Refusal(Code.INVALID_INPUT, message) from error


def _install(major: int) -> Path:
    """The programs of conda-forge's build, which is fetched on first use."""
    prefix = _cache() / f"postgresql-{major}"
    if (prefix / "installed").exists():
        return prefix / "bin"
    print(
        f"Installing PostgreSQL {major} from conda-forge into {prefix} (once, about 42 MB).", file=sys.stderr
    )
    # A child process, because py-rattler can abort the interpreter as it exits.
    command = [sys.executable, "-P", "-m", f"{__package__}.installer", f"postgresql {major}.*", prefix]
    result = subprocess.run(command, capture_output=True, errors="replace", umask=0o022)
    if result.returncode:
        cause = " ".join(result.stderr.split())[-300:].rstrip(".")
        raise Refusal(
            Code.UNAVAILABLE,
            f"PostgreSQL {major} could not be installed: {cause}. "
            "Install it with your package manager, or set RUNROSTER_DATABASE_URL.",
        )
    return prefix / "bin"
