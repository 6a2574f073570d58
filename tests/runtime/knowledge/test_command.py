import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli_fixtures import cli, project  # noqa: F401

pytest.importorskip("toolveto_knowledge", reason="the knowledge extra is not installed")

from toolveto_knowledge import KnowledgeBase, embedders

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


def test_the_words_of_neighbouring_elements_stay_apart(run):
    page = "<details><summary>a</summary>b</details><address>c</address><footer>d</footer>"
    files(**{"a.html": f"{page}<button>e</button><label>f</label><select><option>g<option>h"})
    run("add", "a.html")
    assert shown(run, "a.html")["text"].split() == list("abcdefgh")


def test_a_second_run_follows_the_folder_and_embeds_only_what_changed(run, embedded):
    names = ("a/docs/x.md", "a/docs/gone.md", "a/docs/y.md", "a/docs/.own", "b/docs/x.md")
    files(**dict.fromkeys(names, "a refund"))
    assert run("add", "a/docs", "b/docs", "a/docs/.own", "--embedder", "local").status == 0
    Path("a/docs/gone.md").unlink()
    files(**{"a/docs/y.md": "more rain"})
    embedded.clear()
    assert run("add", "a/docs").out == "0 added, 1 changed, 1 unchanged, 1 removed, 1 skipped.\n"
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
    assert outcome.err.count("Its older text stays.") == 1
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


def test_the_policy_of_the_files_own_project_applies_and_removes_what_it_now_forbids(run):
    files(**{"p/docs/private/a.md": "refund", "p/docs/b.md": "refund"})
    run("add", "p/docs")
    files(**{"p/toolveto.toml": NO_PRIVATE})
    assert "the rule private keeps" in run("add", "p/docs").err
    assert run("add", "p/docs/private/a.md").status == 1
    assert found(run) == ["p/docs/b.md"]


def test_a_flow_rule_keeps_nothing_out_and_marks_the_files_that_it_watches(run):
    files(**{"docs/private/a.md": "refund", "docs/b.md": "refund"})
    run("add", "docs")
    flow = 'kind = "flow"\nscope = "mail:send"\nafter.scope = "read"\nafter.matcher'
    files(
        **{"toolveto.toml": NO_PRIVATE.replace('kind = "denylist"\nscope = "read"\nmatcher', flow)}
    )
    assert run("add", "docs").out == "0 added, 2 unchanged.\n"
    assert shown(run, "docs/private/a.md")["origin"]["read"] == ["read"]
    assert shown(run, "docs/b.md")["origin"]["read"] == []
    run("add", "docs", "--untrusted")
    assert shown(run, "docs/private/a.md")["origin"]["read"] == ["*", "read"]


def test_a_file_that_comes_back_has_its_links_and_children(run, url, monkeypatch):
    files(**{"p/.git/HEAD": "", "p/docs/a.md": "refund"})
    run("add", "p/docs", "--db", url)
    id, ask = str(Path("p/docs/a.md").resolve()), '[[rules]]\nkind = "ask"\nscope = "read"'
    with KnowledgeBase(url) as kb:
        kb.put(id="note", text="mine", parent=id)
        kb.link("note", "cites", id)
        files(**{"q/toolveto.toml": ask})
        monkeypatch.chdir("q")  # The policy of another project removes nothing.
        assert run("add", "../p/docs", "--db", url).status == 1
        assert kb.get("note")
        monkeypatch.chdir("..")
        Path("q/toolveto.toml").rename("p/toolveto.toml")
        assert "a.md and 1 object in it, since" in run("add", "p/docs", "--db", url).err
        assert not kb.has("objects")
        Path("p/toolveto.toml").unlink()
        assert run("add", "p/docs", "--db", url).out == "1 added.\n"
        assert [link.source for link in kb.find_links(id)] == ["note"]


def test_what_a_rule_withholds_from_read_is_kept_out(run):
    policy = """
    [[rules]]
    id = "marked"
    kind = "withhold"
    scope = "read"
    matcher = { result_path = "**", op = "contains", value = "CONFIDENTIAL" }
    [[rules]]
    kind = "withhold"
    scope = "read"
    rows = "orders"
    matcher = { result_path = "owner", op = "equals", value = "eve" }
    """
    orders = json.dumps({"orders": [{"owner": "eve"}, {"owner": "refund"}]})
    files(
        **{"toolveto.toml": policy, "d/a.html": "<!-- CONFIDENTIAL -->refund", "d/b.md": "refund"}
    )
    files(**{"d/c.json": orders})
    rows("r.jsonl", {"id": "x", "text": "CONFIDENTIAL refund"}, {"id": "y", "text": "refund"})
    assert "the rule marked withholds it" in run("add", "d", "r.jsonl").err
    assert found(run) == ["d/b.md", "y"]


def test_a_folder_stays_untrusted_until_it_is_named_trusted(run, url):
    def untrusted_after(*words):
        assert run("add", *words, "--db", url).status == 0
        with KnowledgeBase(url) as kb:
            return sorted(Path(each.id).name for each in kb.find_objects(untrusted=True))

    files(**{"d/ours": "x", "d/tickets/a": "x"})
    assert untrusted_after("d/tickets", "--untrusted") == ["a"]
    run("delete", "d/tickets/a", "--erase", "--db", url)
    files(**{"d/tickets/b": "x"})
    assert untrusted_after("d/tickets/b") == ["b"]
    assert untrusted_after("d") == ["a", "b"]
    assert untrusted_after("d/tickets/a", "--trusted") == ["b"]
    assert untrusted_after("d") == ["b"]
    assert untrusted_after("d", "--trusted") == untrusted_after("d") == []


def test_erasing_a_folder_leaves_none_of_its_text(run):
    files(**dict.fromkeys(["e/a", "e/sub/b", "e/gone"], "patient"), **{"else": "refund"})
    run("add", "e", "else", "--db", "k.db")
    Path("e/gone").unlink()
    run("add", "e", "--db", "k.db")
    run("add", "e/sub", "--db", "k.db")
    assert run("delete", "--source", "e", "--erase", "--db", "k.db").out == "3 objects erased.\n"
    assert b"patient" not in b"".join(map(Path.read_bytes, Path().glob("k.db*")))


def test_a_credential_is_masked_in_markup_origins_and_messages(run):
    escaped = TOKEN.replace("_", r"\_")
    files(**{"d/a.md": f"*kept*\n{escaped}", "d/b.html": f"<b>ghp_</b>{TOKEN[4:]}"})
    files(**{f"d/{TOKEN}": "x"})
    rows("r.jsonl", {"text": "x", "origin": {"session": TOKEN}}, {"text": "y", TOKEN: 1})
    outcome = run("add", "d", "r.jsonl", "--db", "k.db")
    assert outcome.out.startswith("3 added, 2 failed")
    stored = b"".join(map(Path.read_bytes, Path().glob("k.db*")))
    assert b"*kept*" in stored
    assert TOKEN[4:].encode() not in stored + outcome.err.encode()


def test_it_says_what_it_replaced_and_not_that_it_skipped_what_it_added(run):
    with KnowledgeBase(f"sqlite:///{Path.cwd().as_posix()}/k.db") as kb:
        kb.put(id="42", text="a ticket")
    files(**{"d/.own": "x"})
    rows("r.jsonl", {"id": 42, "text": "faq"})
    outcome = run("add", "d", "d/.own", "r.jsonl", "--db", "k.db")
    assert outcome.out == "1 added, 1 changed.\n"
    assert "Replaced 1 object from another program" in outcome.err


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
    assert run("add", "r.jsonl").out == "0 added, 2 unchanged, 6 failed.\n"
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
    assert "'Team' is empty" in run("search", "refund", "--namespace", "Team").err
    monkeypatch.setenv("TOOLVETO_KNOWLEDGE_NAMESPACE", "")
    assert "is empty" in run("add", "a.txt").refusal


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
