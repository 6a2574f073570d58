"""Real tools do their usual work under `toolveto run`, and leave the project as they would."""

import json
import secrets
import shutil
import zipfile

import pytest

from support.sandboxed import BIN, Site

_PROJECT = """\
[project]
name = "shop"
version = "1"
requires-python = ">=3.11"
dependencies = ["tiny"]
[tool.uv]
no-index = true
find-links = ["../home/wheels"]
"""
_TEST = """\
import os, urllib.parse
from dotenv import load_dotenv

def test_settings(tmp_path):
    load_dotenv(".env")
    assert 0 < int(os.environ["PORT"]) < 65536
    assert urllib.parse.urlsplit(os.environ["DATABASE_URL"]).scheme == "postgresql"
    (tmp_path / ".env").write_text("MADE_UP=here")
    assert (tmp_path / ".env").read_text() == "MADE_UP=here"
"""
_NODE_TEST = "require('node:test')('key', () => require('node:assert')(process.env.API_KEY))"


@pytest.fixture
def site(tmp_path):
    secret = secrets.token_hex(12)
    settings = f"PORT=8123\nAPI_KEY={secret}\nDATABASE_URL=postgresql://shop:{secret}@db/shop\n"
    ignored = ".env\n.venv\n__pycache__\n"
    return Site(tmp_path, {".env": settings, ".gitignore": ignored, "test_shop.py": _TEST})


def write_wheel(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def test_uv_pytest_and_git(site):
    write_wheel(site.home / "wheels")
    site.write({"pyproject.toml": _PROJECT})
    with site.inside() as shell:
        assert "warning" not in shell.output(f"uv sync --offline --python {BIN}/python")
        shell.output(".venv/bin/python -c 'import tiny'")
        assert "1 passed" in shell.output("pytest -p no:cacheprovider")
        shell.output("git add -A && git commit -qm first && git remote add origin ../elsewhere")
        shell.output("touch .claude/a b && git stash -u && git stash pop && git clean -fd")
        assert shell.output("rm -rf .venv __pycache__ && git status --short") == ""
    made = [".gitignore", "pyproject.toml", "test_shop.py", "uv.lock"]
    assert site.do("git ls-files").split() == made
    assert sorted(site.listing()) == [".env", *made]


def test_npm(site):
    if not shutil.which("npm", path=site.environ["PATH"]):
        pytest.skip("npm is not installed. Run .ci/mcp-peers.")
    package = {"scripts": {"test": "node --env-file=.env a.js"}, "dependencies": {"b": "file:b"}}
    package |= {"name": "shop", "version": "1.0.0"}
    site.write({"package.json": json.dumps(package), "a.js": _NODE_TEST, "b/package.json": "{}"})
    with site.inside() as shell:
        shell.output("npm install --offline --no-audit --no-update-notifier")
        packed = json.loads(shell.output("npm pack --dry-run --json --loglevel=silent"))
        assert [file["path"] for file in packed[0]["files"]] == [
            *("a.js", "b/package.json", "package.json", "test_shop.py")
        ]
        assert "pass 1" in shell.output("npm test --offline --no-update-notifier")


def test_git_in_a_linked_worktree_and_a_submodule(site):
    site.do("git add -A && git commit -qm first && git worktree add -q ../side")
    site.do("git -c protocol.file.allow=always submodule add -q ../side part")
    for folder in (site.folder / "side", site.project / "part"):
        with site.inside(cwd=folder) as shell:
            shell.output("touch new && git add -A && git commit -qm second")
            assert shell.run(f"test -w {site.project}/test_shop.py")[0]
        assert site.do("git show --name-only --format= && git status --short", folder) == "new"
