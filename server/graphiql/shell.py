"""How to call this installation of Runroster from another terminal, for the commands that we suggest."""

import os
import shlex
import shutil
import sys
import sysconfig

DEFAULT_URL = "http://127.0.0.1:8000/graphql"


def command(folder_variable: str = "RUNROSTER_DATA_DIR") -> str:
    """The program, after the variable that it needs if that is set here.

    Another terminal may have another PATH and working folder, so every path is absolute.
    """
    places = os.pathsep.join([os.path.dirname(os.path.abspath(sys.argv[0])), sysconfig.get_path("scripts")])
    program = shlex.quote(shutil.which("runroster", path=places) or "runroster")
    if folder := os.environ.get(folder_variable):
        return f"{folder_variable}={shlex.quote(os.path.abspath(os.path.expanduser(folder)))} {program}"
    return program


def condition() -> str:
    """What else that terminal needs, as words to end a sentence with. The URL itself may hold a password."""
    is_set = os.environ.get("RUNROSTER_DATABASE_URL", "").strip()
    return ", with the server's RUNROSTER_DATABASE_URL set" if is_set else ""
