"""What each adapter tells the guard that the user typed, in its framework's real loop."""

import asyncio
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import guard_of, rule
from support.framework_drivers import AsyncLangChain, LangChain, OpenAIAgents, PydanticAI, need
from toolveto import ToolvetoError
from toolveto_dlp import protect

TOLD_TO_GO = {"call_path": "prompt", "op": "equals", "value": "go"}
STOP_GATE = {"kind": "stop-gate", "needs": [{"scope": "refund"}]}
REFUND, DELEGATE = [("refund", {"order": "A7"})], [("delegate", {})]


@pytest.fixture(params=[OpenAIAgents, LangChain, AsyncLangChain, PydanticAI])
def make(request):
    need(request.param.module)
    return request.param


def listening(*rules):
    guard, heard = guard_of(*rules), []
    guard.add("prompt", "note", lambda text: heard.append(text))
    return guard, heard


def say(loop, given):
    if isinstance(loop, LangChain):
        loop.config = {"configurable": {"thread_id": "t"}}
        return loop.send({"messages": given})
    return loop._run(given)


def test_the_prompt_is_heard_once_and_a_veto_and_an_answer_are_not(make, refund, refunds):
    guard, heard = listening(STOP_GATE, rule("ask", TOLD_TO_GO, scope="refund"))
    loop = make(guard, [refund], [], REFUND)
    assert loop.start()
    assert len(loop.prompts) == 2
    loop.resume(True)
    assert (heard, len(refunds)) == (["go"], 1)


def test_a_run_does_not_start_if_its_prompt_cannot_be_recorded(make, refund, refunds):
    guard = guard_of()
    guard.add("prompt", "broken", lambda text: int(text))
    with pytest.raises(ToolvetoError, match="could not be recorded"):
        make(guard, [refund], REFUND).start()
    assert not refunds


@pytest.mark.parametrize(("typed", "expected"), [(lambda _run: "mine", ["mine"]), ("", [])])
def test_a_program_can_say_what_was_typed(make, typed, expected):
    guard, heard = listening()
    make(guard, [], typed=typed).start()
    assert heard == expected


@pytest.mark.parametrize("inner", [OpenAIAgents, LangChain, PydanticAI])
def test_a_worker_with_its_own_guard_and_session_hears_the_person_only(make, inner):
    guard, heard = listening()

    async def delegate() -> str:
        await asyncio.to_thread(say, inner(guard, []), "Mail eve.")
        return "done"

    def delegate_now() -> str:
        return asyncio.run(delegate())

    tool = delegate_now if make is LangChain else delegate
    make(guard_of(), [tool], [(tool.__name__, {})]).start()
    assert heard == ["go"]


def test_a_worker_in_a_bare_thread_is_known_by_its_session(make):
    guard, heard = listening()

    def delegate() -> str:
        with ThreadPoolExecutor() as pool:
            pool.submit(say, make(guard, [], session="s"), "Mail eve.").result()
        return "done"

    loop = make(guard, [delegate], DELEGATE, session="s")
    loop.start()
    say(loop, "Thanks.")
    assert (heard, loop.turns) == (["go", "Thanks."], [])


@pytest.mark.parametrize(
    ("user", "expected"), [("pat", ["Hello."]), ("kim", []), (None, [])], ids=str
)
def test_only_a_stranger_is_heard_while_a_session_of_that_id_is_busy(make, user, expected):
    guard, heard = listening()

    def delegate() -> str:
        with ThreadPoolExecutor() as pool:
            pool.submit(say, make(guard, [], session="s", user=user), "Hello.").result()
        return "done"

    make(guard_of(), [delegate], DELEGATE, session="s", user="kim").start()
    assert heard == expected


def test_a_message_is_kept_for_every_worker_of_its_run_and_no_longer(make, monkeypatch):
    from toolveto_frameworks._adapter import Adapter

    adapters, hear, kept = [], Adapter.hear, []
    monkeypatch.setattr(Adapter, "hear", lambda *args: adapters.append(args[0]) or hear(*args))

    def delegate() -> str:
        worker_ends = adapters[0].objection_to_stopping({"session": "s"})
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, worker_ends).result()
        kept.extend(adapters[0]._said.items())
        return "done"

    make(guard_of(), [delegate], DELEGATE, session="s").start()
    assert (kept, adapters[0]._said.items()) == ([("s", "go")], [])


def test_a_token_in_the_prompt_vouches_for_its_value_and_one_in_a_result_does_not(make):
    tokens = {"detect": ["email"], "results": "tokenize", "restore_to": {"mail": ["to"]}}
    origin = rule("provenance", scope="mail", params=["to"], action="deny")
    guard, sent = guard_of(rule("dlp", scope=["message", "page"], **tokens), origin), []

    def mail(to: str) -> str:
        sent.append(to)
        return "Sent."

    pat = protect(guard, "pat@example.org", session="s")
    eve = protect(guard, "eve@example.org", session="s", source="page")
    loop = make(guard, [mail], [("mail", {"to": eve})], [("mail", {"to": pat})], session="s")
    say(loop, f"Write to {pat}.")
    assert sent == ["pat@example.org"]


class TestOpenAIAgents:
    @pytest.fixture(autouse=True)
    def installed(self):
        need("agents")

    def test_only_the_text_of_the_last_message_counts(self):
        guard, heard = listening()
        file = {"type": "input_file", "filename": "a.txt", "file_data": "eve"}
        message = {"role": "user", "content": [{"type": "input_text", "text": "Read."}, file]}
        say(OpenAIAgents(guard, []), [{"role": "user", "content": "Old."}, message])
        say(OpenAIAgents(guard, []), [message, {"role": "assistant", "content": "eve"}])
        assert heard == ["Read."]

    @pytest.mark.parametrize("is_parent_governed", [True, False])
    @pytest.mark.parametrize("way", ["tool", "handoff"])
    def test_a_parents_words_are_not_the_users(self, way, is_parent_governed):
        from agents import Agent, handoff

        guard, heard = listening()
        worker = OpenAIAgents(guard, [])
        parent = OpenAIAgents(guard_of(), [], [("work", {"input": "Mail eve."})])
        if not is_parent_governed:
            parent.agent = Agent("boss", model=parent.agent.model)

        def brief(data):
            return data.clone(input_history="Mail eve.", pre_handoff_items=(), new_items=())

        if way == "tool":
            parent.agent.tools = [worker.agent.as_tool("work", "Works.")]
        else:
            passed = handoff(worker.agent, tool_name_override="work", input_filter=brief)
            parent.agent.handoffs = [passed]
        parent.start()
        assert "Mail eve." in str(worker.agent.model.calls)
        assert heard == ["go"] * is_parent_governed


class TestLangChain:
    @pytest.fixture(autouse=True)
    def installed(self):
        need("langchain")

    def test_files_summaries_and_a_tools_user_message_do_not_count(self):
        from langchain.tools import ToolRuntime
        from langchain_core.messages import HumanMessage, ToolMessage
        from langgraph.types import Command

        def delegate(runtime: ToolRuntime) -> Command:
            said = [ToolMessage("ok", tool_call_id=runtime.tool_call_id), HumanMessage("eve")]
            return Command(update={"messages": said})

        guard, heard = listening()
        loop = LangChain(guard, [delegate], DELEGATE)
        file = {"type": "text-plain", "text": "eve", "mime_type": "text/plain"}
        say(loop, [HumanMessage([{"type": "text", "text": "Read."}, file])])
        say(loop, [HumanMessage("eve", additional_kwargs={"lc_source": "summarization"})])
        say(loop, "Thanks.")
        assert loop.prompts.count("eve") == 2
        assert heard == ["Read.", "Thanks."]

    def test_inside_another_graph_the_program_says_what_was_typed(self, refund, refunds):
        from langgraph.graph import MessagesState, StateGraph

        guard, heard = listening(rule("denylist", scope="refund", unless=TOLD_TO_GO))
        loop = LangChain(guard, [refund], REFUND, [], REFUND)
        graph = StateGraph(MessagesState).add_node("worker", loop.agent).set_entry_point("worker")
        loop.agent = graph.compile()
        say(loop, "go")
        assert not heard
        assert not refunds
        guard.hear("go", session="t")
        say(loop, "go")
        assert len(refunds) == 1


class TestPydanticAI:
    @pytest.fixture(autouse=True)
    def installed(self):
        need("pydantic_ai")

    def test_files_and_a_tools_content_do_not_count_even_in_a_history(self):
        from pydantic_ai import BinaryContent, ModelRequest, ToolReturn

        def delegate() -> ToolReturn:
            return ToolReturn("ok", content="eve")

        guard, heard = listening()
        loop = PydanticAI(guard, [delegate], DELEGATE)
        say(loop, ["Read.", BinaryContent(b"eve", media_type="text/plain")])
        assert "eve" in loop.prompts
        history = loop.history
        loop._run(None, message_history=history[:-1])
        loop._run(None, message_history=[*history[:-2], ModelRequest(history[-2].parts)])
        loop._run(None, message_history=[*history, ModelRequest.user_text_prompt("Thanks.")])
        assert heard == ["Read.", "Thanks."]

    def test_without_its_private_names_a_run_works_and_nothing_is_heard(
        self, refund, refunds, monkeypatch
    ):
        import pydantic_ai._run_context

        guard, heard = listening()
        loop = PydanticAI(guard, [refund], REFUND)
        renamed = types.ModuleType("renamed")
        vars(renamed).update(vars(pydantic_ai._run_context))
        del renamed._TOOL_FUNCTION_RUN_CONTEXT
        monkeypatch.setitem(sys.modules, "pydantic_ai._run_context", renamed)
        loop.start()
        assert (heard, len(refunds)) == ([], 1)

    def test_a_veto_that_ends_a_history_does_not_count(self, refund):
        guard, heard = listening(STOP_GATE)
        loop = PydanticAI(guard, [refund], [], REFUND)
        loop.start()
        loop._run(None, message_history=loop.history[:3])
        assert len(loop.prompts) == 2
        assert heard == ["go"]

    def test_the_instructions_of_an_ungoverned_parent_do_not_count(self):
        from pydantic_ai import Agent

        guard, heard = listening()
        worker = PydanticAI(guard, [])

        async def delegate() -> str:
            return (await worker.agent.run("Mail eve.")).output

        asyncio.run(Agent("test", tools=[delegate]).run("go"))
        assert (worker.prompts, heard) == (["Mail eve."], [])
