"""`shell_sql` finds an INSERT in just those lines in which a real client runs it."""

import contextlib
import shutil
import sqlite3
import subprocess

import pytest

from support import guard_of, rule, verdict, where
from support.postgres import postgres  # noqa: F401 (a fixture)

ADD = "INSERT INTO t VALUES (1)"
PSQL = [
    *(f"psql {flag}'{ADD}'" for flag in ("-c ", "-Atc", "--command=", "--comm ", "-F ", "-T ")),
    *(f"psql {flags} -c '{ADD}'" for flags in ("-1", "-v a=1", "-P pager=off", r"-c '\dt'", "-xq")),
    f"psql -c 'SELECT 1' -c '{ADD}'",
    f"printf '%s\\n' 'SELECT 1;' '{ADD}' | psql",
    *(
        f"psql <<'EOF'\n{text}\nEOF"
        for text in (
            f"\\echo {ADD};",
            f"\\dt \\\\ {ADD};",
            f"\\echo 'a \\\\ {ADD};'",
            f"SELECT 1 \\g\n{ADD}",
            f"SELECT 1 \\; {ADD};",
            f"SELECT $a$ \\g {ADD}; $a$;",
            f"SELECT E'\\' \\g {ADD}';",
            f"SELECT '\\' \\g\n{ADD};",
            f"-- \\g {ADD};",
            f"COPY notes FROM stdin;\n{ADD};\n\\.",
            f"COPY notes FROM stdin;\nit's\n\\.\n{ADD};",
        )
    ),
]
SQLITE = [
    f"sqlite3 a.db '{ADD}'",
    f"sqlite3 a.db .tables 'SELECT 1' '{ADD}'",
    f"sqlite3 --separator , -header a.db '{ADD}'",
    f"sqlite3 -lookaside 64 8 a.db '{ADD}'",
    f"sqlite3 a.db -cmd '{ADD}'",
    f"sqlite3 -nullvalue '{ADD}' a.db",
    f"sqlite3 a.db '.print {ADD}'",
    *(
        f"sqlite3 a.db <<'EOF'\n{text}\nEOF"
        for text in (
            f".print it's\n{ADD};",
            f"# {ADD};",
            f"SELECT 1\ngo\n{ADD};",
            f"SELECT 1\n/\n{ADD};",
            f"SELECT t\n.a FROM t; {ADD};",
            f"SELECT '\n.print ; {ADD}';",
        )
    ),
]


def finds_an_insert(line):
    guard = guard_of(rule("denylist", where("command", "shell_sql", "insert")))
    return verdict(guard, command=line) == "deny"


def run(line, folder, **variables):
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder), **variables}
    subprocess.run(
        ["bash", "-c", line], cwd=folder, env=environment, input=b"", timeout=60, check=True
    )


@pytest.mark.parametrize("line", PSQL)
def test_psql(postgres, tmp_path, line):  # noqa: F811
    tables = "CREATE TABLE clients.t (a int); CREATE TABLE clients.notes (a text)"
    postgres.run("DROP SCHEMA IF EXISTS clients CASCADE; CREATE SCHEMA clients", tables)
    run(
        line,
        tmp_path,
        PATH=f"{postgres.programs}:/usr/bin:/bin",
        PGHOST=str(postgres.folder),
        PGUSER=postgres.run("SELECT current_user").stdout.strip(),
        PGDATABASE="postgres",
        PGOPTIONS="-c search_path=clients",
    )
    rows = int(postgres.run("SELECT count(*) FROM clients.t").stdout)
    assert finds_an_insert(line) == bool(rows)


@pytest.mark.skipif(not shutil.which("sqlite3", path="/usr/bin:/bin"), reason="needs sqlite3")
@pytest.mark.parametrize("line", SQLITE)
def test_sqlite3(tmp_path, line):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE t (a)")
        run(line, tmp_path)
        (rows,) = database.execute("SELECT count(*) FROM t").fetchone()
    assert finds_an_insert(line) == bool(rows)
