"""The file tools, through the executor."""

import asyncio
import codecs
import os
import random
import shutil
import stat
import string
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from toolveto import Guard
from toolveto_common import folders
from toolveto_tools import Executor, Request, Toolbox
from toolveto_tools.builtin.files import _encoding as encoding
from toolveto_tools.builtin.files import _places as places
from toolveto_tools.builtin.files import _searching as searching
from toolveto_tools.builtin.files import file_tools
from toolveto_tools.builtin.files._patterns import Pattern

PACK = {"include": ["toolveto:coding-agent"]}
TEXT = "café one\ntwo\nthree\n"
SAVED = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16 crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-be": lambda text: codecs.BOM_UTF32_BE + text.encode("utf-32-be"),
}
UNDECODABLE = {
    "cp1251": "x = 'Привет'".encode("cp1251"),
    "shift-jis": "x = '表示'".encode("shift_jis"),
    "cp1252": "x = 'café'".encode("cp1252"),
    "stray byte": "x = 'café'".encode() + b"\xff",
    "cut short": "x = 'é".encode()[:-1],
    "cut utf-16": "x = 'é'".encode("utf-16")[:-1],
}


class Project:
    """A folder, and the tools confined to it."""

    def __init__(self, root, policy=None):
        self.root = root
        root.mkdir(exist_ok=True)
        toolbox = Toolbox(Guard.from_dict(policy or {}))
        for each in file_tools(root):
            toolbox.register(each)
        self.executor = Executor(toolbox)

    def put(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def call(self, tool, cwd=None, **args):
        return asyncio.run(self.executor.execute(Request(tool, args, session="s", cwd=cwd)))

    def text(self, tool, **args):
        result = self.call(tool, **args)
        assert result.error is None
        return result.data

    def code(self, tool, **args):
        return self.call(tool, **args).error.code


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "root")


@pytest.fixture
def guarded(tmp_path):
    return Project(tmp_path / "root", PACK)


def noise(length, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


def on_path(kind, value):
    matcher = {"param_path": "path", "op": "path", "value": value}
    return {"kind": kind, "scope": "read", "matcher": matcher}


class TestReading:
    @pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
    def test_a_file_as_people_save_it_is_read_searched_and_changed_alike(self, project, save):
        path = project.put("a", save(TEXT))
        assert project.text("read", path="a") == TEXT
        assert project.text("grep", pattern="^café.*e$") == "a:1:café one"
        project.text("edit", path="a", old_string="one\ntwo", new_string="é\n2\n2")
        assert path.read_bytes() == save("café é\n2\n2\nthree\n")
        project.text("write", path="a", content="né\nw\n")
        assert path.read_bytes() == save("né\nw\n")

    @pytest.mark.parametrize("block", [encoding.BLOCK, 5])
    @pytest.mark.parametrize("content", UNDECODABLE.values(), ids=UNDECODABLE)
    def test_a_file_that_cannot_be_decoded_is_named_and_left_alone(
        self, project, monkeypatch, content, block
    ):
        monkeypatch.setattr(encoding, "BLOCK", block)
        path = project.put("old.py", content)
        for result in (
            project.call("read", path="old.py"),
            project.call("edit", path="old.py", old_string="x", new_string="y"),
            project.call("write", path="old.py", content="y"),
        ):
            assert (result.data, result.error.code) == (None, "encoding")
            assert result.error.message.startswith("old.py is not valid UTF-")
            assert "iconv" in result.error.suggestion
        assert path.read_bytes() == content
        # The same answer, or the note would tell whether a masked value was guessed.
        for pattern in ("x = ", "absent"):
            assert project.text("grep", pattern=pattern) == (
                "[Not valid UTF-8, so not searched: old.py. Convert with iconv.]"
            )

    def test_a_search_names_a_few_undecodable_files_and_no_forbidden_one(self, guarded):
        for name in (".env", *"abcdefg"):
            guarded.put(name, b"caf\xe9")
        assert ": a, b, c, d, e and 2 more." in guarded.text("grep", pattern="caf")

    @pytest.mark.parametrize("content", ["one".encode("utf-16-le"), b".\0./a\0./bcd\0"])
    def test_nothing_is_taken_for_utf16_without_a_mark(self, project, content):
        path = project.put("a", content)
        assert project.code("read", path="a") == "binary_file"
        assert project.code("write", path="a", content="x") == "binary_file"
        assert path.read_bytes() == content

    @pytest.mark.parametrize("block", [encoding.BLOCK, 101])
    @pytest.mark.parametrize("codec", ["utf-8", "utf-16"])
    def test_pages_add_up_to_the_file(self, project, monkeypatch, block, codec):
        monkeypatch.setattr(encoding, "BLOCK", block)
        text = "\n".join(f"línea {number}" for number in range(1, 2501))
        project.put("a", text.replace("\n", "\r\n").encode(codec))
        first, note = project.text("read", path="a").rsplit("\n", 1)
        assert note == "[Lines 1 to 2000. Go on with offset=2001.]"
        assert first + "\n" + project.text("read", path="a", offset=2001) == text
        assert project.text("grep", pattern="a 2499$") == "a:2499:línea 2499"
        assert "2,500 lines" in project.call("read", path="a", offset=2501).error.message

    def test_a_page_is_at_most_a_mebibyte(self, project):
        project.put("a", ("x" * 1023 + "\n") * 1500)
        page = project.text("read", path="a")
        assert len(page) <= 1 << 20
        assert page.endswith("offset=1024.]")

    def test_a_long_line_is_clipped_between_characters_and_can_be_read_on(self, project):
        project.put("a", "x" + "é" * 1500 + "end\n")
        clipped = project.text("read", path="a")
        assert clipped == "x" + "é" * 999 + " [line clipped: read on with column=1001]\n"
        assert project.text("read", path="a", column=1001) == "é" * 501 + "end\n"
        assert project.text("grep", pattern="end").endswith("] " + "é" * 201 + "end")
        assert project.code("write", path="a", content=clipped) == "invalid_arguments"

    def test_an_endless_line_takes_bounded_memory(self, project, monkeypatch):
        monkeypatch.setattr(encoding, "BLOCK", 1 << 16)
        project.put("a", b"x" * (8 << 20) + b"\nlast\n")
        project.text("list_dir")
        tracemalloc.start()
        page = project.text("read", path="a")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert page.endswith("column=2001]\nlast\n")
        assert peak < 3 << 20

    def test_images_are_attached_and_other_binary_files_refused(self, project):
        image = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1"
        project.put("a.PNG", image)
        project.put("a.bin", image)
        project.put("text.pdf", "only text")
        (attachment,) = project.call("read", path="a.PNG").attachments
        assert (attachment.media_type, attachment.content) == ("image/png", image)
        assert project.code("read", path="a.bin") == "binary_file"
        assert project.text("read", path="text.pdf") == "only text"
        assert project.text("grep", pattern="IHDR").startswith("No matches")

    def test_a_fifo_is_never_waited_for(self, project):
        os.mkfifo(project.root / ".gitignore")
        assert project.code("read", path=".gitignore") == "not_a_file"
        assert project.code("write", path=".gitignore", content="") == "not_a_file"
        assert project.code("grep", path=".gitignore", pattern="a") == "not_a_file"
        assert project.text("grep", pattern="a").startswith("No matches")

    @pytest.mark.parametrize(
        ("path", "code"),
        [
            ("missing", "not_found"),
            (".", "not_a_file"),
            ("a/b", "not_a_folder"),
            ("a\0", "invalid_path"),
            ("file:///x/../../a", "invalid_path"),
            ("~/a", "outside_root"),
            ("../root2/a", "outside_root"),
        ],
    )
    def test_a_bad_path_is_named(self, project, path, code):
        project.put("a")
        assert project.code("read", path=path) == code

    def test_paths_start_from_the_cwd_of_the_call(self, project):
        project.put("sub/a", "inner")
        project.put("~a", "outer")
        cwd = str(project.root / "sub")
        assert project.text("read", cwd=cwd, path="a") == "inner"
        assert project.text("grep", cwd=cwd, path="..", pattern="outer") == "../~a:1:outer"
        assert project.text("glob", pattern="*") == "./~a"
        assert project.text("glob", path=cwd, pattern="*") == f"{cwd}/a"

    def test_list_dir_marks_kinds_and_pages(self, project):
        project.put("b/c")
        project.put("new\nline")
        (project.root / "a").symlink_to("b")
        assert project.text("list_dir") == "a@\nb/\nnew\\nline"
        assert project.text("list_dir", offset=2, limit=1).endswith("Go on with offset=3.]")
        assert project.text("list_dir", path="a") == "c"


class TestChanging:
    def test_write_makes_folders_keeps_the_mode_and_leaves_no_draft(self, project):
        project.text("write", path="a/b/c", content="1")
        path = project.root / "a/b/c"
        path.chmod(0o750)
        with path.open() as reader:
            project.text("write", path="a/b/c", content="2")
            assert reader.read() == "1"
        assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("2", 0o750)
        assert list(path.parent.iterdir()) == [path]
        path.chmod(0o444)
        assert "read-only" in project.call("write", path="a/b/c", content="3").error.message

    def test_edit_keeps_mixed_endings(self, project):
        path = project.put("a", "x\r\n\r\ny\nx\nz\r\n")
        project.text("edit", path="a", old_string="x", new_string="1\n2", replace_all=True)
        assert path.read_bytes() == b"1\r\n2\r\n\r\ny\n1\n2\nz\r\n"
        project.text("edit", path="a", old_string="\n\ny\n", new_string="-")
        assert path.read_bytes() == b"1\r\n2-1\n2\nz\r\n"

    @pytest.mark.parametrize(
        ("old", "new", "code"),
        [("aa", "b", "ambiguous_match"), ("z", "b", "no_match"), ("é", "é", "invalid_arguments")],
    )
    def test_a_failed_edit_changes_nothing(self, project, old, new, code):
        path = project.put("a", "aaa é".encode())
        assert project.code("edit", path="a", old_string=old, new_string=new) == code
        assert path.read_bytes() == "aaa é".encode()

    def test_edits_at_once_all_land(self, project):
        path = project.put("a", "".join(f"<{number}>" for number in range(16)))

        def edit(number):
            Project(project.root).text("edit", path="a", old_string=f"<{number}>", new_string=".")

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(edit, range(16)))
        assert path.read_text() == "." * 16

    def test_a_change_by_another_program_is_not_lost(self, project, monkeypatch):
        path = project.put("a", "old")
        monkeypatch.setattr(os, "fsync", lambda _: path.write_text("theirs"))
        assert project.code("edit", path="a", old_string="old", new_string="new") == "conflict"
        assert [each.read_text() for each in project.root.iterdir()] == ["theirs"]


class TestSearching:
    def test_the_forms_of_output(self, project):
        project.put("a.py", "1\nhit\nHIT\n4\n5\n6\nhit")
        project.put("d/b.txt", "hit (\n")
        assert project.text("grep", pattern="hit", output="files") == "a.py\nd/b.txt"
        assert project.text("grep", pattern="hit", output="count", glob="*.py") == "a.py:2"
        assert project.text("grep", pattern="t (", literal=True) == "d/b.txt:1:hit ("
        assert project.text("grep", pattern="hit", offset=2, limit=1) == (
            "a.py:7:hit\n[There are more. Go on with offset=3.]"
        )
        around = project.text("grep", pattern="hit", path="a.py", ignore_case=True, context=1)
        assert around.replace("a.py", "").split() == (
            ["-1-1", ":2:hit", ":3:HIT", "-4-4", "-6-6", ":7:hit"]
        )

    def test_no_pattern_backtracks(self, project):
        project.put("a" * 200, "a" * 100_000)
        project.put(".gitignore", "*a" * 30 + "*c")
        assert project.text("grep", pattern="(a+)+b").startswith("No matches")
        assert project.text("glob", pattern="*a" * 30 + "*b").startswith("No matches")
        assert project.code("grep", pattern="(?=a)") == "invalid_pattern"
        for glob in ("{a", "[z-a]", "[[:digit:]]", "{a,b}" * 30):
            assert project.code("glob", pattern=glob) == "invalid_pattern"

    def test_a_search_that_runs_out_of_time_says_so(self, project, monkeypatch):
        project.put("a", "a")
        monkeypatch.setattr(searching, "_SECONDS", -1)
        assert project.text("grep", pattern="a").startswith("[Stopped after")

    @settings(max_examples=400, derandomize=True, deadline=None)
    @given(
        st.lists(
            st.sampled_from(
                r"abs abs k é \. . * ? + {0} {2} | ( ) (?: (?i) [a|] []b] ^ $ \b \x61 \w".split()  # noqa: SIM905
            ),
            min_size=1,
            max_size=5,
        ).map("".join),
        st.booleans(),
        st.sampled_from(["", "ab\u017f\u212a\n"]),
    )
    def test_the_quick_scan_misses_nothing(self, source, ignore_case, odd):
        text = f"ab\nabs\n\nABSK\nabsÉ\nabs.abs\n{odd}abss\nk\nabsk é\na"
        options = re2.Options()
        options.case_sensitive, options.log_errors = not ignore_case, False
        try:
            regex = re2.compile(source, options)
        except re2.error:
            return
        data = text.encode()
        pattern = Pattern(source, literal=False, ignore_case=ignore_case)
        found = pattern.lines(data) if pattern.may_match(data) else ()
        assert [data.count(b"\n", 0, start) for start, _ in found] == [
            number for number, line in enumerate(text.split("\n")) if regex.search(line)
        ]

    @pytest.mark.parametrize(
        ("pattern", "found"),
        [
            ("*.py", "a.py"),
            ("**/*.{py,ts}", "a.py s/b.py s/t/c.ts"),
            ("s/**", "s/b.py s/t/c.ts"),
            ("./s/[!a].p?", "s/b.py"),
            ("s/*", "s/b.py"),
            ("{s/t/**,{a,b}.py}", "a.py s/t/c.ts"),
        ],
    )
    def test_globs(self, project, pattern, found):
        for name in ("a.py", "s/b.py", "s/t/c.ts", ".git/d.py"):
            project.put(name)
        assert project.text("glob", pattern=pattern).split() == found.split()

    def test_what_is_ignored_is_what_git_ignores(self, project):
        if not shutil.which("git") and os.environ.get("CI") != "true":
            pytest.skip("git is not installed")
        subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
        for folder in ("", "a/", "a/b/", "b/", "b/a/"):
            for name in ("x.o", "y", "#z", "b.c"):
                project.put(folder + name)
        rules = r"*.o !x.o a a/ /a !a/ a/* !a/b a/** **/b b/**/y /y * !*/ \#z #z [a-x].? [!y] [ b*"
        rules += " [z-a] ! ** a/**/ /"
        choose = random.Random(1).sample
        for _ in range(40):
            for name in (".gitignore", "a/.gitignore", ".git/info/exclude"):
                project.put(name, "\ufeff" + " \r\n".join(choose(rules.split(), 2)))
            command = ["git", "ls-files", "--others", "--exclude-standard"]
            kept = subprocess.check_output(command, cwd=project.root, text=True).split()
            found = project.text("glob", pattern="**").replace(searching._NOTHING, "")
            assert sorted(found.split()) == sorted(kept)

    def test_rules_above_apply_unless_an_ignored_folder_is_named(self, project):
        project.put(".gitignore", "*.log\nvendor/\n")
        for name in ("src/a.log", "src/a", "vendor/b"):
            project.put(name)
        assert project.text("glob", path="src", pattern="*") == "src/a"
        assert project.text("glob", path="vendor", pattern="*") == "vendor/b"


class TestPolicy:
    def test_a_forbidden_file_makes_no_difference_to_a_search(self, tmp_path):
        rules = [on_path("denylist", "denied"), on_path("ask", "asked")]
        project = Project(tmp_path, {"rules": rules})
        project.put("a", "word")

        def answers():
            return [
                project.text("glob", pattern="**", limit=1),
                project.text("glob", pattern="*", path="asked"),
                project.text("grep", pattern="word", path="denied"),
                *(
                    project.text("grep", pattern="word", output=output, limit=1)
                    for output in ("lines", "files", "count")
                ),
            ]

        before = answers()
        project.put("denied", "word")
        project.put("asked/b", "word")
        assert answers() == before
        assert before[3] == "a:1:word"

    def test_only_files_with_a_match_are_judged_and_no_quota_is_spent(self, tmp_path):
        project = Project(tmp_path, {"rules": [{"kind": "quota", "scope": "read", "max": 1}]})
        judged = []
        guard = project.executor.toolbox.guard
        guard.add(
            "pre_tool", "watch", lambda call: judged.append((call.tool, call.args.get("path")))
        )
        for name in "abc":
            project.put(name, name * 2)
        assert project.text("grep", pattern="a|b", output="files") == "a\nb"
        assert [path for tool, path in judged if tool == "read"] == ["a", "b"]
        assert project.text("read", path="c") == "cc"
        assert project.code("read", path="c") == "permission_denied"

    def test_a_link_pointed_elsewhere_after_admission_is_judged_again(self, guarded):
        guarded.put(".env", "private")
        guarded.put("a", "public")
        link = guarded.root / "link"
        link.symlink_to("a")
        assert guarded.text("read", path="link") == "public"

        async def swap():
            admission = await guarded.executor.admit(Request("read", {"path": "link"}))
            link.unlink()
            link.symlink_to(".env")
            return await guarded.executor.run(admission)

        assert asyncio.run(swap()).error.code == "permission_denied"

    @pytest.mark.parametrize("padding", [1965, 1980, 1995])
    def test_clipping_shows_no_part_of_a_token(self, guarded, padding):
        body = noise(36)
        guarded.put("a", f"{'.' * padding} ghp_{body} end\n")
        shown = guarded.text("read", path="a") + guarded.text("grep", pattern=r"\.")
        shown += guarded.text("read", path="a", column=padding + 8)
        assert not any(body[at : at + 4] in shown for at in range(33))

    @pytest.mark.parametrize("block", [encoding.BLOCK, 200])
    def test_paging_and_grep_show_no_line_of_a_key(self, guarded, monkeypatch, block):
        monkeypatch.setattr(encoding, "BLOCK", block)
        body = [noise(64, seed) for seed in range(4)]
        marker = "-----{} PRIVATE " + "KEY-----"
        guarded.put("a", "\r\n".join(["top", marker.format("BEGIN"), *body, marker.format("END")]))
        shown = guarded.text("grep", pattern=".", context=1)
        for offset in range(1, 8):
            shown += guarded.text("read", path="a", offset=offset, limit=2)
        assert "a:1:top" in shown
        assert not any(line[:12] in shown for line in body)

    @pytest.mark.parametrize("output", ["lines", "files", "count"])
    @pytest.mark.parametrize(
        "pattern",
        ["ghp_{}", "ghp_{}|REDACTED", r"y = (ghp_{}|\[)", r"y = .*{}", "[_ ][{}]", "y = .{{38,}}"],
    )
    def test_what_grep_finds_does_not_depend_on_a_secret(self, guarded, pattern, output):
        def answer(token):
            guarded.put("a", f"x = 1\ny = {token}\n")
            return guarded.text("grep", pattern=pattern.format("R"), output=output, context=1)

        assert answer(f"ghp_R{noise(35)}") == answer(f"gho_{noise(36).replace('R', 'q')}")

    def test_nor_on_what_it_shares_with_its_placeholder(self, guarded):
        guarded.put("a", f"y = ghp_{noise(16)}DACT{noise(16)}\n")
        assert guarded.text("grep", pattern="DACT") == searching._NOTHING

    def test_grep_finds_what_is_around_a_secret_on_the_right_lines(self, guarded):
        marker, body = "-----{} PRIVATE " + "KEY-----", [noise(64, seed) for seed in range(3)]
        key = [marker.format("BEGIN"), *body, marker.format("END")]
        guarded.put("a", "\n".join([*key, f"y = ghp_{noise(36)} # old", "last"]))
        assert guarded.text("grep", pattern=body[1][:8]) == searching._NOTHING
        for pattern in (r"^y = \S+ #", "old$"):
            assert guarded.text("grep", pattern=pattern, context=1).split("\n") == [
                "a-5-[line hidden: it holds sensitive data]",
                "a:6:y = [REDACTED:github_token] # old",
                "a-7-last",
            ]

    def test_a_field_is_hidden_on_a_page_that_is_not_json(self, tmp_path):
        project = Project(tmp_path, {"rules": [{"kind": "dlp", "scope": "*", "fields": ["dob"]}]})
        project.put("a", '{\n"dob": "1990",\n"n": 1\n}')
        page = project.text("read", path="a", offset=2)
        assert page == '[line hidden: it holds sensitive data]\n"n": 1\n}'

    def test_a_file_with_a_secret_can_be_edited_but_not_spoilt(self, guarded):
        path = guarded.put("a", f"x = 1\ny = ghp_{noise(36)}\n")
        seen = guarded.text("read", path="a")
        assert seen == "x = 1\ny = [REDACTED:github_token]\n"
        assert guarded.text("read", path="a", offset=2) == "y = [REDACTED:github_token]\n"
        assert guarded.code("write", path="a", content=seen) == "permission_denied"
        guarded.text("edit", path="a", old_string="x = 1", new_string="x = 2")
        assert path.read_text() == f"x = 2\ny = ghp_{noise(36)}\n"


class TestConfinement:
    ROUTES = st.lists(st.sampled_from(["a", "b", "f", "..", "out", "root"]), min_size=1, max_size=3)
    PATHS = st.tuples(st.sampled_from(["", "", "{top}/", "{top}/root/"]), ROUTES.map("/".join))

    @staticmethod
    def outside(top):
        return {
            path: path.is_file() and path.read_bytes()
            for entry in top.iterdir()
            if entry.name != "root"
            for path in (entry, *entry.rglob("*"))
        }

    @settings(max_examples=40, derandomize=True, deadline=None)
    @given(
        links=st.dictionaries(st.sampled_from(["b", "f", "out", "a/a", "a/b"]), PATHS, min_size=2),
        paths=st.lists(PATHS, min_size=2, max_size=4),
        has_descriptors=st.booleans(),
    )
    def test_no_tree_of_links_leads_outside(self, tmp_path_factory, links, paths, has_descriptors):
        top = tmp_path_factory.mktemp("top")
        project = Project(top / "root")
        for name in ("../f", "../out/f", "../out/a/f", "../PRIVATE", "../out/PRIVATE"):
            project.put(name, "text PRIVATE")
        project.put("a/f", "text")
        for name, target in links.items():
            (project.root / name).symlink_to("".join(target).format(top=top))
        before = self.outside(top)
        calls = {
            "read": {},
            "list_dir": {},
            "grep": {"pattern": "text"},
            "glob": {"pattern": "**"},
            "edit": {"old_string": "text", "new_string": "more text"},
            "write": {"content": "text"},
        }
        requests = [
            Request(tool, {"path": path, **args})
            for path in [".", *links, *("".join(path).format(top=top) for path in paths)]
            for tool, args in calls.items()
        ]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(folders, "_HAS_DESCRIPTORS", has_descriptors)
            results = asyncio.run(project.executor.batch(requests))
        assert not any("PRIVATE" in result.text for result in results)
        assert self.outside(top) == before
        assert "a/f:1:text" in results[2].text

    @pytest.mark.parametrize("swapped", ["a", "a/f"])
    @pytest.mark.parametrize("args", [{}, {"content": "new"}], ids=["read", "write"])
    def test_a_link_put_in_after_the_check_is_not_followed(
        self, project, monkeypatch, swapped, args
    ):
        project.put("a/f", "inside")
        outside = project.put("../a/f", "outside")
        locate = places._locate

        def locate_then_swap(*given):
            place = locate(*given)
            (project.root / swapped).rename(project.root / "old")
            (project.root / swapped).symlink_to(project.root.parent / swapped)
            return place

        monkeypatch.setattr(places, "_locate", locate_then_swap)
        code = project.code("write" if args else "read", path="a/f", **args)
        assert code in ("not_a_folder", "invalid_path")
        assert outside.read_text() == "outside"

    def test_writing_follows_a_link_inside_even_a_dangling_one(self, project):
        (project.root / "link").symlink_to("a/new")
        project.text("write", path="link", content="x")
        assert (project.root / "a/new").read_text() == "x"
        assert (project.root / "link").is_symlink()


class TestEditingNearSecrets:
    @pytest.mark.parametrize(
        ("start", "old", "new", "code"),
        [
            ("x = ghp_", "ghp_", "ghp ", "no_match"),
            ("x = ghp_", "= g", "= ", "no_match"),
            ("password: ", "password", "pw", "permission_denied"),
        ],
    )
    def test_an_edit_cannot_make_a_secret_unrecognisable(self, guarded, start, old, new, code):
        text = f"{start}{noise(36)}\n"
        path = guarded.put("a", text)
        assert guarded.code("edit", path="a", old_string=old, new_string=new) == code
        assert path.read_text() == text

    @pytest.mark.parametrize("start", ["x = ghp_", "password: "])
    def test_a_right_guess_at_part_of_a_secret_gets_a_wrong_ones_answer(self, guarded, start):
        value = noise(36)
        guarded.put("a", f"{start}{value}\n")
        guesses = ["0wrong", value[:1], value[:20], value[:35], f" {value[:20]}"]
        tries = [start + guess for guess in guesses] + [value[9:20], value[9:] + "\n"]
        answers = {guarded.call("edit", path="a", old_string=t, new_string="").text for t in tries}
        assert len(answers) == 1
        assert "old_string is not in a" in answers.pop()

    def test_replace_all_leaves_secrets_alone_and_changes_what_is_between(self, guarded):
        first, second = f"ghp_{noise(17)}QQ{noise(17)}", f"ghp_QQ{noise(34)}"
        path = guarded.put("a", f'QQ\r\n["{first}", "QQ", "{second}"]\r\n')
        said = guarded.text("edit", path="a", old_string="QQ", new_string="ZZ", replace_all=True)
        assert said.startswith("Made 2 replacements")
        assert path.read_bytes().decode() == f'ZZ\r\n["{first}", "ZZ", "{second}"]\r\n'

    def test_a_secret_that_is_given_whole_matches(self, tmp_path):
        project = Project(tmp_path / "root", {"rules": [{"kind": "dlp", "scope": "*"}]})
        path = project.put("a", f"x = ghp_{noise(36)}\n")
        project.text("edit", path="a", old_string=f"ghp_{noise(36)}", new_string="None")
        assert path.read_text() == "x = None\n"

    @pytest.mark.parametrize(("old", "new"), [("lo", "p"), ("name", "key"), ("hello\n", "")])
    def test_other_edits_go_ahead_even_on_its_line(self, guarded, old, new):
        text = f"hello\nname = ghp_{noise(36)}\n"
        path = guarded.put("a", text.encode() + "é".encode())
        guarded.text("edit", path="a", old_string=old, new_string=new)
        assert path.read_bytes().startswith(text.replace(old, new).encode())


class TestSearchesThatMeetALimit:
    @pytest.mark.parametrize("rest", ["", "\nlast\n"])
    def test_a_line_that_is_too_long_is_named(self, project, monkeypatch, rest):
        monkeypatch.setattr(encoding, "BLOCK", 64)
        project.put("a", "first\n" + "x" * 200 + "needle" + "x" * 200 + rest)
        project.put("b", "short\n" * 50 + "needle\n")
        assert project.text("grep", pattern="needle").splitlines() == [
            "b:51:needle",
            "[a has a very long line, of which only the start was searched.]",
        ]

    @pytest.mark.parametrize("search", [{"glob": "*.py", "pattern": "x"}, {"pattern": "**/*.py"}])
    def test_a_folder_that_is_too_deep_is_named(self, project, search):
        project.put("d/" * 201 + "a.py", "x")
        said = project.text("grep" if "glob" in search else "glob", **search)
        assert said == f"[{'d/' * 201} is nested too deep, and was not searched.]"

    def test_a_forbidden_file_is_not(self, guarded, monkeypatch):
        monkeypatch.setattr(encoding, "BLOCK", 64)
        guarded.put(".env", "x" * 400)
        assert guarded.text("grep", pattern="needle").startswith("No matches.")


class TestSlips:
    @pytest.mark.skipif(not hasattr(os, "setxattr"), reason="Python has them only on Linux")
    def test_a_changed_file_keeps_its_extended_attributes(self, project):
        path = project.put("a", "one")
        try:
            os.setxattr(path, "user.origin", b"kim")
        except OSError:
            pytest.skip("this file system has none")
        project.text("edit", path="a", old_string="one", new_string="two")
        project.text("write", path="a", content="three")
        assert os.getxattr(path, "user.origin") == b"kim"

    def test_an_ignore_file_with_a_comment_in_another_encoding_still_holds(self, project):
        project.put(".gitignore", b"# caf\xe9\r\n*.log\r\n")
        project.put("a.log")
        assert project.text("glob", pattern="*") == ".gitignore"

    def test_a_folders_path_is_not_made_into_a_file(self, project):
        assert project.code("write", path="new/", content="") == "not_a_file"
        assert not (project.root / "new").exists()

    def test_a_negated_glob_leaves_files_out(self, project):
        for name in ("src/a.py", "src/a.js", "!a"):
            project.put(name, "hit")
        assert project.text("grep", pattern="hit", glob="!*.py", output="files") == "!a\nsrc/a.js"
        assert project.text("glob", pattern=r"\!a") == "!a"

    def test_an_offset_past_the_end_is_not_taken_for_no_matches(self, project):
        project.put("a", "hit")
        assert "smaller offset" in project.text("grep", pattern="hit", offset=2)
