"""A throwaway PostgreSQL cluster. A test that needs it imports the `postgres` fixture."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

USER = "tester"


class Postgres:
    """A cluster that listens only on a socket in its own private folder."""

    def __init__(self, programs, folder, control):
        self._control = control
        self.programs = programs
        self.folder = folder
        self.url = f"postgresql://{USER}@/postgres?host={quote(str(folder), safe='')}"

    def start(self):
        settings = f"-c listen_addresses='' -c fsync=off -k '{self.folder}'"
        self._control(
            "pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", settings
        )

    def stop(self):
        self._control("pg_ctl", "stop", "--wait", "--mode=immediate")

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


def _environment():
    """Without PGPORT and the like, which could point at the developer's own server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")}


def _find_programs():
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else []
    candidates += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    return next((each.parent for each in candidates if each.with_name("psql").exists()), None)


@pytest.fixture(scope="session")
def postgres():
    programs = _find_programs() if os.name == "posix" else None
    if programs is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("PostgreSQL's initdb and psql were not found. Install the postgresql package.")
    # Not under tmp_path: a socket's path must be short, and the server's user must reach it.
    with tempfile.TemporaryDirectory(prefix="pg") as name:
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
        cluster = Postgres(programs, folder, control)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
