import attrs
import pytest

import toolveto
from toolveto import Deny


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def make_kind(monkeypatch):
    """Register a kind for one test, from functions that take `self` and a hook's arguments."""
    kinds = toolveto.catalog.kinds
    monkeypatch.setattr(kinds, "_registered", _Layered(kinds._registered))

    monkeypatch.setattr(kinds, "_registrants", {})

    def make(name, traits=None, **hooks):
        methods = {hook: toolveto.hookimpl(function) for hook, function in hooks.items()}
        toolveto.kind(name, **traits or {})(attrs.frozen(type("Made", (), methods)))

    return make


class _Layered(dict):
    """Keeps a test's kinds to itself, but not those of a plugin that it happens to import."""

    def __init__(self, real):
        super().__init__(real)
        self.real = real

    def __setitem__(self, name, cls):
        super().__setitem__(name, cls)
        if cls.__module__.startswith("toolveto_"):
            self.real[name] = cls


@pytest.fixture
def two_per_session(make_kind):
    """A rule that lets two calls through in each session."""

    def claim(self, ctx):
        return Deny("used up") if ctx.state.increment("calls") > 2 else None

    make_kind("two", claim=claim)
    return {"kind": "two", "scope": "*", "id": "two"}
