"""What the DLP scanners are given."""

import json
import random
import string
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dlp
import dlp_accuracy

RECORD_BYTES = 280
RECORDS_TO_A_TOKEN = 64 * dlp.KIB // RECORD_BYTES
SETTINGS = ('client = connect("{}")', "09:14:02 WARN retrying with {} after 401", '{{"a": "{}"}}')


def records(size: int) -> list[dict[str, Any]]:
    rows = dlp.records(size // RECORD_BYTES)
    for row in rows[::RECORDS_TO_A_TOKEN]:
        row["note"] = f"Pasted {dlp.TOKEN} into the chat."
    return rows


TEXTS: dict[str, Callable[[int], Any]] = {
    "source code": lambda size: dlp.with_hits(dlp.source_code(), size),
    "log": lambda size: dlp.with_hits(dlp.log_text(), size),
}
STRUCTURED: dict[str, Callable[[int], Any]] = {
    "JSON text": lambda size: json.dumps(records(size)),
    "parsed JSON": records,
}


def credentials() -> Iterator[tuple[str, str]]:
    """Texts and the made-up credential in each, in ten formats that both scanners claim."""
    chance = random.Random(4)

    def some(count: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(chance.choices(alphabet, k=count))

    for _ in range(10):
        for value in (
            f"ghp_{some(36)}",
            f"glpat-{some(20)}",
            f"AKIA{some(16, string.ascii_uppercase + '234567')}",
            f"xoxb-{some(12, string.digits)}-{some(13, string.digits)}-{some(24)}",
            f"sk_live_{some(24)}",
            f"SG.{some(22)}.{some(43)}",
            f"sk-{some(20)}T3BlbkFJ{some(20)}",
            f"pypi-AgEIcHlwaS5vcmc{some(80)}",
            f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJwYXQifQ.{some(43)}",
            f"postgres://app:{some(16)}@db.internal/app",
        ):
            yield from ((setting.format(value), value) for setting in SETTINGS)


def personal_data(corpora: Path) -> Iterator[tuple[str, str]]:
    for row in dlp_accuracy.load(corpora / "pii_presidio.jsonl"):
        for span in row["spans"]:
            if span["type"] in dlp_accuracy.TYPES:
                yield row["text"], row["text"][span["start"] : span["end"]]
