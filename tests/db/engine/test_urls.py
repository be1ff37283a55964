"""Database URLs as hosts hand them out, against real servers with and without TLS."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

from runroster.db.engine import connections, urls
from runroster.db.errors import Code, Refusal
from runroster.postgres import programs
from runroster.postgres.account import Account
from support.commands import until

PASSWORD = "p@ss:w/rd?#%41 é+&"
ENCODED = quote(PASSWORD, safe="")
TLS = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@dataclass
class Server:
    folder: Path
    port: int

    def url(self, query="", host="localhost", scheme="postgresql", password=ENCODED):
        return f"{scheme}://app:{password}@{host}:{self.port}/postgres?{query}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def server_with(prepare):
    account, binaries = Account.default(), programs.locate()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        server = Server(Path(name), free_port())
        (server.folder / "password").write_text(PASSWORD, encoding="utf-8")
        settings = [
            f"--port={server.port}",
            "--listen_addresses=127.0.0.1",
            "-k",
            name,
            *prepare(server.folder),
        ]
        for path in (server.folder, *server.folder.iterdir()):
            account.own(path)
        options = ["-U", "app", "-A", "scram-sha-256", "-E", "UTF8", f"--pwfile={name}/password", "--no-sync"]
        account.run([binaries / "initdb", *options, f"{name}/data"], check=True)
        with account.start([binaries / "postgres", "-D", f"{name}/data", *settings]) as process:
            try:
                ready = [binaries / "pg_isready", "-h", name, "-p", str(server.port), "-U", "app"]
                until(lambda: account.run(ready).returncode == 0)
                yield server
            finally:
                process.send_signal(signal.SIGINT)


def certificates(folder):
    openssl = shutil.which("openssl") or shutil.which("openssl", path=programs.locate())
    if not openssl:
        pytest.skip("needs openssl")
    for name in ("server", "stranger"):
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost"]
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
        command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files]
        subprocess.run(command, check=True, capture_output=True, umask=0o077)
    return ["--ssl=on", f"--ssl_cert_file={folder}/server.crt", f"--ssl_key_file={folder}/server.key"]


@pytest.fixture(scope="module")
def tls():
    with server_with(certificates) as server:
        yield server


@pytest.fixture(scope="module")
def plaintext():
    with server_with(lambda folder: []) as server:
        yield server


@pytest.fixture(autouse=True)
def no_personal_settings(monkeypatch, tmp_path, plaintext):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path))


async def ask(url, query="SELECT current_user"):
    connection = await connections.connect(url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def refusal(url):
    with pytest.raises(Refusal) as caught:
        await ask(url)
    return caught.value.code, caught.value.message


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+asyncpg", "Postgres"])
async def test_every_spelling_of_the_scheme_connects(plaintext, scheme):
    assert await ask(plaintext.url(scheme=scheme)) == "app"


@pytest.mark.parametrize("wrapping", [" {}\n", '"{}"', "'{}'\r\n"])
async def test_whitespace_and_quotes_around_a_url_are_dropped(plaintext, wrapping):
    assert await ask(wrapping.format(plaintext.url())) == "app"


async def test_a_socket_path_works_as_the_host_or_as_a_parameter(plaintext):
    query = "SELECT inet_client_addr() IS NULL"
    assert await ask(plaintext.url(host=quote(str(plaintext.folder), safe="")), query) is True
    assert await ask(plaintext.url(f"host={plaintext.folder}", host=""), query) is True


async def test_the_next_host_is_tried_when_one_is_down(plaintext):
    assert await ask(plaintext.url(host=f"127.0.0.1:{free_port()},127.0.0.1")) == "app"


async def test_parameters_for_other_drivers_do_not_reach_the_server(plaintext):
    hints = "connect_timeout=10&pgbouncer=true&channel_binding=prefer&schema=public&keepalives=1&supa=x"
    sent = "SELECT array_agg(name ORDER BY name) FROM pg_settings WHERE source = 'client'"
    assert await ask(plaintext.url(hints), sent) == ["application_name", "client_encoding"]


async def test_options_are_obeyed(plaintext):
    assert await ask(plaintext.url("options=-c%20search_path%3Dteams"), "SHOW search_path") == "teams"


@pytest.mark.parametrize(
    ("url", "keywords"),
    [
        ("postgres://u:a@b:c#d@h/db", {"user": "u", "password": "a@b:c#d", "host": "h", "dbname": "db"}),
        ("postgres://u:a[b]@h", {"user": "u", "password": "a[b]", "host": "h"}),
        ("postgres://[::1]:6,b:7", {"host": "::1,b", "port": "6,7"}),
        ("postgres://me@corp:a+b@h", {"user": "me@corp", "password": "a+b", "host": "h"}),
        ("postgres://[::1]:6543/caf%C3%A9", {"host": "::1", "port": "6543", "dbname": "café"}),
        (
            "postgres://a,b:7/db?ssl=true",
            {"host": "a,b", "port": "5432,7", "dbname": "db", "sslmode": "require"},
        ),
        ("postgres:///db?host=/cloudsql/p:r:i", {"host": "/cloudsql/p:r:i", "dbname": "db"}),
    ],
)
def test_a_url_reads_as_these_keywords(url, keywords):
    assert urls.parse(url) == keywords


@pytest.mark.parametrize(
    ("query", "encrypted"),
    [
        ("", True),
        ("sslmode=disable", False),
        ("sslmode=allow", False),
        ("sslmode=prefer", True),
        ("sslmode=require", True),
        ("ssl=true", True),
        ("sslmode=verify-ca&sslrootcert={}/server.crt", True),
        ("sslmode=verify-full&sslrootcert={}/server.crt", True),
        ("sslmode=require&channel_binding=require&sslrootcert={}/server.crt", True),
    ],
)
async def test_each_sslmode_encrypts_as_libpq_does(tls, query, encrypted):
    assert await ask(tls.url(query.format(tls.folder)), TLS) is encrypted


@pytest.mark.parametrize(
    "query", ["sslmode=require", "ssl=true", "channel_binding=require", "sslmode=verify-full"]
)
async def test_a_demand_for_tls_never_falls_back_to_plaintext(plaintext, tls, query):
    code, message = await refusal(plaintext.url(f"{query}&sslrootcert={tls.folder}/server.crt"))
    assert code == Code.UNAVAILABLE
    assert "rejected SSL upgrade" in message


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require&sslrootcert={}/stranger.crt",
        "sslmode=verify-ca&sslrootcert={}/stranger.crt",
        "sslmode=verify-full&sslrootcert={}/stranger.crt",
        "sslmode=verify-full",
        "sslrootcert=system",
        "sslmode=require&channel_binding=require",
    ],
)
async def test_an_untrusted_certificate_is_refused(tls, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", f"{tls.folder}/stranger.crt")
    code, message = await refusal(tls.url(query.format(tls.folder)))
    assert code == Code.UNAVAILABLE
    assert "certificate is not trusted" in message


@pytest.mark.parametrize("query", ["sslmode=verify-full", "sslrootcert=system", "channel_binding=require"])
async def test_the_systems_authorities_are_trusted_when_no_others_are_named(tls, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", f"{tls.folder}/server.crt")
    assert await ask(tls.url(query), TLS) is True


@pytest.mark.parametrize("bundle", ["missing.crt", "stranger.crt"])
async def test_a_folder_of_authorities_is_trusted_with_or_without_a_bundle(
    tls, monkeypatch, tmp_path, bundle
):
    url = tls.url("sslmode=verify-full")
    monkeypatch.setenv("SSL_CERT_FILE", f"{tls.folder}/{bundle}")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    shutil.copy(tls.folder / "server.crt", tmp_path)
    (tmp_path / "0000dead.0").symlink_to("uninstalled.crt")
    # OpenSSL trusts a file in the folder only once a link with a hash for its name leads to it.
    message = (await refusal(url))[1]
    assert ("has no root certificates" if bundle == "missing.crt" else "is not trusted") in message
    (tmp_path / "1234abcd.0").symlink_to("server.crt")
    assert await ask(url, TLS) is True
    with connections.for_programs(url) as (database, environment):
        command = [programs.locate() / "psql", "-XAtc", TLS, database]
        assert subprocess.check_output(command, env=environment, text=True) == "t\n"


async def test_only_verify_full_checks_the_host_name(tls):
    roots = f"sslrootcert={tls.folder}/server.crt"
    assert await ask(tls.url(f"sslmode=verify-ca&{roots}", host="127.0.0.1"), TLS) is True
    assert "mismatch" in (await refusal(tls.url(f"sslmode=verify-full&{roots}", host="127.0.0.1")))[1]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:1/db", "must look like"),
        ("mysql://u:hunter2@localhost:1/db", "must look like"),
        ("postgres://u:hunter2/x@localhost:1/db", "Percent-encode"),
        ("postgres://u:1/hunter2@localhost:1/db", "Percent-encode"),
        ("postgres://u:1?hunter2@localhost:1/db", "Percent-encode"),
        ("postgres://u:hunter2@localhost:port/db", "port must be a number"),
        ("postgres://u:hunter2@localhost:70000/db", "from 1 to 65535"),
        ("postgres://u:hunter2@localhost:1/db?sslmode=required", "sslmode must be one of"),
        ("postgres://u:hunter2@localhost:1/db?sslmod=require", "parameter sslmod"),
        ("postgres://u:hunter2@localhost:1/db?sslmode=require&ssl=false", "sslmode two values"),
        (
            "postgres://u:hunter2@localhost:1/db?sslmode=require&sslrootcert=system",
            "needs sslmode=verify-full",
        ),
        ("postgres://u:hunter2@localhost:1/db?sslmode=verify-ca", "root certificate file"),
        ("postgres://u:hunter2@localhost:1/db?sslrootcert=/missing.crt", "/missing.crt cannot be read"),
        ("postgres://u:hunter2@localhost:1/db?connect_timeout=soon", "whole number"),
        ("postgres://u:hunter2@localhost:1/db?target_session_attrs=best", "target_session_attrs"),
        ("postgres://u:hunter2@localhost:1/d%00b", "control character"),
    ],
)
async def test_a_malformed_url_is_refused_without_its_password(url, cause):
    code, message = await refusal(url)
    assert code == Code.INVALID_INPUT
    assert cause in message
    assert "hunter2" not in message


async def test_a_failure_to_connect_names_its_cause(plaintext):
    start = f"Cannot connect to the database at 127.0.0.1 port {plaintext.port}: "
    assert await refusal(plaintext.url(host="127.0.0.1", password="hunter2")) == (
        Code.UNAVAILABLE,
        f'{start}password authentication failed for user "app".',
    )
    assert await refusal(plaintext.url("dbname=other", host="127.0.0.1")) == (
        Code.UNAVAILABLE,
        f'{start}database "other" does not exist.',
    )
    assert await refusal(f"postgres://app@127.0.0.1:{plaintext.port}/postgres") == (
        Code.UNAVAILABLE,
        f'{start}password authentication failed for user "app".',
    )


async def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert await refusal(f"postgres://u@127.0.0.1:{port}/db?connect_timeout=1") == (
            Code.UNAVAILABLE,
            f"Cannot connect to the database at 127.0.0.1 port {port}: it did not answer in time.",
        )


def test_postgresqls_programs_get_the_same_tls_and_the_password_only_in_their_environment(tls):
    def psql(roots):
        url = tls.url(f"sslmode=verify-full&sslrootcert={tls.folder}/{roots}.crt&pgbouncer=true")
        with connections.for_programs(url) as (database, environment):
            assert ("password" in database, environment["PGPASSWORD"]) == (False, PASSWORD)
            command = [programs.locate() / "psql", "-XAtc", TLS, database]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert psql("server").stdout == "t\n"
    assert "certificate verify failed" in psql("stranger").stderr
