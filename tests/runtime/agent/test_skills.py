"""Skills, read through a real executor from folders, fsspec and a loader."""

import asyncio
import os
import uuid
import zipfile

import fsspec
import pytest

from support import guard_of, rule, where
from toolveto import Guard
from toolveto_agent import Skills
from toolveto_agent.skills import SkillError
from toolveto_agent.skills import _loaders as loaders
from toolveto_tools import Executor, Request, Toolbox

pytestmark = pytest.mark.anyio

PDF = "---\nname: pdf\ndescription: Fill in a café's forms.\n---\n\nUse the form.\nThen sign.\n"
FILES = {
    "pdf/SKILL.md": PDF,
    "pdf/references/api.md": "The API.",
    "pdf/.env": "private",
    "git/SKILL.md": "---\nname: git\ndescription: >\n  Commit\n  well.\n---\nBe brief.",
    "git/notes.md": "private",
    "assets/logo.txt": "private",
    "README.md": "private",
}


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def manifest(name, description="Does it.", more=""):
    return {f"{name}/SKILL.md": f"---\nname: {name}\ndescription: {description}\n{more}---\nDo."}


async def read(skills, name="pdf", guard=None, **args):
    executor = Executor(Toolbox(guard or Guard()), providers=[skills])
    return await executor.execute(Request("read_skill", {"name": name, **args}, session="s"))


class Table:
    async def skills(self):
        return ["pdf", "git"]

    async def files(self, skill):
        return [path.partition("/")[2] for path in FILES if path.startswith(f"{skill}/")]

    async def read(self, skill, path):
        # As careless as an application's might be.
        path = os.path.normpath(f"{skill}/{path}")
        if path not in FILES:
            raise FileNotFoundError(path)
        return FILES[path].encode()


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "skills", FILES)


@pytest.fixture(params=["folder", "file", "memory", "zip", "loader"])
def skills(request, folder, tmp_path):
    if request.param == "memory":
        root = f"memory://{uuid.uuid4().hex}"
        fsspec.filesystem("memory").pipe({f"{root}/{p}": t.encode() for p, t in FILES.items()})
        return Skills(root)
    if request.param == "zip":
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            for path, text in FILES.items():
                archive.writestr(path, text)
        return Skills(f"zip://::{tmp_path}/all.zip")
    return Skills({"folder": folder, "file": f"file://{folder}", "loader": Table()}[request.param])


async def test_every_source_gives_a_catalogue_instructions_and_files(skills):
    lines = (await skills.catalogue()).splitlines()
    assert lines[1:] == ["- git: Commit well.", "- pdf: Fill in a café's forms."]
    assert await skills.faults() == []
    text = (await read(skills)).text
    assert text.startswith("Use the form.\nThen sign.\n\n[")
    assert text.endswith("]\nreferences/api.md")
    assert (await read(skills, file="./references/api.md")).text == "The API."
    for missing in ("gone.md", "references", "references/api.md/x", "*/api.md", "%2e%2e/README.md"):
        assert (await read(skills, file=missing)).error.code == "not_found"


async def test_nothing_outside_the_skill_is_read(skills, folder):
    paths = ["../git/notes.md", "references/../../README.md", "..\\README.md", "C:x", ".env", "a\0"]
    for path in [*paths, str(folder / "README.md")]:
        assert (await read(skills, file=path)).error.code == "outside_skill"
    for name in ("..", "assets", "pdf/..", ""):
        assert (await read(skills, name, file="logo.txt")).error.code == "unknown_skill"
    assert "Did you mean pdf?" in (await read(skills, "pdfs")).text


@pytest.mark.parametrize("prefix", ["", "file://", "simplecache::file://"])
async def test_links_do_not_lead_out(folder, prefix):
    (folder / "pdf/out.md").symlink_to(folder / "README.md")
    (folder / "pdf/up").symlink_to(folder)
    (folder / "pdf/env.md").symlink_to(".env")
    os.mkfifo(folder / "pdf/pipe")
    skills = Skills(f"{prefix}{folder}")
    for path in ("out.md", "up/README.md", "env.md", "pipe"):
        result = await read(skills, file=path)
        assert result.error
        assert "private" not in result.text
    assert (await read(skills)).text.endswith("]\nreferences/api.md")


async def test_a_skill_may_be_a_link_but_cannot_become_one(folder, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/pdf").symlink_to(folder / "pdf")
    skills = Skills(tmp_path / "mine")
    assert (await read(skills, file="references/api.md")).text == "The API."
    (folder / "pdf").rename(folder / "old")
    (folder / "pdf").symlink_to(folder / "git")
    assert "outside the skill" in (await read(skills, file="notes.md")).error.message


@pytest.mark.parametrize(
    "data",
    [
        PDF.encode("utf-8-sig"),
        PDF.replace("\n", "\r\n").encode("utf-16"),
        PDF.replace("\n", "\r").encode(),
        ("\n" + PDF.replace("---\n", "--- \n")).encode(),
    ],
)
async def test_a_manifest_as_people_save_it(tmp_path, data):
    skills = Skills(write(tmp_path, {"pdf/SKILL.md": data}) / "pdf")
    assert (await skills.catalogue()).endswith("\n- pdf: Fill in a café's forms.")
    assert (await read(skills)).text == "Use the form.\nThen sign."


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("Just text", ": has no header. Begin"),
        ("Привет".encode("cp1251"), ": is not text in UTF-8"),
        ("---\nname: bad\ndescription: x\n", ": has no header"),
        ("---\n---\n", ": the header has no fields"),
        ("---\nname: bad\n---\n", ": the header has no description. Add"),
        ("---\nname: bad\ndescription:\n---\n", ":3: the description is empty"),
        ("---\nname: bad\ndescription: [a]\n---\n", ":3: the description is not text"),
        ("---\nname: bad\ndescription: Use when: x\n---\n", ":3: the header is not valid YAML"),
        ("---\nname: bad\nname: bad\n---\n", ":3: 'name' appears twice"),
        ("---\nname: Bad--\ndescription: x\n---\n", ":2: the name 'Bad--' is not valid"),
        ("---\nname: other\ndescription: x\n---\n", ":2: the name is 'other', but the folder"),
        (f"---\nname: bad\ndescription: {'x' * 1025}\n---\n", ":3: the description has 1,025"),
        ("---\nname: \x1b\n---\n", ": the header has a character"),
        (f"---\nname: {'[' * 700}\n---\n", ": the header is nested too deeply"),
        (b"\x89PNG\0\0\0\1", ": is not text"),
        (b"x" * (2 << 20), ": is over the limit of 1 MiB"),
    ],
    ids=lambda value: repr(value[:30]),
)
async def test_a_bad_skill_is_named_and_the_others_work(folder, caplog, content, fault):
    skills = Skills(write(folder, {"bad/SKILL.md": content}))
    [found] = await skills.faults()
    assert found.startswith(f"{folder}/bad/SKILL.md{fault}")
    assert caplog.text.count(found) == 1
    assert len((await skills.catalogue()).splitlines()) == 3


async def test_a_source_that_cannot_be_listed_is_an_error_until_it_can(tmp_path):
    skills = Skills(tmp_path / "later")
    with pytest.raises(SkillError, match=r"later: its skills cannot be listed \(No such file"):
        await skills.catalogue()
    write(tmp_path / "later", FILES)
    assert "- pdf" in await skills.catalogue()
    with pytest.raises(SkillError, match=r"^nosuch://bucket/x: fsspec cannot open it") as caught:
        await Skills("nosuch://kim:hunter2@bucket/x?sig=hunter2").tools()
    assert "hunter2" not in str(caught.value)
    for source in ("", ["a", "b"]):
        with pytest.raises(SkillError, match="source of skills"):
            Skills(source)


async def test_the_first_of_a_name_wins(folder, tmp_path):
    skills = Skills(write(tmp_path / "mine", manifest("pdf")), folder)
    assert (await read(skills)).text == "Do."
    assert (await read(skills, "git")).text.startswith("Be brief.")


async def test_with_no_skill_for_models_nothing_is_offered(tmp_path):
    hidden = manifest("deploy", more="disable-model-invocation: true\n")
    skills = Skills(write(tmp_path / "mine", hidden))
    assert (await skills.tools(), await skills.catalogue(), await skills.faults()) == ([], "", [])


async def test_the_catalogue_and_the_listing_stay_short(tmp_path):
    files = manifest("2048", r'"One\n- fake: line\e \ud83d\ude00"')
    for number in range(40):
        files |= manifest(f"s{number}", "x" * 1000)
    files |= {f"s0/{number}.md": "" for number in range(110)}
    skills = Skills(write(tmp_path / "many", files))
    catalogue = await skills.catalogue()
    assert 15_000 < len(catalogue) < 17_000
    assert catalogue.splitlines()[1] == "- 2048: One - fake: line 😀"
    text = (await read(skills, "s0")).text
    assert (text.count(".md"), text[-1]) == (100, "…")


async def test_the_policy_governs_reading(folder):
    skills = Skills(folder)
    assert [tool.access for tool in await skills.tools()] == ["read"]
    guard = guard_of(rule("denylist", where("name", "equals", "git"), scope="read_skill"))
    assert (await read(skills, "git", guard)).error.code == "permission_denied"
    assert (await read(skills, "pdf", guard)).error is None
    assert (await read(skills, "pdf", Guard.from_file("toolveto:coding-agent"))).error is None


def test_a_folder_that_becomes_a_link_during_a_read_is_not_followed(tmp_path, monkeypatch):
    notes, outside = tmp_path / "skill" / "notes", tmp_path / "outside"
    for folder in (notes, outside):
        folder.mkdir(parents=True)
        (folder / "a.md").write_text(folder.name)
    (notes.parent / "SKILL.md").touch()
    loader, check = loaders.FolderLoader(notes.parent), loaders.FolderLoader._inside

    def check_then_swap(root, path):
        real = check(root, path)
        notes.rename(tmp_path / "moved")
        notes.symlink_to(outside)
        return real

    asyncio.run(loader.skills())
    monkeypatch.setattr(loaders.FolderLoader, "_inside", staticmethod(check_then_swap))
    with pytest.raises(OSError, match=r"Not a directory|symbolic links"):
        asyncio.run(loader.read("skill", "notes/a.md"))
