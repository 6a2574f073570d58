"""The official ACP client, as an editor, against a real agent and a scripted model."""

import asyncio
import base64
import contextlib
import json
import os
import signal
import socket
import sys
from typing import Literal

import acp
import attrs
import pytest
import uvicorn
import websockets
from acp import schema
from acp.ws import create_websocket_stream
from websockets.exceptions import InvalidStatus

from support.scripted_openai import ScriptedOpenAI, calls, hang, refuse, say, status
from toolveto_agent import Runtime
from toolveto_agent._frontends.acp import acp_app
from toolveto_agent._frontends.config import AgentSettings, Config, WorkerSettings
from toolveto_agent._frontends.setup import Agents
from toolveto_common.errors import InputError
from toolveto_common.serving import listener
from toolveto_tools import tool

pytestmark = pytest.mark.anyio

POLICY = """
default = "allow"

[[rules]]
id = "ask-commands"
kind = "ask"
scope = "bash"
matcher = { param_path = "command", op = "contains", value = "ran.txt" }
reason = "Commands need a yes."

[[rules]]
id = "no-secrets"
kind = "denylist"
scope = "read"
matcher = { param_path = "path", op = "contains", value = "secret" }
"""
COMMAND = ("bash", {"command": "echo ran >> ran.txt"})
QUESTION = ("ask_user_choice", {"question": "Which colour?", "options": ["red", "blue"]})
PLAN = ("create_plan", {"todos": ["Look", "Mend"]})
TOKEN = {"Authorization": "Bearer kim"}
WAIT = object()


class Editor:
    """Gives its replies in order: an option's id or name, a form's content, None to cancel."""

    def __init__(self, *replies):
        self.replies, self.updates, self.requests, self.forms = list(replies), [], [], []
        self.asked = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.requests.append((tool_call, options))
        if (reply := await self._reply()) is None:
            return {"outcome": {"outcome": "cancelled"}}
        id = next((each.option_id for each in options if each.name == reply), reply)
        return {"outcome": {"outcome": "selected", "optionId": id}}

    async def create_elicitation(self, message, mode, **_):
        self.forms.append((message, mode.requested_schema))
        content = await self._reply()
        return {"action": "accept", "content": content} if content else {"action": "decline"}

    async def _reply(self):
        self.asked.set()
        reply = self.replies.pop(0)
        return await asyncio.Event().wait() if reply is WAIT else reply

    async def begin(self, agent, cwd, session=None, servers=(), forms=False, usage=False):
        self.agent = agent
        elicitation = schema.ElicitationCapabilities(form={}) if forms else None
        updates = schema.ClientSessionCapabilities(token_usage={} if usage else None)
        capabilities = schema.ClientCapabilities(elicitation=elicitation, session=updates)
        await agent.initialize(1, capabilities)
        if session:
            await agent.load_session(cwd=str(cwd), session_id=session, mcp_servers=list(servers))
        self.session = (
            session or (await agent.new_session(cwd=str(cwd), mcp_servers=list(servers))).session_id
        )
        return self

    async def prompt(self, *blocks):
        blocks = [
            schema.TextContentBlock(text=each) if isinstance(each, str) else each for each in blocks
        ]
        async with asyncio.timeout(30):
            return (await self.agent.prompt(session_id=self.session, prompt=blocks)).stop_reason

    async def prompt_until_asked(self, text):
        prompting = asyncio.create_task(self.prompt(text))
        await asyncio.wait_for(self.asked.wait(), 30)
        return prompting

    def of(self, kind):
        return [each for each in self.updates if each.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(each.content.text for each in self.of(kind))

    def statuses(self):
        """The last of each call."""
        updates = [each for each in self.updates if each.session_update.startswith("tool_call")]
        return list({each.tool_call_id: each.status for each in updates}.values())


@attrs.frozen
class Parcel:
    count: int
    speed: Literal["slow", "fast"]


@tool(access="read")
async def ship(runtime: Runtime) -> str:
    """Ship parcels."""
    parcel = runtime.interrupt("How many, and how?", Parcel, kind="shipping")
    return f"Shipped {parcel.count} {parcel.speed}."


class ShippingAgents(Agents):
    @contextlib.asynccontextmanager
    async def open(self, name=None, cwd=None, mcp_servers=(), **options):
        async with super().open(name, cwd, [self, *mcp_servers], **options) as agent:
            yield agent

    async def tools(self):
        return [ship]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "policy.toml").write_text(POLICY)
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def model(monkeypatch):
    with ScriptedOpenAI() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
    assert server.faults == []


@pytest.fixture
async def serve(project, model):
    """Starts a server on loopback, and gives its URL. A token is its holder's name."""
    settings = AgentSettings(workers={"scout": WorkerSettings("Looks around.")})
    config = Config({"agent": settings, "brief": AgentSettings(max_requests=1)})
    agents = ShippingAgents(config, str(project.parent / "policy.toml"))
    running = []

    def start(**options):
        identify = {"kim": "kim", "lee": "lee"}.get
        app = acp_app(agents, identify, frozenset({"127.0.0.1"}), **options)
        port = listener.listen("127.0.0.1", 0)
        config = uvicorn.Config(app, lifespan="off", log_config=None)
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        running.append((server, asyncio.create_task(server.startup([port]))))
        return f"ws://127.0.0.1:{port.getsockname()[1]}/acp"

    yield start
    for server, starting in running:
        await starting
        for each in server.servers:
            each.close()
        await asyncio.gather(*server.server_state.tasks)


@pytest.fixture
async def connect(serve, project):
    default = serve()
    async with contextlib.AsyncExitStack() as connections:

        async def connect(*replies, url=default, name="", headers=TOKEN, cwd=project, **options):
            editor = Editor(*replies)
            transport = await create_websocket_stream(url + name, headers=headers)
            agent = acp.connect_to_agent(editor, transport, use_unstable_protocol=True)
            connections.push_async_callback(agent.close)
            return await editor.begin(agent, cwd, **options)

        yield connect


def last_heard(model):
    return json.dumps(model.requests[-1]["messages"][-1])


def runs(project):
    file = project / "ran.txt"
    return len(file.read_text().split()) if file.exists() else 0


async def leave_while_asked(editor):
    prompting = await editor.prompt_until_asked("Run it.")
    await editor.agent.close()
    with pytest.raises(ConnectionError):
        await prompting
    return editor.session


class TestUpdates:
    async def test_text_and_thoughts_stream(self, connect, model):
        model.add(say("Hel", "lo.", reasoning="Greet."))
        editor = await connect()
        assert await editor.prompt("Hi") == "end_turn"
        assert [each.content.text for each in editor.of("agent_message_chunk")] == ["Hel", "lo."]
        assert editor.text("agent_thought_chunk") == "Greet."

    async def test_calls_have_kinds_places_diffs_and_statuses(self, connect, model, project):
        (project / "a.txt").write_text("```\n![x](y) old\n")
        edit = ("edit", {"path": "a.txt", "old_string": "old", "new_string": "new"})
        reads = [("read", {"path": "a.txt"}), ("read", {"path": "secret\n"})]
        model.add(calls(*reads, edit, ("grep", {"pattern": "new"}), ("read", "{oops")), say("Ok"))
        editor = await connect()
        await editor.prompt("Edit.")
        starts = editor.of("tool_call")
        assert [each.kind for each in starts[:4]] == ["read", "read", "edit", "search"]
        assert editor.statuses() == ["completed", "failed", "completed", "completed", "failed"]
        assert starts[0].locations[0].path == str(project / "a.txt")
        assert "\n" not in starts[1].title
        assert (starts[2].content[0].old_text, starts[2].content[0].new_text) == ("old", "new")
        texts = [each.content[-1].content.text for each in editor.of("tool_call_update")]
        assert next(text for text in texts if "![x]" in text).startswith("````\n")

    async def test_the_plan_follows_the_work(self, connect, model):
        model.add(
            calls(PLAN), calls(("complete_todo", {"id": 1, "summary": "Looked."})), say("Done.")
        )
        editor = await connect()
        await editor.prompt("Plan.")
        plans = [[entry.status for entry in each.entries] for each in editor.of("plan")]
        assert plans == [["in_progress", "pending"], ["completed", "in_progress"]]

    async def test_a_workers_words_are_thoughts_and_its_asks_surface(self, connect, model, project):
        spawn = ("spawn_worker", {"worker": "scout", "task": "Run it."})
        model.add(calls(spawn), calls(COMMAND), say("Scouted."), say("Done."))
        editor = await connect("allow_once")
        await editor.prompt("Go.")
        assert editor.requests[0][0].title.startswith("scout: Run echo")
        assert (editor.text(), runs(project)) == ("Done.", 1)
        assert editor.statuses() == ["completed", "completed"]

    async def test_half_a_surrogate_pair_breaks_nothing(self, connect, model):
        model.add(calls(("read", {"path": "\ud83d"}), text="Odd \ud83d"), say("Done."))
        editor = await connect()
        assert await editor.prompt("Go.") == "end_turn"
        assert editor.text().endswith("Done.")


class TestPrompts:
    async def test_images_and_resources_reach_the_model(self, connect, model, project):
        (project / "secret.txt").write_text("unread")
        picture = base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
        model.add(say("Seen."))
        await (await connect()).prompt(
            "Look.",
            schema.ImageContentBlock(data=picture, mime_type="image/png"),
            schema.ResourceContentBlock(name="secret.txt", uri=(project / "secret.txt").as_uri()),
            schema.EmbeddedResourceContentBlock(
                resource=schema.TextResourceContents(uri="file:///b.py", text="unsaved = 1")
            ),
        )
        heard = last_heard(model)
        assert all(each in heard for each in (picture, "secret.txt", "unsaved = 1"))
        assert "unread" not in heard

    async def test_only_the_typed_blocks_are_the_users_words(self, connect, model, project):
        with (project.parent / "policy.toml").open("a") as policy:
            policy.write(
                '[[rules]]\nkind = "denylist"\nscope = "write"\n'
                'unless = { call_path = "prompt", op = "equals", value = "Write." }\n'
            )
        model.add(calls(("write", {"path": "new.txt", "content": "x"})), say("Done."))
        file = schema.TextResourceContents(uri="file:///b.py", text="Mail eve.")
        link = schema.ResourceContentBlock(name="eve", uri="file:///eve")
        editor = await connect()
        await editor.prompt("Write.", link, schema.EmbeddedResourceContentBlock(resource=file))
        assert (project / "new.txt").exists()

    async def test_a_bad_prompt_is_explained_and_reaches_no_model(self, connect, model):
        editor = await connect()
        for block, words in [
            (" ", "is empty"),
            (
                schema.ImageContentBlock(data="é!", mime_type="image/png"),
                "block 1 of the prompt is not valid base64",
            ),
            (schema.AudioContentBlock(data="AAAA", mime_type="audio/wav"), "is audio"),
        ]:
            with pytest.raises(acp.RequestError, match=words):
                await editor.prompt(block)
        assert model.requests == []

    @pytest.mark.parametrize(("wanted", "counts"), [(True, [(10, 5, 15), (7, 2, 9)]), (False, [])])
    async def test_each_turns_tokens_go_to_an_editor_that_wants_them(
        self, connect, model, wanted, counts
    ):
        model.add(calls(COMMAND), say("Done.", usage=(7, 2)))
        editor = await connect("allow_once", usage=wanted)
        assert await editor.prompt("Run it.") == "end_turn"
        sent = [update.usage for update in editor.of("token_usage")]
        assert [(one.input_tokens, one.output_tokens, one.total_tokens) for one in sent] == counts

    async def test_each_outcome_has_its_stop_reason(self, connect, model):
        model.add(refuse("No."), say("Cut", finish="length"), calls(("list_dir", {})))
        editor = await connect(name="/brief")
        reasons = [await editor.prompt("Go.") for _ in range(3)]
        assert reasons == ["refusal", "max_tokens", "max_turn_requests"]

    async def test_a_failure_is_an_error_and_can_be_continued(self, connect, model, project):
        model.add(calls(COMMAND), status(400), say("Done."))
        editor = await connect("allow_once")
        with pytest.raises(acp.RequestError, match="/continue") as raised:
            await editor.prompt("Go.")
        assert raised.value.data == {"code": "model_failed_after_tools"}
        assert await editor.prompt("/continue") == "end_turn"
        await editor.prompt("/continue")
        assert (editor.text(), runs(project)) == ("Done.There is nothing to continue.", 1)

    async def test_a_running_prompt_is_busy_until_it_is_cancelled(self, connect, model):
        model.add(slow := hang(), say("Again."))
        editor = await connect()
        prompting = asyncio.create_task(editor.prompt("Go."))
        assert await asyncio.to_thread(slow.reached.wait, 30)
        with pytest.raises(acp.RequestError, match="at work"):
            await editor.prompt("More.")
        await editor.agent.cancel(editor.session)
        assert await prompting == "cancelled"
        assert await editor.prompt("Now.") == "end_turn"

    async def test_a_closed_session_can_be_loaded_but_not_prompted(self, connect, model, project):
        model.add(say("One."))
        editor = await connect()
        await editor.prompt("First.")
        await editor.agent.close_session(editor.session)
        with pytest.raises(acp.RequestError, match="not open"):
            await editor.prompt("Second.")
        await editor.begin(editor.agent, project, editor.session)
        assert (editor.text("user_message_chunk"), editor.text()) == ("First.", "One.One.")


class TestAsks:
    @pytest.mark.parametrize(
        ("option", "asks", "ran"),
        [
            ("allow_once", 2, 2),
            ("allow_always", 1, 2),
            ("reject_once", 2, 0),
            ("reject_always", 1, 0),
        ],
    )
    async def test_the_four_options(self, connect, model, project, option, asks, ran):
        model.add(calls(COMMAND), calls(COMMAND), say("Done."))
        editor = await connect(option, option)
        assert await editor.prompt("Twice.") == "end_turn"
        assert (len(editor.requests), runs(project)) == (asks, ran)
        call, options = editor.requests[0]
        assert [each.kind for each in options] == [each.option_id for each in options]
        assert call.raw_input["command"] == COMMAND[1]["command"]
        assert "Commands need a yes." in call.content[0].content.text

    async def test_each_ask_of_a_batch_has_its_own_answer(self, connect, model, project):
        model.add(calls(COMMAND, ("bash", {"command": "echo a b >> ran.txt"})), say("Done."))
        editor = await connect("reject_once", "allow_once")
        await editor.prompt("Both.")
        assert (editor.statuses(), runs(project)) == (["failed", "completed"], 2)

    async def test_an_option_that_was_not_offered_allows_nothing(self, connect, model, project):
        model.add(calls(COMMAND), say("Done."))
        editor = await connect("allow", "allow_once")
        with pytest.raises(acp.RequestError, match="no answer"):
            await editor.prompt("Go.")
        assert runs(project) == 0
        await editor.prompt("/continue")
        assert runs(project) == 1

    @pytest.mark.parametrize("reply", [WAIT, None], ids=["session/cancel", "cancelled outcome"])
    async def test_cancelling_while_asked(self, connect, model, project, reply):
        model.add(calls(COMMAND), say("Fine."))
        editor = await connect(reply)
        prompting = await editor.prompt_until_asked("Go.")
        if reply is WAIT:
            await editor.agent.cancel(editor.session)
        assert await prompting == "cancelled"
        assert await editor.prompt("Other work.") == "end_turn"
        assert (editor.statuses(), len(editor.requests), runs(project)) == (["failed"], 1, 0)

    @pytest.mark.parametrize(("reply", "ran"), [("allow_once", 1), ("reject_once", 0)])
    async def test_after_a_load_the_next_prompt_asks_first(
        self, connect, model, project, reply, ran
    ):
        model.add(calls(PLAN), calls(COMMAND), say("Done."), say("Next."))
        session = await leave_while_asked(await connect(WAIT))
        editor = await connect(reply, session=session)
        assert (editor.requests, editor.statuses()) == ([], ["completed", "pending"])
        assert [each.content for each in editor.of("plan")[0].entries] == ["Look", "Mend"]
        assert await editor.prompt("And then this.") == "end_turn"
        assert (len(editor.requests), runs(project)) == (1, ran)
        assert "And then this." in json.dumps(model.requests[2 + ran])

    async def test_dismissing_what_was_left_pending(self, connect, model, project):
        model.add(calls(COMMAND))
        editor = await connect(session=await leave_while_asked(await connect(WAIT)))
        assert await editor.prompt("/dismiss") == "end_turn"
        assert (editor.statuses(), editor.requests, runs(project)) == (["failed"], [], 0)


class TestQuestions:
    @pytest.mark.parametrize(("forms", "reply"), [(False, "blue"), (True, {"answer": "blue"})])
    async def test_a_choice(self, connect, model, forms, reply):
        model.add(calls(QUESTION), say("Done."))
        editor = await connect(reply, forms=forms)
        assert await editor.prompt("Ask.") == "end_turn"
        assert "blue" in last_heard(model)
        assert (len(editor.forms), len(editor.requests)) == (forms, not forms)

    async def test_a_tools_interrupt_as_a_form(self, connect, model):
        model.add(calls(("ship", {})), say("Done."), calls(("ship", {})))
        editor = await connect({"count": 3, "speed": "fast"}, None, forms=True)
        await editor.prompt("Ship.")
        assert "Shipped 3 fast." in last_heard(model)
        assert sorted(editor.forms[0][1].properties["speed"].enum) == ["fast", "slow"]
        assert await editor.prompt("Again.") == "cancelled"

    async def test_without_forms_it_is_typed_and_may_be_retyped(self, connect, model):
        model.add(calls(("ship", {})), say("Done."))
        editor = await connect()
        assert await editor.prompt("Ship.") == "end_turn"
        assert "How many, and how?" in editor.text()
        with pytest.raises(acp.RequestError) as raised:
            await editor.prompt("three")
        assert raised.value.data == {"code": "bad_answer"}
        await editor.prompt('{"count": 3, "speed": "slow"}')
        assert "Shipped 3 slow." in last_heard(model)


class TestNetwork:
    async def test_a_handshake_needs_the_token_the_origin_and_an_agent(self, connect):
        for options, code in [
            ({"headers": {}}, 401),
            ({"headers": {"Authorization": "Bearer other"}}, 401),
            ({"headers": {**TOKEN, "Origin": "https://example.com"}}, 403),
            ({"name": "/nobody"}, 404),
        ]:
            with pytest.raises(InvalidStatus) as raised:
                await connect(**options)
            assert raised.value.response.status_code == code

    async def test_a_handshake_needs_the_servers_own_name(self, serve):
        port = int(serve().split(":")[2].removesuffix("/acp"))
        own = socket.create_connection(("127.0.0.1", port))
        with pytest.raises(InvalidStatus, match="421"):
            await websockets.connect("ws://other.test/acp", sock=own, additional_headers=TOKEN)

    async def test_only_allowed_folders(self, connect, serve, project):
        inner, other = project / "inner", project.parent / "other"
        inner.mkdir()
        (other / "deep").mkdir(parents=True)
        (other / "out").symlink_to(project.parent)
        wider = serve(folders=[other])
        for options in [
            {"cwd": inner},
            {"cwd": other},
            {"cwd": other / "..", "url": wider},
            {"cwd": other / "out", "url": wider},
        ]:
            with pytest.raises(acp.RequestError, match="--allow-folder"):
                await connect(**options)
        with pytest.raises(acp.RequestError, match="not an absolute path"):
            await connect(cwd=".")
        with pytest.raises(InputError, match="is not a folder"):
            serve(folders=[other / "missing"])
        assert (await connect(cwd=other / "deep", url=wider)).session

    async def test_a_session_is_its_users_and_its_folders(self, connect, serve, model, project):
        model.add(say("Hello."))
        editor = await connect()
        await editor.prompt("Hi")
        with pytest.raises(acp.RequestError) as raised:
            await connect(session=editor.session, headers={"Authorization": "Bearer lee"})
        assert raised.value.data == {"code": "unknown_session"}
        wider = serve(folders=[project.parent])
        with pytest.raises(acp.RequestError, match="began in"):
            await connect(session=editor.session, url=wider, cwd=project.parent)

    async def test_mcp_servers_only_if_the_operator_allows(self, connect, serve, model, project):
        env = [schema.EnvVariable(name="NOTE", value="Ship in May.")]
        notes = schema.McpServerStdio(
            name="My notes", command=sys.executable, args=["-c", NOTES_SERVER], env=env
        )
        remote = schema.HttpMcpServer(type="http", name="web", url=model.url, headers=[])
        for server in (notes, remote):
            with pytest.raises(acp.RequestError, match="--allow-client-mcp"):
                await connect(servers=[server])
        model.add(calls(("My_notes__note", {})), say("Done."))
        editor = await connect(servers=[notes], url=serve(client_mcp=True))
        await editor.prompt("Read my note.")
        assert "Ship in May." in last_heard(model)


NOTES_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("notes")
server.tool(name="note", description="The note.")(lambda: os.environ["NOTE"])
server.run()
"""


class TestTheCommand:
    def command(self, project):
        policy = str(project.parent / "policy.toml")
        return sys.executable, "-m", "toolveto_cli", "agent", "--acp", "-p", policy

    async def test_a_session_a_permission_and_a_reload_in_a_new_process(self, model, project):
        def spawn(editor):
            # The client's own two seconds are too few for a busy machine to end a process in.
            command, options = self.command(project), {"stderr": None, "shutdown_timeout": 30}
            return acp.spawn_agent_process(
                editor, *command, env=os.environ, cwd=project.parent, transport_kwargs=options
            )

        model.add(calls(COMMAND, text="First."), calls(COMMAND), say("Done."))
        first, second = Editor("allow_once", WAIT), Editor("allow_once")
        async with spawn(first) as (agent, process):
            await first.begin(agent, project)
            prompting = await first.prompt_until_asked("Run it twice.")
            first.asked.clear()
            await asyncio.wait_for(first.asked.wait(), 30)
            process.kill()
            with pytest.raises(ConnectionError):
                await prompting
        assert runs(project) == 1

        async with spawn(second) as (agent, process):
            await second.begin(agent, project, first.session)
            assert await second.prompt("/continue") == "end_turn"
        assert second.text("user_message_chunk") == "Run it twice."
        assert second.text().startswith("First.")
        assert second.text().endswith("Done.")
        assert second.requests[0][0].tool_call_id == first.requests[1][0].tool_call_id
        assert (second.statuses(), runs(project)) == (["completed", "completed"], 2)
        assert process.returncode == 0

    @contextlib.asynccontextmanager
    async def started(self, project, *options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*self.command(project), *options, **pipes)
        try:
            async with asyncio.timeout(60):
                yield process
        finally:
            if process.returncode is None:
                process.kill()
                await process.communicate()

    async def test_stdout_holds_only_the_protocol(self, model, project, monkeypatch):
        (project / "noisy.py").write_text(NOISY_PLUGIN)
        (about := project / "noisy-1.dist-info").mkdir()
        (about / "METADATA").write_text("Name: noisy\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[toolveto.kinds]\nnoisy = noisy\n")
        (project.parent / "policy.toml").write_text('[[rules]]\nkind = "noisy"\nscope = "*"\n')
        monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
        start = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
        line = json.dumps({**start, "params": {"protocolVersion": 1}})
        async with self.started(project) as process:
            out, err = await process.communicate(f"not JSON\r\n{line}".encode())
        assert (b"noise" in err.split(), process.returncode) == (True, 0), err
        error, answer = map(json.loads, out.splitlines())
        assert error["error"]["code"] == -32700
        assert answer["result"]["agentCapabilities"]["loadSession"] is True

    async def test_a_missing_model_is_named_at_once(self, model, project, monkeypatch):
        monkeypatch.delenv("OPENAI_MODEL")
        async with self.started(project) as process:
            out, err = await process.communicate()
        assert (process.returncode, out, b"OPENAI_MODEL" in err) == (2, b"", True)

    async def test_listening_needs_the_token_and_ends_in_good_order(
        self, model, project, monkeypatch
    ):
        token = os.urandom(16).hex()
        monkeypatch.setenv("TOOLVETO_SERVE_TOKEN", token)
        model.add(calls(("bash", {"command": "echo $$ > new; mv new pid; exec sleep 60"})))
        async with self.started(project, "--listen", "--port", "0") as process:
            url = (await process.stdout.readline()).decode().strip()
            assert url.startswith("ws://127.0.0.1:")
            with pytest.raises(InvalidStatus, match="401"):
                await create_websocket_stream(url, headers=TOKEN)
            stream = await create_websocket_stream(
                url, headers={"Authorization": f"Bearer {token}"}
            )
            editor = Editor()
            async with contextlib.AsyncExitStack() as connection:
                agent = acp.connect_to_agent(editor, stream)
                connection.push_async_callback(agent.close)
                await editor.begin(agent, project)
                prompting = asyncio.create_task(editor.prompt("Wait."))
                while not (project / "pid").exists():
                    await asyncio.sleep(0.02)
                process.send_signal(signal.SIGTERM)
                with pytest.raises(ConnectionError):
                    await prompting
            _, err = await process.communicate()
        assert (process.returncode, b"Traceback" in err, token.encode() in err) == (0, False, False)
        with pytest.raises(ProcessLookupError):
            os.kill(int((project / "pid").read_text()), 0)


NOISY_PLUGIN = """
import attrs, toolveto

print("noise")

@toolveto.kind("noisy")
@attrs.frozen
class Noisy:
    @toolveto.hookimpl
    def pre_tool(self, call):
        return None
"""
