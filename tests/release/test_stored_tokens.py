"""A session's DLP tokens, as each version stored them. Never edit a sample: add one.

Each sample's session read the person below, mailed their name, and was shown a placeholder.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from support import watch
from toolveto import Call, Guard
from toolveto_dlp import _known

SAMPLES = sorted(each.parent for each in Path(__file__).parent.glob("samples/*/tokens.sql"))
PERSON = {
    "name": 'Zoë "Z" Quill',
    "pin": 4821,
    "address": {"street": "12 Heron Lane", "floor": 3},
    "mail": "pat@example.org",
}


@pytest.fixture(params=SAMPLES, ids=lambda folder: folder.name)
def sample(request):
    return request.param


@pytest.fixture
def tokens(sample):
    return json.loads((sample / "tokens.json").read_text("utf-8"))


@pytest.fixture
def guard(sample, tmp_path, monkeypatch):
    with contextlib.closing(sqlite3.connect(tmp_path / "tokens.db")) as database:
        database.executescript((sample / "tokens.sql").read_text("utf-8"))
    monkeypatch.setenv("SAMPLE_KEY", "sample" * 6)
    _known._copy_of.cache_clear()
    with Guard.from_file(shutil.copy(sample / "tokens.toml", tmp_path)) as guard:
        yield guard


def run(guard, tool, data=None, **args):
    result = guard.run(Call(tool, args, session="s1"), lambda **_: data)
    assert result.error is None, result.error
    return result.data


def test_each_token_is_restored_with_its_type_and_is_not_logged(guard, tokens):
    events = watch(guard)
    assert guard.admit(Call("mail", tokens, session="s1")).call.args == PERSON
    logged = repr([event.call.args for event in events])
    assert "REDACTED" in logged
    assert not [word for word in ("Quill", "4821", "Heron", "pat@") if word in logged]


def test_a_value_keeps_its_token_beside_new_ones(guard, tokens):
    new = run(guard, "crm", {"name": "Sam Reed"})
    assert run(guard, "crm", PERSON) == tokens
    echo = run(guard, "mail", ["Sam Reed", PERSON["mail"]], to=[new["name"], tokens["mail"]])
    assert echo == [new["name"], tokens["mail"]]


def test_a_value_that_was_restored_stays_hidden_in_later_results(guard, tokens):
    assert run(guard, "other", f"Sent to {PERSON['name']}.") == f"Sent to {tokens['name']}."


def test_a_placeholder_that_was_shown_is_not_written(guard):
    calls = [Call("write", {"text": "[REDACTED:email]"}, session=each) for each in ("s1", "s2")]
    assert [guard.check(call).verdict for call in calls] == ["deny", "allow"]


def test_only_the_first_call_reads_the_whole_session(guard, tokens, monkeypatch):
    run(guard, "other")
    monkeypatch.setattr(type(guard._runtime.store), "scan", None)
    assert run(guard, "mail", PERSON["mail"], to=tokens["mail"]) == tokens["mail"]


def test_tokens_that_a_later_version_stored_deny_the_call(guard, tokens, monkeypatch):
    run(guard, "other")
    monkeypatch.setattr(_known, "_VERSION", _known._VERSION - 1)
    decision = guard.admit(Call("mail", {"to": tokens["mail"]}, session="s1"))
    assert (decision.verdict, decision.failed, decision.rule) == ("deny", True, "people")
