"""The user that PostgreSQL runs as. It refuses to be root, so root lends it an unprivileged account."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..db.errors import Code, Refusal

Command = Sequence[str | Path]


def is_root() -> bool:
    return os.geteuid() == 0


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def default(cls) -> Self:
        """The current user, or for root `postgres` or else `nobody`."""
        if not is_root():
            return cls(os.geteuid(), os.getegid())
        for name in ("postgres", "nobody"):
            with suppress(KeyError):
                user = pwd.getpwnam(name)
                return cls(user.pw_uid, user.pw_gid)
        raise Refusal(Code.UNAVAILABLE, "PostgreSQL does not run as root. Add a user named postgres for it.")

    @classmethod
    def owning(cls, path: Path) -> Self:
        """Whoever owns `path`, so that sudo leaves a user's files theirs. The default if that is root."""
        status = path.stat()
        return cls(status.st_uid, status.st_gid) if is_root() and status.st_uid else cls.default()

    def has_name(self) -> bool:
        try:
            pwd.getpwuid(self.uid)
        except KeyError:
            return False
        return True

    def own(self, path: Path) -> None:
        """Hand over a file or folder that the caller has just made."""
        if is_root():
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def run(self, command: Command, **options: Any) -> subprocess.CompletedProcess[str]:
        """`subprocess.run` as this account, with the output captured."""
        return subprocess.run(command, capture_output=True, errors="replace", **self._options() | options)

    def start(self, command: Command, **options: Any) -> subprocess.Popen[Any]:
        """`subprocess.Popen` as this account."""
        return subprocess.Popen(command, **self._options() | options)

    def _options(self) -> dict[str, Any]:
        # PGDATA, PGPORT and the like are meant for some other server.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        options = {"cwd": "/", "env": environment | {"LC_ALL": "C"}, "stdin": subprocess.DEVNULL}
        if is_root():
            return options | {"user": self.uid, "group": self.gid, "extra_groups": []}
        return options
