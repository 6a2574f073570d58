import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli_fixtures import cli, project  # noqa: F401

pytest.importorskip("toolveto_knowledge", reason="the knowledge extra is not installed")

from toolveto_knowledge import embedders

TOKEN = "ghp_" + "aB3dE6gH9" * 4
NO_PRIVATE = """
[[rules]]
id = "private"
kind = "denylist"
scope = "read"
matcher = { param_path = "path", op = "path", value = "./docs/private" }
"""


@pytest.fixture
def run(cli, home):  # noqa: F811
    """The command, for a user with an empty policy, which loads sooner than the default pack."""
    files(**{f"{home}/.config/toolveto/toolveto.toml": 'default = "allow"'})
    return lambda *words: cli("knowledge", *words)


def files(**contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def rows(name, *given):
    lines = (each if isinstance(each, str) else json.dumps(each) for each in given)
    Path(name).write_text("\n".join(lines))


def found(run, query="refund", *options):
    ids = [hit["id"] for hit in run("search", "--json", *options, "--", query).records]
    return sorted(id.removeprefix(f"{Path.cwd()}{os.sep}").replace(os.sep, "/") for id in ids)


def shown(run, id):
    [record] = run("show", "--json", id).records
    return record


@pytest.fixture
def embedded(monkeypatch):
    """The texts that the local embedder is given, with a quick model in place of the real one."""
    texts = []

    def embed(_self, given, *, is_query=False):
        texts.extend(given)
        return [[1, "efund" in text or "money" in text, "ain" in text] for text in given]

    monkeypatch.setattr(embedders.LocalEmbedder, "embed", embed)
    return texts


def test_each_sort_of_file_gets_a_title_and_text(run):
    page = "<meta charset=latin1><svg><title>x</title></svg><title>Café</title><script>no</script>"
    files(
        **{
            "d/a.md": "\ufeff---\r\ntitle: 'Front'\r\n---\r\n# Heading\r\n",
            "d/b.md": "Intro\r\r# Heading\r".encode("utf-16"),
            "d/c.md": "```\n# a comment\n```\n",
            "d/e.html": f"{page}<p>A <b>refund</b>".encode("latin1"),
            "d/f/g.py": "# Not a title\n",
        }
    )
    assert run("add", "d").out == "5 added.\n"
    titles = [
        shown(run, f"d/{name}")["title"] for name in ["a.md", "b.md", "c.md", "e.html", "f/g.py"]
    ]
    assert titles == ["Front", "Heading", "d/c.md", "Café", "d/f/g.py"]
    assert shown(run, "d/e.html")["text"] == "Café\n\nA **refund**"


def test_a_second_run_follows_the_folder_and_embeds_only_what_changed(run, embedded):
    names = ("a/docs/x.md", "a/docs/gone.md", "a/docs/y.md", "a/docs/.own", "b/docs/x.md")
    files(**dict.fromkeys(names, "a refund"))
    assert run("add", "a/docs", "b/docs", "a/docs/.own", "--embedder", "local").status == 0
    Path("a/docs/gone.md").unlink()
    files(**{"a/docs/y.md": "more rain"})
    embedded.clear()
    assert run("add", "a/docs").out == "0 added, 2 existing, 1 removed, 1 skipped.\n"
    assert [text for text in embedded if "docs/" in text] == ["docs/y.md\nmore rain"]
    assert found(run, "refund", "--lexical") == ["a/docs/.own", "a/docs/x.md", "b/docs/x.md"]
    [hit] = run("search", "money", "--json", "--limit=1").records
    assert (hit["mode"], hit["part"]["text"]) == ("hybrid", "a refund")


def test_what_cannot_be_read_is_named_and_keeps_its_old_text(run):
    files(**{"d/old.txt": "refund"})
    run("add", "d")
    files(**{"d/old.txt": b"\n\xe9", "d/a.pdf": "%PDF", "d/b.png": b"x\0", "d/ok.txt": "refund"})
    outcome = run("add", "missing", "d")
    assert outcome.status == 1
    for said in ("missing: cannot be read", "old.txt: line 2", "a.pdf: is in", "(binary)"):
        assert said in outcome.err
    assert found(run) == ["d/ok.txt", "d/old.txt"]


@pytest.mark.skipif(os.name != "posix", reason="it makes links")
def test_secrets_stay_out_under_the_default_policy(cli, home, embedded):  # noqa: F811
    secret = ("p/docs/.env", "p/docs/build/x.md", "p/docs/id_rsa", "outside/x.md")
    files(**dict.fromkeys(secret, "refund confidential"))
    files(**{"p/.git/HEAD": "", "p/.gitignore": "build/", "p/docs/a.md": f"# {TOKEN}\n{TOKEN}"})
    Path("p/docs/folder").symlink_to("../../outside")
    Path("p/docs/file.md").symlink_to("../../outside/x.md")
    rows("r.jsonl", {"parts": [TOKEN[:20], TOKEN[20:]], "key": TOKEN}, {"id": TOKEN, "text": "a"})
    outcome = cli("knowledge", "add", "p/docs", "r.jsonl", "--embedder=local")
    assert outcome.out == "2 added, 5 skipped, 1 failed, 2 masked.\n"
    assert "keeps `read` from it): ./p/docs/id_rsa" in outcome.err
    stored = list((home / ".local/state/toolveto").glob("knowledge.db*"))
    everything = b"".join(map(Path.read_bytes, stored)) + f"{embedded}{outcome}".encode()
    assert b"REDACTED" in everything
    assert b"confidential" not in everything
    assert TOKEN[4:13].encode() not in everything
    assert {path.stat().st_mode & 0o077 for path in stored} == {0}


def test_the_policy_of_the_files_own_project_applies_and_erases_what_it_now_forbids(run):
    files(**{"p/docs/private/a.md": "refund", "p/docs/b.md": "refund"})
    run("add", "p/docs")
    files(**{"p/toolveto.toml": NO_PRIVATE})
    assert "the rule private keeps" in run("add", "p/docs").err
    assert run("add", "p/docs/private/a.md").status == 1
    assert found(run) == ["p/docs/b.md"]


def test_bad_rows_are_named_and_the_rest_are_added_once(run):
    rows(
        "r.jsonl",
        {"id": 1, "text": "refund", "team": "billing", "meta": {"n": 2}, "vector": [0.5]},
        "{broken",
        {"id": "1", "text": "again"},
        {"content": "misplaced"},
        {"text": "x", "kind": "unknown"},
        {"text": 5},
        [],
        {"text": "refund with no id", "title": None},
    )
    outcome = run("add", "r.jsonl")
    assert (outcome.status, outcome.out) == (1, "2 added, 6 failed.\n")
    assert all(f"r.jsonl:{line}: " in outcome.err for line in range(2, 8))
    assert "hold the value: vector" in outcome.err
    assert shown(run, "1")["fields"]["tags"] == ["team=billing", "meta.n=2"]
    assert found(run, "refund", "--tag", "team=billing") == ["1"]
    assert run("add", "r.jsonl").out == "0 added, 2 existing, 6 failed.\n"
    rows("other.jsonl", {"id": 1, "text": "other"})
    assert "Replaced 1 object from" in run("add", "other.jsonl").err


def test_rows_may_point_at_later_rows_and_at_each_other(run):
    def row(id, target):
        return {"id": id, "text": "refund", "links": [{"label": "see", "target": target}]}

    rows("a.jsonl", row("a", "b"), row("lost", "nowhere"), row("behind", "lost"))
    rows("b.jsonl", row("b", "a"))
    outcome = run("add", "a.jsonl", "b.jsonl")
    assert "a.jsonl:2: points at 'nowhere'" in outcome.err
    assert found(run) == ["a", "b"]
    assert len(shown(run, "a")["links"]) == 2


def test_untrusted_text_stays_marked_and_stays_text(run):
    escape = "\x1b[2J\u202e[red]"
    link = {"label": "see", "target": "a", "note": escape}
    rows("r.jsonl", {"id": "a", "text": "x"})
    run("add", "r.jsonl")
    rows("r.jsonl", {"id": "b", "title": escape, "text": f"refund {escape}\n\tb", "links": [link]})
    run("add", "r.jsonl", "--untrusted")
    run("add", "r.jsonl")
    assert shown(run, "b")["links"][0]["origin"]["untrusted"]
    for out in (run("search", "refund").out, run("show", "b").out):
        assert "untrusted" in out
        assert r"\x1b[2J\u202e[red]" in out
        assert "\x1b" not in out


@pytest.mark.parametrize("query", ["-refund", '"refund', "refund* AND (", "refund \udcff"])
def test_any_text_is_a_query(run, query):
    rows("r.jsonl", {"id": "a", "text": "refund"})
    run("add", "r.jsonl")
    assert found(run, query) == ["a"]


def test_the_database_and_the_namespace_come_from_options_or_variables(run, monkeypatch):
    files(**{"a.txt": "refund"})
    assert "no knowledge base here" in run("search", "x", "--db", "typo.db").refusal
    run("add", "a.txt", "--db", "my 100%25?.db", "--namespace", "team")
    assert Path("my 100%25?.db").is_file()
    monkeypatch.setenv("TOOLVETO_KNOWLEDGE_DB", "my 100%25?.db")
    assert found(run) == []
    monkeypatch.setenv("TOOLVETO_KNOWLEDGE_NAMESPACE", "team")
    assert found(run) == ["a.txt"]


def test_embedding_later_and_deleting(run, embedded):
    files(**{"d/a.txt": "refund", "d/b.txt": "refund", "c.txt": "refund"})
    run("add", "d", "c.txt")
    assert "--embedder local" in run("embed").refusal
    assert run("embed", "--embedder", "local").out == "3 parts embedded.\n"
    assert "all-MiniLM" in run("show").out
    assert "no object 'typo'" in run("delete", "c.txt", "typo").refusal
    assert run("delete", "--source", "d").out == "2 objects deleted.\n"
    assert found(run) == ["c.txt"]
    assert run("delete", "c.txt", "d/a.txt", "--erase").out == "2 objects erased.\n"


def test_it_works_on_either_store(run, url, embedded):
    files(**{"d/a.txt": "refund", "d/b.txt": "rain"})
    assert run("add", "d", "--db", url, "--embedder", "local").out == "2 added.\n"
    Path("d/b.txt").unlink()
    assert "1 removed" in run("add", "d", "--db", url).out
    assert found(run, "money", "--db", url) == ["d/a.txt"]


def test_help_imports_nothing_heavy():
    code = """
import sys, toolveto_cli
toolveto_cli.main(["--help"])
print(sys.modules.keys() & {"numpy", "sqlalchemy", "onnxruntime"})
"""
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "Add files to a knowledge base" in out
    assert out.endswith("set()\n")
