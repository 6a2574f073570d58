import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support import ROOT
from support.cli_fixtures import cli, project  # noqa: F401

pytest.importorskip("toolveto_knowledge", reason="the knowledge extra is not installed")

from toolveto_knowledge import EmbedderUnavailable, KnowledgeError
from toolveto_knowledge.embedders import LocalEmbedder, OpenAIEmbedder, _local, named

KEY = "plain" + "word" * 4


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body["input"]))
        rows = [{"index": n, "embedding": [len(text), 1]} for n, text in enumerate(body["input"])]
        status, answer = (self.server.script or [(200, {"data": rows[::-1]})]).pop(0)
        if status is None:
            self.rfile.read()  # Until the client gives up.
            return
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if "OPENAI" in name]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.script = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_batches_come_back_in_the_order_of_their_texts(server):
    embedder = OpenAIEmbedder("m", base_url=f"{server.url}/", api_key=KEY, batch_size=2)
    assert embedder.embed(["abc", "", "a\ud800"]) == [[3, 1], [1, 1], [2, 1]]
    sent = ("/v1/embeddings", f"Bearer {KEY}")
    assert server.seen == [(*sent, ["abc", " "]), (*sent, ["a?"])]


def test_a_namespace_uses_its_own_model_only_at_the_embeddings_url(cli, server, monkeypatch):  # noqa: F811
    Path("toolveto.toml").write_text('default = "allow"')
    Path("a.txt").write_text("refund")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    cli("knowledge", "add", "a.txt", "--embedder", "openai:m")
    server.seen.clear()
    Path("a.txt").write_text("money")
    assert "Set TOOLVETO_EMBEDDINGS_URL" in cli("knowledge", "search", "refund").err
    assert cli("knowledge", "add", "a.txt").status == 2
    assert not server.seen
    monkeypatch.setenv("TOOLVETO_EMBEDDINGS_URL", server.url)
    assert cli("knowledge", "add", "a.txt").status == 0
    [hit] = cli("knowledge", "search", "refund", "--json").records
    assert (hit["mode"], hit["part"]["text"]) == ("hybrid", "money")


def test_a_key_goes_only_to_its_own_endpoint(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    OpenAIEmbedder("m", base_url=server.url).embed(["a"])
    for variable in ("AZURE_OPENAI_ENDPOINT", "OPENAI_BASE_URL", "TOOLVETO_EMBEDDINGS_URL"):
        monkeypatch.setenv(variable, server.url)
        named("openai:m").embed(["a"])
    monkeypatch.setenv("TOOLVETO_EMBEDDINGS_KEY", "own\r")
    named("openai:m").embed(["a"])
    keys = [key for _, key, _ in server.seen]
    assert keys == [None, None, f"Bearer {KEY}", None, "Bearer own"]


@pytest.mark.parametrize(
    ("status", "answer", "cause"),
    [
        (401, {"error": f"Bad key {KEY}"}, r"401.*Bad key \[hidden\].*Check the API key"),
        (307, {}, "answered 307"),
        (503, {}, "answered 503"),
        (200, "<html>", "one vector for each"),
        (200, {"data": [{"index": 1, "embedding": [1]}]}, "one vector for each"),
        (None, None, "no answer in 0.5 s"),
    ],
)
def test_a_query_fails_after_one_request_without_showing_the_key(server, status, answer, cause):
    server.script = [(status, answer)]
    embedder = OpenAIEmbedder("m", base_url=server.url, api_key=KEY, query_timeout_seconds=0.5)
    with pytest.raises(EmbedderUnavailable, match=cause) as caught:
        embedder.embed(["a"], is_query=True)
    assert KEY not in str(caught.value)
    assert len(server.seen) <= 1


def test_a_write_waits_out_a_passing_fault(server):
    server.script = [(429, {}), (503, {})]
    assert OpenAIEmbedder("m", base_url=server.url).embed(["ab"]) == [[2, 1]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "no endpoint"),
        ({"base_url": "localhost:8080"}, "not an http"),
        ({"base_url": f"http://me:{KEY}@localhost/v1"}, "has a password"),
        ({"base_url": "http://localhost/v1", "api_key": f"{KEY}\nx"}, "Copy the key"),
    ],
)
def test_bad_settings_are_refused_without_being_quoted(server, options, cause):
    with pytest.raises(KnowledgeError, match=cause) as caught:
        OpenAIEmbedder("m", **options)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("name", ["", "openai", "openai: ", "minilm"])
def test_an_unknown_name_lists_the_known(name):
    with pytest.raises(KnowledgeError, match="local, or openai:MODEL"):
        named(name)


def test_a_folder_with_no_model_or_a_damaged_one_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLVETO_KNOWLEDGE_MODEL", str(tmp_path))
    with pytest.raises(EmbedderUnavailable, match=r"tokenizer\.json: is not there"):
        named("local")
    (tmp_path / "onnx").mkdir()
    for name in ("tokenizer.json", "onnx/model.onnx"):
        (tmp_path / name).write_text("damaged")
    assert named("local").name != _local.USUAL_NAME
    with pytest.raises(EmbedderUnavailable, match="cannot be run"):
        named("local").embed(["a"])


def test_nothing_heavy_loads_before_first_use_and_a_missing_hub_names_the_fix():
    code = """
import sys
from toolveto_knowledge.embedders import named
embedder = named("local")
print(embedder.name, sys.modules.keys() & {"onnxruntime", "tokenizers", "huggingface_hub"})
embedder.embed(["a"])
"""
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": os.environ["HOME"]}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=variables
    )
    assert done.stdout == "local:all-MiniLM-L6-v2 set()\n"
    assert "with a network" in done.stderr


@pytest.fixture
def model_files(monkeypatch):
    """The usual model's files. They are kept between runs, since they are a large download."""
    monkeypatch.setenv("HF_HOME", str(ROOT / ".cache/models/hub"))
    return _local._fetched()


@pytest.mark.slow
def test_the_local_model_reads_meaning_to_the_end_of_a_part(model_files):
    opening = "1, 2; " * 150
    query, refund, weather, long_refund, long_weather, *odd = LocalEmbedder().embed(
        [
            "how do I get my money back?",
            *(endings := ["Refunds are paid within a week. " * 30, "It will rain today. " * 30]),
            *(opening + ending for ending in endings),
            *("", "\ud800", "[SEP]"),
        ]
    )
    assert query @ refund > query @ weather + 0.2
    assert query @ long_refund > query @ long_weather + 0.05
    assert [vector @ vector for vector in odd] == pytest.approx([1, 1, 1], abs=1e-4)


@pytest.mark.slow
def test_a_copied_folder_is_the_same_model(model_files, tmp_path):
    shutil.copytree(model_files.tokenizer.parent, tmp_path / "copy")
    copy, usual = LocalEmbedder(tmp_path / "copy"), LocalEmbedder()
    assert copy.name == usual.name
    assert (copy.embed(["a text"]) == usual.embed(["a text", "another"])[:1]).all()
