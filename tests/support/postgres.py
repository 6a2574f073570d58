"""A throwaway PostgreSQL cluster. A test imports the `postgres` fixture, or `pgvector`."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pytest

USER = "tester"
_INSTALLED_BY_CI = Path(__file__).parents[2] / ".cache" / "pgvector"


class Postgres:
    """A cluster that listens only on a socket in its own private folder."""

    def __init__(self, programs, folder, control, account):
        self._control = control
        self._account = account
        self.programs = programs
        self.folder = folder
        self.url = f"postgresql://{USER}@/postgres?host={quote(str(folder), safe='')}"

    def start(self):
        settings = f"-c listen_addresses='' -c fsync=off -c autovacuum=off -k '{self.folder}'"
        self._control(
            "pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", settings
        )

    def stop(self):
        self._control("pg_ctl", "stop", "--wait", "--mode=immediate")

    @contextlib.contextmanager
    def stalled(self):
        """Every process of the server is stopped, with its connections left open."""
        server = (self.folder / "data" / "postmaster.pid").read_text().split()[0]
        pids = [server, *self.run("SELECT pid FROM pg_stat_activity").stdout.split()]
        try:
            _signal_all(pids, signal.SIGSTOP)
            yield
        finally:
            _signal_all(pids, signal.SIGCONT)

    @contextlib.contextmanager
    def pgbouncer(self, databases="* ="):
        """The loopback port of a PgBouncer in transaction mode, with two server connections."""
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if program is None:
            _give_up("pgbouncer was not found. Install the pgbouncer package.")
        port = free_port()
        settings, users = self.folder / f"pgbouncer-{port}.ini", self.folder / "users.txt"
        users.write_text(f'"{USER}" ""\n')
        settings.write_text(
            f"[databases]\n{databases} host={self.folder}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {users}\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([program, "--quiet", settings], **self._account) as process:
            try:
                while not _is_listening(port):
                    assert process.poll() is None, "pgbouncer did not start"
                    time.sleep(0.01)
                yield port
            finally:
                process.kill()

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self.run(f"CREATE DATABASE {name}").check_returncode()
        return self.url.replace("/postgres?", f"/{name}?")

    def run(self, *commands):
        """Send each text to the server as it is, in one session, and stop at the first error."""
        options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "-vON_ERROR_STOP=1"]
        return subprocess.run(
            [self.programs / "psql", *options, *(f"--command={c}" for c in commands), self.url],
            capture_output=True,
            encoding="utf-8",
            env={**_environment(), "PGCLIENTENCODING": "UTF8"},
            timeout=60,
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def _signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), number)


def _give_up(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def _environment():
    """Without PGPORT and the like, which could point at the developer's own server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")}


def _find_programs():
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else []
    candidates += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    return next((each.parent for each in candidates if each.with_name("psql").exists()), None)


def _find_programs_with_pgvector():
    """The programs of a server that has pgvector 0.8 or later, which all ship one script."""
    shares = {_INSTALLED_BY_CI.resolve() / "bin": _INSTALLED_BY_CI / "share"}
    for share in sorted(Path("/usr/share/postgresql").glob("*"), reverse=True):
        shares[Path("/usr/lib/postgresql", share.name, "bin")] = share
    if on_path := shutil.which("pg_config"):
        told = subprocess.run([on_path, "--bindir", "--sharedir"], capture_output=True, text=True)
        if told.returncode == 0:
            programs, share = map(Path, told.stdout.splitlines())
            shares[programs] = share
    for programs, share in shares.items():
        if (programs / "initdb").exists() and any(share.glob("extension/vector--*--0.8.0.sql")):
            return programs
    return None


def _folder_in_memory():
    """A roomy one, or None. Deleting a cluster's many files from a disk can take a minute."""
    folder = Path("/dev/shm")
    return folder if folder.is_dir() and shutil.disk_usage(folder).free > 2**31 else None


@pytest.fixture(scope="session")
def postgres():
    with throwaway_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def pgvector():
    """A cluster in whose databases the extension `vector` can be created."""
    programs = _find_programs_with_pgvector() if os.name == "posix" else None
    if programs is None:
        _give_up("No PostgreSQL with pgvector 0.8 or later was found. Run .ci/pgvector.")
    with throwaway_cluster(programs) as cluster:
        yield cluster


@contextlib.contextmanager
def throwaway_cluster(programs=None):
    programs = programs or (_find_programs() if os.name == "posix" else None)
    if programs is None:
        _give_up("PostgreSQL's initdb and psql were not found. Install the postgresql package.")
    # Not under tmp_path: a socket's path must be short, and the server's user must reach it.
    with tempfile.TemporaryDirectory(prefix="pg", dir=_folder_in_memory()) as name:
        folder, account = Path(name), {}
        if os.geteuid() == 0:  # The server refuses to run as root.
            shutil.chown(folder, "nobody")
            account = {"user": "nobody", "group": 65534, "extra_groups": []}

        def control(program, *arguments):
            command = [programs / program, "--pgdata", folder / "data", *arguments]
            done = subprocess.run(
                command, cwd=folder, env=_environment(), capture_output=True, text=True, **account
            )
            log = folder / "log"
            assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")

        control("initdb", "--no-sync", "--no-locale", "-EUTF8", "--auth=trust", f"-U{USER}")
        cluster = Postgres(programs, folder, control, account)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
