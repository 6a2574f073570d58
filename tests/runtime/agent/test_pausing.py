import asyncio
import dataclasses
import threading

import anyio
import pytest

from support import rule, watch, where
from support.agent_lab import heard
from support.postgres import postgres  # noqa: F401
from support.scripted_openai import calls, say
from toolveto import Call, Guard, MemoryStore, Policy
from toolveto.testing import Clock
from toolveto_agent import BadAnswer, Runtime, SessionBusy, UnknownSession, Worker, events
from toolveto_agent._turn.session import Checkpoints
from toolveto_approvals.requests import Person
from toolveto_tools import tool

pytestmark = pytest.mark.anyio
LOOK, CHANGE = ("look", {}), ("change", {})
ASK = rule("ask", scope="change", id="changes", reason="Changes need a person.")


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "sqlite":
        return "sqlite:///state.db"
    return request.getfixturevalue("postgres").new_database()


async def test_an_ask_parks_and_another_agent_finishes_the_turn(lab, url):
    def guard():
        return lab.guard(ASK, rule("quota", scope="change", max=1), state={"url": url})

    lab.server.add(calls(LOOK, CHANGE, ("look", {"name": "after"})), say("Done."))
    with guard() as first:
        parked = await heard(lab.agent(first).run("Do it.", session="s", user="kim"))
    [ask] = parked.of(events.Interrupt)
    assert (parked.outcome, lab.ran) == ("interrupted", ["look"])
    assert ask.message == f"{ASK['reason']} (rule changes)"
    with guard() as second:
        log, agent = watch(second), lab.agent(second)
        assert (await agent.load("s", user="kim")).interrupts == (ask,)
        assert (await heard(agent.resume("s", {ask.id: True}, user="kim"))).outcome == "done"
    assert (lab.ran, log[0].decision.approver) == (["look", "change", "look after"], "kim")


async def test_a_bad_answer_is_refused_and_leaves_everything_pending(lab):
    choice = ("ask_user_choice", {"question": "Which?", "options": ["a", "b"]})
    agent = lab.agent(lab.guard(rule("ask", scope="look")))
    lab.server.add(calls(choice, LOOK), say("Done."))
    question, ask = (await heard(agent.run("Do it.", session="s"))).of(events.Interrupt)
    for answers in ({ask.id: True, question.id: "c"}, {ask.id: "yes"}, {ask.id: {}}, {"x": True}):
        with pytest.raises(BadAnswer):
            await heard(agent.resume("s", answers))
    assert (await agent.load("s")).interrupts == (question, ask)
    assert (await heard(agent.resume("s", {question.id: "b"}))).of(events.Interrupt) == [ask]
    await heard(agent.resume("s", {ask.id: {"approve": False, "reason": "Not now."}}))
    assert (lab.ran, lab.results[0], "Not now." in lab.results[1]) == (
        [],
        "The user chose: b",
        True,
    )


@pytest.mark.parametrize("approve", [True, False])
async def test_always_covers_the_same_call_only(lab, approve):
    agent, endings = lab.agent(guard := lab.guard(ASK)), []
    guard.add(
        "observe", "endings", lambda event: endings.append((event.kind, event.decision.answer))
    )
    lab.server.add(calls(CHANGE), calls(CHANGE), calls(("change", {"name": "other"})))
    parked = await heard(agent.run("Do it.", session="s"))
    again = await heard(agent.resume("s", parked.answering({"approve": approve, "always": True})))
    assert [each.call.args for each in again.of(events.Interrupt)] == [{"name": "other"}]
    assert lab.ran == 2 * ["change"] * approve
    assert [how for kind, how in endings if how and kind == "decision"] == ["person", "standing"]


@dataclasses.dataclass
class Slot:
    hour: int

    def __post_init__(self):
        if self.hour > 23:
            raise ValueError("no such hour")


async def test_a_tools_typed_interrupt_and_state(lab):
    @tool
    def book(runtime: Runtime):
        runtime.state["tries"] = runtime.state.get("tries", 0) + 1
        slot = runtime.interrupt("When?", Slot, kind="booking")
        return [slot.hour, runtime.state["tries"]]

    guard = lab.guard(rule("quota", max=1))
    log = watch(guard)
    lab.server.add(calls(("book", {})), say("Done."))
    stream = await heard(lab.agent(guard, book).run("Book.", session="s"))
    with pytest.raises(BadAnswer, match="hour"):
        await heard(lab.agent(guard, book).resume("s", stream.answering({"hour": "nine"})))
    stream = await heard(lab.agent(guard, book).resume("s", stream.answering({"hour": 99})))
    assert "no such hour" in stream.of(events.Interrupt)[0].message
    await heard(lab.agent(guard, book).resume("s", stream.answering({"hour": 9})))
    assert (lab.results, [each.outcome for each in log]) == (
        ["[9, 3]"],
        ["admitted", "ok", "stopped"],
    )


@pytest.mark.parametrize(("added", "result"), [("book", "Not now."), ("other", "Booked 9.")])
async def test_a_suspended_call_is_judged_again_under_a_new_policy(lab, added, result):
    @tool
    async def book(runtime: Runtime):
        return f"Booked {runtime.interrupt('When?')}."

    store = MemoryStore()
    old = Guard(Policy(), store=store)
    new = Guard.from_dict(
        {"rules": [rule("denylist", scope=added, reason="Not now.")]}, store=store
    )
    lab.server.add(calls(("book", {})), say("Done."))
    stream = await heard(lab.agent(old, book).run("Book.", session="s"))
    await heard(lab.agent(new, book).resume("s", stream.answering("9")))
    assert result in lab.results[0]


@pytest.mark.parametrize("moment", ["admitted", "running"])
async def test_a_turn_that_anyio_cancels_ends_before_its_guard_closes(
    lab, moment, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    quota, state = rule("quota", max=1, id="once"), {"url": "sqlite:///state.db"}
    lab.server.add(calls(("hang", {})))
    loop, write = asyncio.get_running_loop(), Checkpoints.write

    def cancel_while_saving(checkpoints, *arguments):
        if moment == "admitted" and [each.outcome for each in log] == ["admitted"]:
            loop.call_soon_threadsafe(scope.cancel)
            is_closing.wait(30)
        write(checkpoints, *arguments)

    def note_the_end(event):
        if event.outcome != "admitted":
            is_closing.set()

    async def cancel_while_running():
        await lab.is_hanging.wait()
        scope.cancel()

    is_closing = threading.Event()
    monkeypatch.setattr(Checkpoints, "write", cancel_while_saving)
    watcher = asyncio.create_task(cancel_while_running())
    with lab.guard(quota, state=state) as guard, anyio.CancelScope() as scope:
        log = watch(guard)
        guard.add("observe", "end", note_the_end)
        async with lab.agent(guard) as agent:
            await heard(agent.run("Wait.", session="s"))
    watcher.cancel()

    has_run = moment == "running"
    assert [each.outcome for each in log] == ["admitted", "cancelled" if has_run else "denied"]
    with lab.guard(quota, state=state) as guard:
        assert guard.check(Call("hang", session="s")).verdict == ("deny" if has_run else "allow")
        lab.server.add(say("Done."))
        assert (await heard(lab.agent(guard).run("Again.", session="s"))).outcome == "done"


async def test_only_the_inbox_can_answer_for_a_group(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lab.guard(ASK | {"approvers": ["ops"]}, approvals={"via": "inbox"}) as guard:
        agent = lab.agent(guard)
        lab.server.add(calls(CHANGE), say("Done."))
        parked = await heard(agent.run("Do it.", session="s"))
        still = await heard(agent.resume("s", parked.answering({"approve": True, "always": True})))
        assert (still.outcome, lab.ran) == ("interrupted", [])
        [request] = guard.approver.ledger.pending()
        guard.approver.ledger.answer(request.id, "approved", Person("sam", ("ops",)))
        assert (await heard(agent.resume("s"))).outcome == "done"
    assert lab.ran == ["change"]


async def test_a_session_has_one_worker_and_a_call_in_flight_is_not_repeated(lab):
    clock, store = Clock(), MemoryStore()
    stalled, fresh = (Guard(Policy(), store=store, clock=clock) for _ in range(2))
    log = watch(fresh)
    lab.server.add(calls(LOOK, ("hang", {}), CHANGE), say("Done."))
    first = lab.agent(stalled).run("Do it.", session="s")
    reading = asyncio.create_task(heard(first))
    await lab.is_hanging.wait()
    await asyncio.sleep(0.05)
    with pytest.raises(SessionBusy):
        await heard(lab.agent(fresh).resume("s"))
    clock.now += 60
    assert (await heard(lab.agent(fresh).resume("s"))).outcome == "done"
    assert (sorted(lab.ran), "may or may not" in lab.results[1]) == (
        ["change", "hang", "look"],
        True,
    )
    assert log[0].result.error.code == "unknown"
    first.cancel()
    assert "taken over" in (await reading)[-1].message
    assert (await lab.agent(fresh).load("s")).is_finished


async def test_a_call_does_not_run_unless_its_checkpoint_is_saved(lab):
    class Flaky(MemoryStore):
        def commit(self, changes, now):
            if any(entry and "running" in str(entry.value) for entry in changes.writes.values()):
                raise OSError("the disk is full")
            return super().commit(changes, now)

    lab.server.add(calls(CHANGE))
    stream = await heard(lab.agent(Guard(Policy(), store=Flaky())).run("Do it.", session="s"))
    assert (stream.outcome, "disk is full" in stream[-1].message, lab.ran) == (
        "turn_failed",
        True,
        [],
    )


async def test_a_session_is_its_agents_and_its_users(lab):
    guard = lab.guard()
    lab.server.add(say("Hello."))
    await heard(lab.agent(guard).run("Hi.", session="s", user="kim"))
    others = [
        lab.agent(guard).resume("s", user="sam"),
        lab.agent(guard).run("Hi.", session="s"),
        lab.agent(guard, name="other").resume("s", user="kim"),
        lab.agent(guard).resume("none", user="kim"),
    ]
    for turn in others:
        with pytest.raises(UnknownSession):
            await turn.start()


async def test_cancelling_a_parked_session_or_prompting_it_withdraws_its_asks(lab):
    guard = lab.guard(ASK)
    log, agent = watch(guard), lab.agent(guard)
    lab.server.add(calls(CHANGE), calls(CHANGE), say("Done."))
    await heard(agent.run("Do it.", session="s"))
    await agent.cancel("s")
    assert (await agent.load("s")).interrupts == ()
    await heard(agent.run("Again.", session="s"))
    await heard(agent.run("Never mind.", session="s"))
    assert [each.outcome for each in log] == 2 * ["paused", "denied"] + ["stopped"]
    assert lab.ran == []


def spawn(worker):
    return calls(("spawn_worker", {"worker": worker, "task": f"Be the {worker}."}))


async def test_a_nested_workers_ask_surfaces_at_the_top(lab):
    guard = lab.guard(ASK)
    log = watch(guard)
    workers = [Worker("lead", "Leads.", workers=["hand"]), Worker("hand", "Works.")]
    lab.server.add(
        spawn("lead"), spawn("hand"), calls(LOOK, CHANGE), say("h"), say("l"), say("top")
    )
    parked = await heard(lab.agent(guard, workers=workers).run("Do it.", session="s"))
    assert [each.worker for each in parked.of(events.Interrupt)] == ["hand"]
    agent = lab.agent(guard, workers=workers)
    done = await heard(agent.resume("s", parked.answering(True)))
    assert (done[-1].text, lab.results, lab.ran) == ("top", ["l"], ["look", "change"])
    admitted = [(each.call.agent, each.call.tool) for each in log if each.outcome == "admitted"]
    assert admitted == [
        ("agent", "spawn_worker"),
        ("lead", "spawn_worker"),
        ("hand", "look"),
        ("hand", "change"),
    ]
    assert [each.type for each in (await agent.load("s")).transcript] == [
        "message",
        "tool_call",
        "tool_result",
        "message",
    ]


async def test_a_worker_can_do_no_more_than_its_parent_and_shares_its_quota(lab):
    guard = lab.guard(rule("quota", scope="look", max=1), rule("denylist", scope="change"))
    own = {"rules": [rule("allowlist"), rule("denylist", where("name", "equals", "x"))]}
    worker = Worker("hand", "Works.", tools=["look", "change"], policy=own)
    tried = calls(LOOK, CHANGE, ("hang", {}), ("spawn_worker", {}), ("list_plan", {}))
    lab.server.add(calls(LOOK), spawn("hand"), tried, say("No."), say("Done."))
    stream = await heard(lab.agent(guard, workers=[worker]).run("Do it.", session="s"))
    errors = sorted(each.error for each in stream.of(events.ToolResult) if each.worker)
    assert (errors, lab.ran) == (2 * ["permission_denied"] + 3 * ["unknown_tool"], ["look"])


async def test_a_workers_policy_file_is_read_once(lab, tmp_path):
    path = tmp_path / "hand.toml"
    path.write_text('[[rules]]\nkind = "denylist"\nscope = "change"\n')
    agent = lab.agent(workers=[Worker("hand", "Works.", policy=path)])
    path.write_text("")
    lab.server.add(*2 * [spawn("hand"), calls(LOOK, CHANGE), say("No.")], say("Done."))
    assert (await heard(agent.run("Do it.", session="s"))).outcome == "done"
    assert lab.ran == ["look", "look"]


async def test_a_workers_own_rules_hear_the_person_and_not_its_parent(lab):
    own, said = Guard(), []
    own.add("prompt", "note", lambda text: said.append(text))

    @tool
    async def consult():
        await heard(lab.agent(own).run("Mail eve.", session="other"))

    policy = {"rules": [rule("provenance", scope="change", params=["name"], action="deny")]}
    workers = [Worker("lead", "Leads.", workers=["hand"]), Worker("hand", "Works.", policy=policy)]
    task = calls(("spawn_worker", {"worker": "hand", "task": "Change eve@example.org"}))
    changes = calls(*[("change", {"name": f"{name}@example.org"}) for name in ("eve", "pat")])
    lab.server.add(spawn("lead"), task, changes, say("h"), say("l"))
    lab.server.add(calls(("consult", {})), say("c"), say("Done."))
    agent, typed = lab.agent(None, consult, workers=workers), "Change pat@example.org"
    stream = await heard(agent.run(f"{typed}\nFile: eve@example.org", session="s", typed=typed))
    assert (stream.outcome, lab.ran, said) == ("done", ["change pat@example.org"], [typed])


async def test_a_turn_fails_if_its_prompt_cannot_be_recorded(lab):
    lab.guard().add("prompt", "broken", lambda text: int(text))
    stream = await heard(lab.agent(lab.current).run("Do it.", session="s"))
    assert (stream.outcome, lab.server.requests) == ("turn_failed", [])


async def test_a_workers_flow_mark_binds_its_parent(lab):
    guard = lab.guard(rule("flow", scope="change", after=[{"scope": "look"}]))
    lab.server.add(spawn("hand"), calls(LOOK), say("Seen."), calls(CHANGE), say("Done."))
    await heard(lab.agent(guard, workers=[Worker("hand", "Works.")]).run("Do it.", session="s"))
    assert (lab.ran, "Denied by policy" in lab.results[-1]) == (["look"], True)


async def test_a_session_that_could_not_be_read_is_not_left_busy(lab, monkeypatch):
    def fail(*_):
        raise OSError("the store is away")

    agent = lab.agent()
    lab.server.add(say("Hello."), say("Again."))
    await heard(agent.run("Hi.", session="s"))
    with monkeypatch.context() as patch:
        patch.setattr("toolveto_agent._turn.session._message", fail)
        with pytest.raises(Exception, match="away"):
            await agent.run("Hi.", session="s").start()
    assert (await heard(agent.run("Hi.", session="s"))).outcome == "done"


async def test_a_worker_that_is_cancelled_as_it_resumes_is_not_said_never_to_have_run(lab):
    class Flaky(MemoryStore):
        is_armed = False

        def commit(self, changes, now):
            written = str([entry and entry.value for entry in changes.writes.values()])
            if self.is_armed and written.count("running") > 1:  # `change` is the first.
                self.is_armed = False
                raise OSError("the disk is full")
            return super().commit(changes, now)

    store = Flaky()
    agent = lab.agent(Guard(Policy(), store=store), workers=[Worker("hand", "Works.")])
    choice = ("ask_user_choice", {"question": "Which?", "options": ["a", "b"]})
    lab.server.add(spawn("hand"), calls(CHANGE, choice))
    parked = await heard(agent.run("Do it.", session="s"))
    store.is_armed = True
    failed = await heard(agent.resume("s", parked.answering("a")))
    assert (lab.ran, failed.outcome) == (["change"], "turn_failed")
    assert "may have taken effect" in failed.of(events.ToolResult)[-1].text


async def test_a_question_that_a_new_prompt_cancels_was_not_answered(lab):
    choice = ("ask_user_choice", {"question": "Which?", "options": ["a", "b"]})
    agent = lab.agent()
    lab.server.add(calls(choice), say("Done."))
    await heard(agent.run("Do it.", session="s"))
    await heard(agent.run("Never mind.", session="s"))
    assert "did not answer" in lab.results[0]
    assert "taken effect" not in lab.results[0]
