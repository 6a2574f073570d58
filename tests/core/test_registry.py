import threading

import pytest

import toolveto
from support import in_threads
from toolveto import Allow, Ask, Deny, HookFailed, Registry, Vetoed


def test_handlers_run_in_order_until_the_first_veto():
    registry, seen = Registry(), []
    for name, answer in enumerate([True, None, Allow(), Ask(), Deny("no"), True]):
        registry.add("stop", str(name), lambda p, n=name, a=answer: seen.append((n, p)) or a)
    with pytest.raises(Vetoed) as caught:
        registry.fire("stop", "payload")
    assert seen == [(number, "payload") for number in range(5)]
    assert (caught.value.point, caught.value.name, caught.value.reason) == ("stop", "4", "no")


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda _: False, Vetoed),
        (lambda _: "yes", HookFailed),
        (lambda _: 1, HookFailed),
        (lambda _: 0, HookFailed),
        (lambda _: Allow, HookFailed),
        (lambda _: 1 / 0, HookFailed),
        (lambda _: next(iter(())), HookFailed),
        (lambda _: __import__("sys").exit(0), HookFailed),
        (lambda _: __import__("asyncio").sleep(0), HookFailed),
    ],
)
def test_what_stops_a_fire(handler, error):
    registry = Registry()
    registry.add("pre_tool", "h", handler)
    with pytest.raises(error) as caught:
        registry.fire("pre_tool", None)
    assert (caught.value.point, caught.value.name) == ("pre_tool", "h")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("before", "x", print), toolveto.InvalidPoint),
        (("stop", " ", print), toolveto.BlankName),
        (("stop", None, print), toolveto.BlankName),
        (("stop", "x", "print"), toolveto.InvalidHandler),
        (("stop", "taken", print), toolveto.DuplicateName),
    ],
)
def test_bad_additions_are_refused(arguments, error):
    registry = Registry()
    registry.add("stop", "taken", print)
    registry.add("pre_tool", "taken", print)
    with pytest.raises(error):
        registry.add(*arguments)


def test_a_stale_undo_leaves_the_names_new_owner_alone():
    registry = Registry()
    undo = registry.add("stop", "h", lambda _: True)
    assert registry.remove("stop", "h")
    assert not registry.remove("stop", "h")
    registry.add("stop", "h", lambda _: False)
    undo()
    with pytest.raises(Vetoed):
        registry.fire("stop", None)


def test_no_lock_is_held_while_a_handler_runs():
    registry = Registry()

    def add_from_another_thread(_):
        thread = threading.Thread(target=registry.add, args=("stop", "late", lambda _: False))
        thread.start()
        thread.join(10)
        return not thread.is_alive()

    undo = registry.add("stop", "first", add_from_another_thread)
    registry.fire("stop", None)
    undo()
    assert list(registry.handlers("stop")) == ["late"]


def test_threads_that_add_remove_and_fire_lose_nothing():
    registry = Registry()
    registry.add("pre_tool", "always", lambda seen: seen.append("always"))

    def churn(number):
        for turn in range(40):
            name = f"{number}-{turn}"
            registry.add("pre_tool", name, lambda seen, name=name: seen.append(name))
            seen = []
            registry.fire("pre_tool", seen)
            assert seen.count(name) == seen.count("always") == 1
            if turn % 4:
                assert registry.remove("pre_tool", name)

    in_threads(8, churn)
    seen = []
    registry.fire("pre_tool", seen)
    kept = [f"{number}-{turn}" for number in range(8) for turn in range(0, 40, 4)]
    assert sorted(seen) == sorted(["always", *kept])


def test_handlers_are_listed_as_they_were_given():
    registry = Registry()
    registry.add("stop", "h", print)
    assert registry.handlers("stop") == {"h": print}


@pytest.mark.parametrize(
    ("answer", "failed"), [(lambda: False, False), (lambda: "yes", True), (lambda: 1 / 0, True)]
)
def test_whatever_stops_a_fire_is_a_denial(answer, failed):
    registry = Registry()
    registry.add("pre_tool", "h", lambda _: answer())
    with pytest.raises((Vetoed, HookFailed)) as caught:
        registry.fire("pre_tool", None)
    assert (caught.value.opinion.verdict, caught.value.opinion.failed) == ("deny", failed)
