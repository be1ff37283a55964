"""For the tests of programs that use Runroster. Installing the package gives pytest the fixture `runroster_server`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    """One test's own Runroster."""

    url: str
    # One for each role, by its name: reader, user, worker, coordinator and admin.
    tokens: dict[str, str]
    # For RUNROSTER_DATABASE_URL, to run a command on the same data.
    database_url: str
