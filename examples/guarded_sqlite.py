"""Real functions on a real SQLite database, guarded by policy.toml.

Run with `uv run python examples/guarded_sqlite.py`.
"""

import sqlite3
from pathlib import Path

from toolveto import Denied, Guard

guard = Guard.from_file(Path(__file__).with_name("policy.toml"))

database = sqlite3.connect(":memory:")
database.executescript("""
    CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, active INTEGER);
    INSERT INTO customers VALUES (1, 'pat@example.org', 1), (2, 'lee@example.org', 0);
""")


@guard.tool
def execute_sql(sql: str) -> list[tuple[object, ...]]:
    """Run one statement."""
    with database:
        return database.execute(sql).fetchall()


@guard.tool
def render_migration(name: str) -> dict[str, list[str]]:
    """The reviewed statements of a migration."""
    migrations = {"drop-inactive": ["DELETE FROM customers WHERE active = 0"]}
    return {"statements": migrations[name]}


def main() -> None:
    with guard.session("demo"):
        print("Read:", execute_sql("SELECT id, email FROM customers"))
        try:
            execute_sql("DELETE FROM customers")
        except Denied as denial:
            print("Denied:", denial)
        for statement in render_migration("drop-inactive")["statements"]:
            execute_sql(statement)
        print("After the migration:", execute_sql("SELECT id FROM customers"))


if __name__ == "__main__":
    main()
