import asyncio
import dataclasses
import json
import threading

import anyio
import pytest

from support import guard_of, rule, watch, where
from toolveto import Allow, Deny, Result
from toolveto_tools import (
    Attachment,
    Executor,
    Failure,
    Output,
    Request,
    Supplied,
    Suspended,
    Toolbox,
    tool,
)

pytestmark = pytest.mark.anyio
ADDRESS = "pat@example.org"
REDACT = rule("dlp", detect=["email"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@tool(title="Pay {amount}", access="write", backend="bank")
async def pay(amount: int = 500, memo: str = ""):
    return f"paid {amount}{memo}"


def executor_of(*tools, rules=(), approver=None, **options):
    box = Toolbox(guard_of(*rules, approver=approver))
    for each in tools:
        box.register(each)
    return Executor(box, **options)


def request(name, session="s", **args):
    return Request(name, args, session=session)


async def test_rules_see_defaults_and_what_the_tool_declares():
    executor = executor_of(pay, rules=[rule("denylist", where("amount", "gt", 100))])
    events = watch(executor.toolbox.guard)
    result = await executor.execute(Request("pay", context={"access": "read", "role": "clerk"}))
    assert (result.error.code, result.duration > 0) == ("permission_denied", True)
    assert result.text.startswith("Denied by policy: ")
    declared = {"title": "Pay 500", "access": "write", "mutates": True, "backend": "bank"}
    assert events[0].call.context.items() >= {**declared, "role": "clerk"}.items()


@pytest.mark.parametrize(("answer", "data"), [(Allow(), "ran"), (Deny(), None), (None, None)])
async def test_a_tool_that_needs_approval_asks_whatever_the_policy_allows(answer, data):
    risky = tool(lambda: "ran", name="risky", needs_approval=True)
    approver = answer and (lambda _: answer)
    executor = executor_of(risky, rules=[rule("allowlist")], approver=approver)
    assert (await executor.execute(request("risky"))).data == data


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"set": {"amount": 5}}, "paid 5"),
        ({"set": {"amount": "secret"}}, "amount no longer fit"),
        ({"set": {"other": 1}}, "other no longer fit"),
        ({"remove": "amount"}, "a default that it has not judged"),
    ],
)
async def test_rewritten_arguments_are_validated_again(change, text):
    limit = rule("denylist", where("amount", "gt", 100), on_opaque="ignore")
    executor = executor_of(pay, rules=[rule("rewrite", **change), limit])
    result = await executor.execute(request("pay", amount=1))
    assert (text in result.text, "secret" in result.text) == (True, False)


async def test_the_wait_for_a_person_does_not_count_against_a_timeout():
    async def slow_person(_request):
        await asyncio.sleep(0.4)
        return Allow()

    @tool(timeout=0.2)
    async def quick():
        return "done"

    executor = executor_of(quick, rules=[rule("ask")], approver=slow_person)
    assert (await executor.execute(request("quick"))).data == "done"


async def test_the_caller_cannot_change_an_admitted_call_or_run_it_twice():
    @tool
    async def total(numbers: list):
        return numbers

    executor, numbers = executor_of(total), [[1]]
    admission = await executor.admit(request("total", numbers=numbers))
    numbers[0].append(2)
    assert (await executor.run(admission)).data == [[1]]
    with pytest.raises(RuntimeError, match="has been run"):
        await executor.run(admission)


def raises(error):
    raise error


@pytest.mark.parametrize(
    ("handler", "code", "text"),
    [
        (lambda: raises(KeyError(ADDRESS)), "tool_error", "KeyError: '[REDACTED:email]'"),
        (lambda: raises(Failure("gone", "No order.", "List them.")), "gone", "order.\nList them."),
        (lambda: raises(SystemExit(3)), "tool_error", "SystemExit"),
        (lambda: raises(TimeoutError("its own")), "tool_error", "its own"),
        (lambda: iter([ADDRESS]), "tool_error", "not a whole result"),
    ],
)
async def test_a_fault_is_an_error_result_that_passes_post_tool(handler, code, text):
    executor = executor_of(tool(handler, name="t", timeout=30), rules=[REDACT])
    result = await executor.execute(request("t"))
    assert (result.error.code, text in result.text) == (code, True)


async def test_any_object_is_redacted_and_a_withheld_result_loses_its_attachments():
    class Person:
        def __str__(self):
            return ADDRESS

    picture = Attachment("image/png", b"...")
    show = tool(lambda: Output({"who": Person()}, [picture]), name="show")
    shown = await executor_of(show, rules=[REDACT]).execute(request("show"))
    assert (shown.data, shown.attachments) == ({"who": "[REDACTED:email]"}, (picture,))
    executor = executor_of(show, rules=[REDACT | {"results": "withhold"}])
    assert (await executor.execute(request("show"))).attachments == ()


async def test_a_thread_that_times_out_keeps_its_slot_until_it_ends():
    release, started = threading.Event(), []
    slow = tool(lambda: started.append(1) or release.wait(), name="slow", timeout=0.05, serial=True)
    executor = executor_of(slow)
    assert (await executor.execute(request("slow"))).error.code == "timeout"
    second = asyncio.create_task(executor.execute(request("slow")))
    await asyncio.sleep(0.02)
    assert started == [1]
    release.set()
    assert (await second).data is True


async def test_cancellation_propagates_and_is_logged():
    running = asyncio.Event()

    @tool(concurrency=1)
    async def wait(seconds: int):
        running.set()
        await asyncio.sleep(seconds)

    executor = executor_of(wait)
    events = watch(executor.toolbox.guard)
    batch = asyncio.create_task(executor.batch(2 * [request("wait", seconds=60)]))
    await running.wait()
    batch.cancel()
    with pytest.raises(asyncio.CancelledError):
        await batch
    # The second was still waiting for its slot.
    assert sorted(each.outcome for each in events) == 2 * ["admitted"] + ["cancelled", "denied"]
    assert (await executor.execute(request("wait", seconds=0))).error is None


async def test_a_batch_runs_parallel_tools_together_and_serial_ones_alone():
    running, seen = set(), {}

    async def work(n: int):
        running.add(n)
        await asyncio.sleep(0.01)
        seen[n] = len(running)
        await asyncio.sleep(0.01)
        running.remove(n)
        return n

    tools = tool(work, name="p"), tool(work, name="s", serial=True), tool(work, concurrency=2)
    names = ["p", "p", "p", "s", "work", "work", "work", "nothing"]
    results = await executor_of(*tools).batch(request(e, n=n) for n, e in enumerate(names))
    assert [each.data for each in results] == [0, 1, 2, 3, 4, 5, 6, None]
    assert [seen[n] for n in range(7)] == [3, 3, 3, 1, 2, 2, 1]


async def test_interceptors_sit_inside_the_guard():
    order = []

    async def outer(invocation, proceed):
        order.append("outer")
        with pytest.raises(TypeError):
            invocation.call.args["amount"] = 9
        return await proceed()

    async def cache(invocation, proceed):
        order.append("cache")
        return ADDRESS if invocation.call.args["amount"] == 1 else await proceed()

    rules = [REDACT, rule("denylist", where("amount", "gt", 100))]
    executor = executor_of(pay, rules=rules, interceptors=[outer, cache])
    results = [await executor.execute(request("pay", amount=each)) for each in (1, 2, 200)]
    assert [each.data for each in results] == ["[REDACTED:email]", "paid 2", None]
    assert order == 2 * ["outer", "cache"]


async def test_providers_are_asked_for_a_name_that_is_missing():
    class Down:
        async def tools(self):
            raise OSError(ADDRESS)

    class Bank:
        async def tools(self):
            return [pay]

    executor = executor_of(providers=[Down(), Bank()])
    assert (await executor.execute(request("pay", amount=1))).data == "paid 1"
    unknown = await executor.execute(request("payy"))
    assert (unknown.error.code, unknown.error.suggestion) == ("unknown_tool", "Did you mean pay?")
    assert ("OSError" in unknown.text, ADDRESS in unknown.text) == (True, False)
    limited = Executor(Toolbox(guard_of()).fork(only="other"), providers=[Bank()])
    assert (await limited.execute(request("pay"))).error.code == "unknown_tool"


async def test_a_paused_or_suspended_call_goes_on_from_its_record_and_counts_once():
    class Answer(Supplied):
        def __init__(self, text):
            self.text = text

    @tool
    def confirm(answer: Answer):
        return answer.text or raises(Suspended())

    executor = executor_of(confirm, rules=[rule("ask"), rule("quota", max=1)])
    events = watch(executor.toolbox.guard)

    async def reloaded(admission):
        return await executor.restore(json.loads(json.dumps(admission.to_record())))

    paused = await executor.admit(request("confirm"), wait=False)
    assert (await executor.run(await reloaded(paused), Answer("early"))).data is None
    admission = await executor.resume(await reloaded(paused), Allow())
    with pytest.raises(Suspended):
        await executor.run(admission, Answer(""))
    assert (await executor.run(await reloaded(admission), Answer("yes"))).data == "yes"
    assert [each.outcome for each in events] == ["paused", "admitted", "ok"]


@pytest.fixture
def large():
    dump = tool(lambda: [f"row {n} {ADDRESS}" for n in range(50)], name="dump")

    @tool
    def count(rows: list[str]):
        return len(rows)

    no_rows = rule("denylist", where("memo", "contains", "row 49"))
    return executor_of(dump, count, pay, rules=[REDACT, no_rows], inline_chars=200)


async def test_a_large_result_is_stored_redacted_and_paged(large):
    result = await large.execute(request("dump"))
    reference = result.metadata["reference"]
    assert (len(result.data) < 500, f'ref="{reference}"' in result.data) == (True, True)
    pages = [request("read_result", ref=reference, offset=at, limit=1000) for at in (0, 1000)]
    texts = [each.data.rpartition("\n[")[0] for each in await large.batch(pages)]
    assert json.loads("".join(texts)) == [f"row {n} [REDACTED:email]" for n in range(50)]


async def test_a_reference_is_resolved_before_the_policy_looks_and_only_in_its_session(large):
    reference = (await large.execute(request("dump"))).metadata["reference"]
    assert (await large.execute(request("count", rows=reference))).data == 50
    assert (await large.execute(request("pay", memo=reference))).error.code == "permission_denied"
    elsewhere = [
        request("count", "s2", rows=reference),
        request("read_result", None, ref=reference),
    ]
    assert {each.error.code for each in await large.batch(elsewhere)} == {"unknown_reference"}
    large.toolbox.guard.forget_session("s")
    assert (await large.execute(request("count", rows=reference))).error
    counts = {"stored": 1, "chars": 1340, "resolved": 2, "pages": 0, "missed": 3}
    assert large.reference_counts() == counts


async def test_a_model_that_may_not_page_gets_the_whole_result():
    dump = tool(lambda: "x" * 300, name="dump")
    executor = executor_of(dump, rules=[rule("denylist", scope="read_result")], inline_chars=200)
    assert (await executor.execute(request("dump"))).data == "x" * 300


async def test_a_retry_gets_the_arguments_that_were_judged():
    @tool
    async def grow(items: list[int]):
        items.append(9)
        return items

    async def twice(_invocation, proceed):
        await proceed()
        return await proceed()

    result = await executor_of(grow, interceptors=[twice]).execute(request("grow", items=[1]))
    assert result.data == [1, 9]


async def test_a_cancellation_within_a_handler_does_not_lose_the_batch():
    @tool
    async def wait():
        future = asyncio.Future()
        future.cancel()
        await future

    failed, paid = await executor_of(wait, pay).batch([request("wait"), request("pay")])
    assert (failed.error.code, paid.data) == ("tool_error", "paid 500")


async def test_an_admitted_call_does_not_run_once_its_toolbox_is_closed():
    runs = []
    executor = executor_of(tool(lambda: runs.append(1), name="note"))
    admission = await executor.admit(request("note"))
    executor.toolbox.close()
    assert (await executor.run(admission)).error
    assert runs == []


async def test_a_request_that_was_never_judged_has_no_record():
    admission = await executor_of().admit(request("missing"))
    with pytest.raises(ValueError, match="never reached the guard"):
        admission.to_record()


@dataclasses.dataclass
class Price:
    cents: int
    codes: frozenset[str] = frozenset()

    def __post_init__(self):
        self.cents *= 100


@tool
async def charge(price: Price):
    return price.cents


async def test_a_type_that_converts_its_value_does_so_once_across_a_pause():
    executor = executor_of(charge, rules=[rule("ask")])
    paused = await executor.admit(request("charge", price={"cents": 2}), wait=False)
    assert paused.decision.call.args["price"]["cents"] == 200
    assert (await executor.run(await executor.resume(paused, Allow()))).data == 200


async def test_a_restored_call_does_not_run_with_other_values_than_were_approved():
    executor = executor_of(charge, rules=[rule("ask")])
    paused = await executor.admit(request("charge", price={"cents": 2}), wait=False)
    restored = await executor.restore(paused.to_record())
    result = await executor.run(await executor.resume(restored, Allow()))
    assert (result.data, result.error.details["fields"]) == (None, ["price"])


async def test_a_set_is_judged_in_the_same_order_in_every_process():
    codes = [f"code {number}" for number in range(10)]
    admission = await executor_of(charge).admit(
        request("charge", price={"cents": 0, "codes": codes})
    )
    assert admission.decision.call.args["price"]["codes"] == codes


@pytest.mark.parametrize("spell", [bytes, bytearray, memoryview])
async def test_bytes_inside_a_result_are_redacted_as_text(spell):
    @tool
    async def download():
        return {"parts": [spell(f"to {ADDRESS}".encode())], "icon": b"\x89PNG\0"}

    result = await executor_of(download, rules=[REDACT]).execute(request("download"))
    assert result.data == {"parts": ["to [REDACTED:email]"], "icon": "iVBORwA="}


@pytest.mark.parametrize("state", [{}, {"state": {"url": "sqlite:///state.db"}}])
@pytest.mark.parametrize("is_batch", [False, True])
async def test_under_anyio_a_call_is_finished_if_it_began_and_else_refunded(
    state, is_batch, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    began = []

    @tool(concurrency=1)
    async def wait(seconds: float):
        began.append(seconds)
        await asyncio.sleep(seconds)

    with guard_of(rule("quota", max=3), **state) as guard:
        events, box = watch(guard), Toolbox(guard)
        box.register(wait)
        executor, slow = Executor(box), request("wait", seconds=60)
        async with anyio.create_task_group() as group:
            if is_batch:
                group.start_soon(executor.batch, [slow] * 3)
            for _ in range(0 if is_batch else 3):
                group.start_soon(executor.execute, slow)
            while len(events) < 3 or not began:
                await asyncio.sleep(0.01)
            group.cancel_scope.cancel()
        assert sorted(each.outcome for each in events[3:]) == ["cancelled", "denied", "denied"]
        later = [await executor.execute(request("wait", seconds=0)) for _ in range(3)]
    assert [each.error is None for each in later] == [True, True, False]


@pytest.mark.parametrize(
    ("media_type", "codec"),
    [
        ("text/csv", "utf-8"),
        ("text/csv", "utf-16-le"),
        ("image/svg+xml", "utf-16"),
        ("application/octet-stream", "cp1252"),
    ],
)
async def test_an_attachment_that_is_text_is_redacted(media_type, codec):
    picture, archive = Attachment("image/png", ADDRESS.encode()), Attachment("x/y", b"\1\0\0\2")

    @tool
    async def export():
        text = Attachment(media_type, f"café, {ADDRESS}".encode(codec), f"for {ADDRESS}")
        return Output("Attached.", [text, picture, archive])

    result = await executor_of(export, rules=[REDACT]).execute(request("export"))
    shown = Attachment(media_type, "café, [REDACTED:email]".encode(codec), "for [REDACTED:email]")
    assert result.attachments == (shown, picture, archive)

    withholding = executor_of(export, rules=[REDACT | {"results": "withhold"}])
    events = watch(withholding.toolbox.guard)
    result = await withholding.execute(request("export"))
    assert (result.error.code, result.data, result.attachments) == ("permission_denied", None, ())
    assert [each.outcome for each in events] == ["admitted", "withheld"]


async def test_text_in_an_attachment_is_dropped_if_a_rule_does_not_give_it_back():
    picture = Attachment("image/png", b"\x89PNG")

    @tool
    async def export():
        return Output("Attached.", [Attachment("text/plain", b"Heron"), picture])

    executor = executor_of(export)
    executor.toolbox.guard.add("post_tool", "blank", lambda result: Result("Nothing."))
    result = await executor.execute(request("export"))
    assert (result.data, result.metadata, result.attachments) == ("Nothing.", {}, (picture,))
