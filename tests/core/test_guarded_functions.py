import asyncio
import collections
import inspect
import traceback

import pytest

from support import guard_of, rule, watch, where
from toolveto import Denied, Deny, Guard, Result, ToolFailed


def test_a_guarded_function_keeps_its_signature_and_is_judged_on_its_defaults():
    guard = guard_of(rule("denylist", where("amount", "gt", 100), scope="refund", id="cap"))

    def refund(order: str, amount: int = 500) -> str:
        """Pay back."""
        return f"{order}:{amount}"

    guarded = guard.tool(refund)
    assert (inspect.signature(guarded), guarded.__doc__) == (inspect.signature(refund), "Pay back.")
    assert guarded("A7", 20) == "A7:20"
    with pytest.raises(Denied, match="amount: `500`") as caught:
        guarded("A7")
    assert caught.value.rule == "cap"


def test_every_sort_of_parameter_is_seen_and_rewritten():
    guard = Guard()
    events = watch(guard)
    guard.add("rewrite", "double", lambda call: {k: v * 2 for k, v in call.args.items()})

    class Tools:
        @guard.tool(name="ns:all")
        def every(self, a, /, b, *rest, c, **more):
            return self, a, b, rest, c, more

    tools = Tools()
    assert tools.every(1, 2, 3, c=4, d=5) == (tools, 2, 4, (3, 3), 8, {"d": 10})
    assert (events[0].call.tool, list(events[0].call.args)) == (
        "ns:all",
        ["a", "b", "rest", "c", "d"],
    )


def test_sessions_follow_tasks_and_reach_forks():
    root = Guard()
    events = watch(root)

    @root.fork().tool
    async def echo(text):
        await asyncio.sleep(0)
        return text

    async def speak(name):
        with root.session(name, user=f"user-{name}"):
            return await echo(name)

    async def main():
        return [*await asyncio.gather(speak("a"), speak("b")), await echo("c")]

    assert asyncio.run(main()) == ["a", "b", "c"]
    seen = {(each.call.args["text"], each.call.session, each.call.user) for each in events}
    assert seen == {("a", "a", "user-a"), ("b", "b", "user-b"), ("c", None, None)}


def test_an_exception_propagates_unless_the_policy_changed_it():
    guard = Guard()
    secret = "hunter" + "2"

    @guard.tool
    def connect():
        raise ConnectionError(secret)

    with pytest.raises(ConnectionError):
        connect()
    guard.add("post_tool", "hide", lambda result: Result(error="hidden"))
    with pytest.raises(ToolFailed, match="hidden") as caught:
        connect()
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_a_withheld_result_raises_denied():
    guard = Guard()
    guard.add("post_tool", "no", lambda result: Deny("private"))
    with pytest.raises(Denied, match="withheld"):
        guard.tool(lambda: 1)()


def test_a_generator_cannot_be_guarded():
    with pytest.raises(TypeError, match="generator"):
        Guard().tool(lambda: (yield))


def test_no_argument_is_hidden_from_the_rules():
    guard = guard_of(rule("denylist", where("cls", "equals", "first")))
    with pytest.raises(Denied):
        guard.tool(lambda cls: "booked")("first")
    with pytest.raises(TypeError, match="wraps"):
        guard.tool(lambda *args, **kwargs: None)


def test_a_special_dict_keeps_its_type():
    assert Guard().tool(lambda counts: counts["new"])(collections.defaultdict(int)) == 0


def test_a_secret_in_an_exceptions_cause_does_not_travel_with_it():
    address = "pat@" + "example.org"

    @guard_of(rule("dlp", detect="email")).tool
    def send():
        raise RuntimeError("failed") from OSError(address)

    with pytest.raises(ToolFailed) as caught:
        send()
    assert address not in "".join(traceback.format_exception(caught.value))
