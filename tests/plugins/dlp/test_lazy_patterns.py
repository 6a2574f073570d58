"""A mistake in a pattern that is compiled late must show here, and not in a user's scan."""

import importlib
import pkgutil
import re

import toolveto_dlp
from toolveto_dlp._lazy import LazyPattern, lazy_pattern


def test_every_lazy_pattern_compiles():
    names = (each.name for each in pkgutil.iter_modules(toolveto_dlp.__path__, "toolveto_dlp."))
    values = [each for name in names for each in vars(importlib.import_module(name)).values()]
    patterns = [each for each in values if isinstance(each, LazyPattern)]
    assert patterns
    assert all(each.search.__self__.pattern == each.pattern for each in patterns)


def test_a_lazy_pattern_keeps_its_flags():
    assert lazy_pattern("a+", re.IGNORECASE).findall("bAab") == ["Aa"]
