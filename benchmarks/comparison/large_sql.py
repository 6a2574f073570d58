"""The `sql` op on 400 KB of SQL in several shapes, against the last release."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from comparison.contestants import INSTALLED, RELEASE, workers
from comparison.figures import Options, median, ratios, table, with_range

SIZE = 400_000
ROUNDS = 2
TARGET = 0.2


class Shape(NamedTuple):
    """A text: its start, its parts by number, what joins them, and its end."""

    start: str
    part: Callable[[int], str]
    joint: str
    end: str = ""

    def text(self, size: int) -> str:
        parts: list[str] = []
        for number in itertools.count(1000):
            parts.append(self.part(number))
            if (size := size - len(parts[-1]) - len(self.joint)) < 0:
                break
        return self.start + self.joint.join(parts) + self.end


def script_line(n: int) -> str:
    table = f"orders_{n % 7}"
    return (
        f"INSERT INTO {table} (id, customer, total) VALUES ({n}, 'Customer {n}', {n % 97}.50)",
        f"UPDATE {table} SET status = 'sent', total = {n % 89}.25 WHERE id = {n}",
        f"DELETE FROM {table} WHERE id = {n} AND status <> 'open'",
        f"SELECT id, total FROM {table} WHERE customer = 'Customer {n}' ORDER BY id",
    )[n % 4]


INSERT = "INSERT INTO users (id, name, email, score, seen) VALUES\n"
SHAPES = {
    "One INSERT of literals": Shape(
        INSERT, lambda n: f"({n}, 'User {n}', 'user{n}@example.com', {n % 97}.5, NULL)", ",\n"
    ),
    "One INSERT with casts and calls": Shape(
        INSERT, lambda n: f"({n}, 'User {n}', lower('U{n}@example.com'), '{n}'::int, now())", ",\n"
    ),
    "A script of inserts, updates, deletes and queries": Shape("", script_line, ";\n"),
    "A SELECT with a long IN": Shape(
        "SELECT * FROM orders WHERE id IN (", lambda n: str(n * 7919), ", ", ")"
    ),
    "A SELECT of joins in a UNION, no two alike": Shape(
        "",
        lambda n: (
            f"SELECT c.name, sum(o.total_{n}) FROM orders_{n} o JOIN customers c "
            f"ON c.id = o.customer_id WHERE o.year > {n} GROUP BY c.name"
        ),
        "\nUNION ALL ",
    ),
}

#: For each shape and contestant, the seconds of each round.
Figures = dict[str, dict[str, list[float]]]


def measure(options: Options) -> Figures:
    size, rounds = (SIZE // 20, 1) if options.quick else (SIZE, ROUNDS)
    figures: Figures = {}
    with workers("sql_reader.py", (RELEASE, INSTALLED)) as readers:
        for name, shape in SHAPES.items():
            for reader in readers.values():  # This also keeps imports out of the figures.
                reader("judge", shape.text(1000) + "; DELETE FROM users", "deny")
            figures[name] = {contestant: [] for contestant in readers}
            for serial, contestant in itertools.product(range(rounds), readers):
                text = f"{shape.text(size)} -- round {serial}"
                figures[name][contestant].append(readers[contestant]("judge", text, "allow"))
    return figures


def report(figures: Figures) -> str:
    rows = []
    for name, seconds in figures.items():
        before, now = seconds[RELEASE], seconds[INSTALLED]
        rows.append([name, median(before), median(now), with_range(ratios(now, before))])
    return table(["text", "0.1.0, seconds", "now", f"ratio (target: {TARGET})"], rows)
