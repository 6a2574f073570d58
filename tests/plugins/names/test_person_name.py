import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest

from support import ROOT, guard_of, rule
from toolveto import Call
from toolveto_dlp.testing import check_detector

toolveto_names = pytest.importorskip("toolveto_names", reason="the names extra is not installed")

NAMES = rule("dlp", detect=["person_name"])
SENTENCE = "Please send the contract to Maria Okafor before Friday."
MASKED = "Please send the contract to [REDACTED:person_name] before Friday."


def shown(value):
    return guard_of(NAMES).run(Call("crm", session="s"), lambda: value)


def python(code, **variables):
    command = [sys.executable, "-c", f"from toolveto_names import person_name\n{code}"]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


@pytest.fixture
def model(monkeypatch):
    """The model's folder. It is kept between runs, since it is a large download."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(ROOT / ".cache/models"))
    monkeypatch.setenv("HF_HOME", str(ROOT / ".cache/models/hub"))
    return toolveto_names.person_name.load().folder


@pytest.mark.slow
def test_it_keeps_a_detectors_contract(model):
    hits = {
        SENTENCE: ["Maria Okafor"],
        "We met Zoë O'Brien-Müller and John F. Smith today.": [
            "Zoë O'Brien-Müller",
            "John F. Smith",
        ],
    }
    check_detector("person_name", hits=hits, misses=["The train to Berlin was late.", "x = f(1)"])


@pytest.mark.slow
def test_a_name_is_found_wherever_the_models_windows_fall(model):
    opening = "After the meeting on the budget for the coming year, " * 8
    for length in range(200, len(opening), 11):
        text = f"{opening[-length:]}please write to John Smith today."
        assert shown(text).data.endswith("to [REDACTED:person_name] today.")
    assert shown(f"{SENTENCE}\n" * 80).data == f"{MASKED}\n" * 80


@pytest.mark.slow
def test_json_stays_json(model):
    assert json.loads(shown(json.dumps({"note": SENTENCE, "n": 7})).data) == {
        "note": MASKED,
        "n": 7,
    }


@pytest.mark.slow
def test_a_copied_folder_serves_with_no_hub_and_no_telemetry_and_after_a_fork(model):
    code = f"""
import os, sys
person_name("Load it.")
if os.fork():
    os.wait()
    print("huggingface_hub" in sys.modules, os.environ["ORT_DISABLE_TELEMETRY"])
else:
    print(person_name({SENTENCE!r}), flush=True)
    os._exit(0)
"""
    assert python(code, TOOLVETO_NAMES_MODEL=str(model)).stdout == "[(28, 40)]\nFalse 1\n"


@pytest.mark.slow
@pytest.mark.parametrize("value", ["word " * 7000, [f"word {n}" for n in range(5000)]])
def test_too_much_text_is_withheld(model, value):
    result = shown(value)
    assert result.data is None
    assert "over the 32,768" in result.error.message


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "has no model.onnx"),
        (["model.onnx", "tokenizer.json", "config.json"], "cannot be loaded"),
    ],
)
def test_a_folder_with_no_model_withholds_and_says_why(tmp_path, monkeypatch, files, cause):
    for name in files:
        (tmp_path / name).write_text("damaged")
    monkeypatch.setenv("TOOLVETO_NAMES_MODEL", str(tmp_path))
    monkeypatch.setattr(toolveto_names.person_name, "_tagger", None)
    result = shown(f"A text about {tmp_path.name}")
    assert result.data is None
    assert cause in result.error.message


def test_a_hub_that_cannot_be_reached_names_the_fix():
    assert "with a network" in python("person_name('Kim')", HF_HUB_OFFLINE="1").stderr


def test_loading_a_policy_imports_none_of_the_heavy_libraries():
    code = f"""
import sys, toolveto
toolveto.Guard.from_dict({{"rules": [{NAMES!r}]}})
print(sys.modules.keys() & {{"numpy", "onnx", "onnxruntime", "tokenizers", "huggingface_hub"}})
"""
    assert python(code).stdout == "set()\n"


def test_the_model_does_not_run_on_an_event_loop(monkeypatch):
    threads = set()

    class Tagger:
        def names_in(self, text):
            threads.add(threading.current_thread())
            return []

    monkeypatch.setattr(toolveto_names.person_name, "load", Tagger)
    asyncio.run(guard_of(NAMES).arun(Call("crm", session="s"), lambda: "On no loop."))
    assert threads
    assert threading.current_thread() not in threads
