"""A guarded function gets copies of its arguments, in the types in which they were given."""

import time
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from types import MappingProxyType

import pytest

from support import guard_of, rule, where
from toolveto import Allow, Denied


class Tags(list):
    def __init__(self, items, owner):
        super().__init__(items)
        self.owner = owner


class Locked(dict):
    __slots__ = ("owner",)

    def __setitem__(self, key, value):
        raise TypeError("locked")


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Pair(tuple):
    def __new__(cls, left, right):
        return super().__new__(cls, (left, right))


class Members(set):
    pass


class Queue(deque):
    pass


VALUES = [
    bytearray(b"ab"),
    time.gmtime(0),
    Tags([[1]], "kim"),
    Locked(a=[1]),
    Attributes(a=[1]),
    Pair([1], 2),
    namedtuple("Point", "x y")([1], 2),
    Members({1}),
    {1},
    frozenset({1}),
    Queue([[1]], 3),
    OrderedDict(b=[1], a=2),
    defaultdict(list, a=[1]),
    Counter("aab"),
    MappingProxyType({"a": [1]}),
    UserDict(a=[1]),
    ChainMap({"a": [1]}, {"b": 2}),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("rules", [[], [rule("rewrite", set={"n": 2})]], ids=["plain", "rewritten"])
def test_an_argument_keeps_its_type_at_any_depth(value, rules):
    got = []
    guard_of(*rules).tool(name="t")(lambda a, b, n=1: got.extend([a, b["in"][0]]))(
        value, {"in": [value]}
    )
    for each in got:
        assert (type(each), each, repr(each)) == (type(value), value, repr(value))
        for name in ("owner", "maxlen", "default_factory", "tm_zone", "a"):
            assert getattr(each, name, None) == getattr(value, name, None)
    assert len(got) == 2


@pytest.mark.parametrize("cls", [Locked, Attributes, OrderedDict, UserDict])
def test_what_runs_is_a_copy_of_what_was_judged(cls):
    value = cls(a=[1])

    def meddle(_decision):
        value["a"].append("by the caller")
        return Allow()

    guard = guard_of(rule("ask"), rule("denylist", where("value.a", "gt", 5)), approver=meddle)
    tool = guard.tool(name="t")(lambda value: value["a"].append(2) or value["a"])
    assert (tool(value), value["a"]) == ([1, 2], [1, "by the caller"])
    with pytest.raises(Denied):
        tool(cls(a=[9]))
