"""What becomes of a settings file's text. No hook runs here."""

import json
import os
import shlex
import stat
import sys
import sysconfig

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolveto_coding_agents._command_line import Fallback, HookCommand, own_launcher
from toolveto_coding_agents._entries import (
    find_entries,
    wanted_entries,
    with_entries,
    without_entries,
)
from toolveto_coding_agents._settings_file import JsonText, SettingsFile
from toolveto_common.errors import InputError
from toolveto_common.json_text import JsonError
from toolveto_common.portable import agent_named, agents

CLAUDE, GEMINI = agent_named("claude-code"), agent_named("gemini")
THEIRS = {"type": "command", "command": "lint --toolveto-hook"}
VALUES = st.recursive(
    st.none() | st.integers() | st.text('a/*"\\,]}é\n', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/"), inner, max_size=3),
    max_leaves=6,
)


def installed(agent, text, program="/new/toolveto-hook"):
    wanted = wanted_entries(agent, HookCommand((program,), agent.name, timeout=60))
    return with_entries(agent, JsonText(text), wanted)


def is_subsequence(part, whole):
    rest = iter(whole)
    return all(char in rest for char in part)


@settings(max_examples=100)
@given(
    agent=st.sampled_from(agents()),
    other=VALUES,
    has_hooks=st.booleans(),
    indent=st.sampled_from([None, 0, 2, 4, "\t"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    comment=st.sampled_from(["", " // a, ] }", ' /* " */']),
)
def test_installing_only_adds_and_uninstalling_restores_each_character(
    agent, other, has_hooks, indent, newline, comment
):
    theirs = {"matcher": "Bash", "hooks": [THEIRS]} if agent.settings.matcher else THEIRS
    hooks = {"hooks": {"Other": [theirs], agent.settings.events[0]: [theirs]}} if has_hooks else {}
    value = {"z": other, **hooks, "version": 1, "a": other}
    text = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", comment + newline)
    new = installed(agent, text)
    assert is_subsequence(text, new.text)
    assert sorted(each.event for each in find_entries(agent, new)) == sorted(agent.settings.events)
    assert "\n" not in new.text.replace(newline, "") or indent is None
    assert installed(agent, new.text) == new
    assert without_entries(agent, new).text == text


def test_new_lines_follow_the_files_layout():
    text = '{\r\n\t"n": 1.50e3,\r\n\t"list": [1,  "\\u00e9"]\r\n}'
    assert installed(CLAUDE, text).text.startswith(
        text.removesuffix("\r\n}") + ',\r\n\t"hooks": {\r\n\t\t"PreToolUse": [\r\n\t\t\t{\r\n'
    )


def group(*commands, **keys):
    return {**keys, "hooks": [{"type": "command", "command": each} for each in commands]}


def test_older_installs_are_replaced_in_place():
    old = "'/old env/bin/python' -P -m toolveto_coding_agents claude-code PreToolUse -p /a.toml"
    hooks = {
        "PreToolUse": [
            group("toolveto-hook claude-code", matcher="Bash"),
            group("first", old, "last"),
        ],
        "Retired": [group("/old/toolveto-hook claude-code Retired")],
    }
    new = installed(CLAUDE, json.dumps({"hooks": hooks}, indent=2)).value["hooks"]
    [[first, ours, last]] = [[e["command"] for e in group["hooks"]] for group in new["PreToolUse"]]
    assert (first, last) == ("first", "last")
    assert ours.startswith("{ /new/toolveto-hook claude-code PreToolUse --timeout 60 || ")
    assert "Retired" not in new


@pytest.mark.parametrize(
    "command",
    [
        "echo toolveto-hook claude-code",
        "/bin/not-toolveto-hook claude-code",
        "toolveto-hook claude-code PreToolUse && notify",
        "{ toolveto-hook claude-code PreToolUse || notify; }",
        "toolveto-hook codex PreToolUse",
        "toolveto-hook 'claude-code",
        "",
        7,
    ],
)
def test_a_command_that_only_resembles_ours_is_left(command):
    text = json.dumps({"hooks": {"PreToolUse": [group(command)], "Stop": []}})
    assert without_entries(CLAUDE, JsonText(text)).text == text


def test_a_comment_that_would_be_lost_is_refused():
    text = installed(GEMINI, "{}").text.replace('"name"', '// Mine.\n"name"', 1)
    assert installed(GEMINI, text).text == text
    with pytest.raises(JsonError, match=r"comment .* line 7"):
        installed(GEMINI, text, "/other/toolveto-hook")
    with pytest.raises(JsonError, match="would be lost"):
        without_entries(GEMINI, JsonText(text))


def test_a_comment_beside_an_entry_outlives_it():
    ours = json.dumps({"command": "toolveto-hook gemini"})
    text = '{"hooks": {"BeforeTool": [{"hooks": [ // Mine.\n' + ours + "]}]}}"
    left = without_entries(GEMINI, JsonText(text))
    assert "// Mine." in left.text
    assert left.value == {"hooks": {"BeforeTool": [{"hooks": []}]}}


def rewrite(path):
    file = SettingsFile.read(path)
    file.write(installed(CLAUDE, file.parse(allows_comments=False).text).text)


@pytest.mark.parametrize(
    ("saved", "written"), [("utf-8", "utf-8"), ("utf-8-sig", "utf-8-sig"), ("utf-16", "utf-8")]
)
def test_a_bom_stays_and_utf16_becomes_what_agents_read(tmp_path, saved, written):
    path, text = tmp_path / "settings.json", '{\r\n  "name": "Zoë"\r\n}\r\n'
    path.write_bytes(text.encode(saved))
    rewrite(path)
    assert path.read_bytes() == installed(CLAUDE, text).text.encode(written)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_link_and_its_files_mode_are_kept(tmp_path, mode):
    real, link = tmp_path / "dotfiles.json", tmp_path / "settings.json"
    real.write_text("{}")
    real.chmod(mode)
    link.symlink_to(real)
    rewrite(link)
    assert link.is_symlink()
    assert "toolveto-hook" in real.read_text()
    assert stat.S_IMODE(real.stat().st_mode) == mode
    assert sorted(tmp_path.iterdir()) == [real, link]


def test_a_failed_write_leaves_the_file_whole(tmp_path, monkeypatch):
    def fill_disk(_descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "settings.json"
    path.write_text('{"a": 1}')
    monkeypatch.setattr(os, "fsync", fill_disk)
    with pytest.raises(InputError, match="No space"):
        rewrite(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ['{"a": 1}']


def test_a_change_made_meanwhile_is_not_overwritten(tmp_path):
    file = SettingsFile.read(tmp_path / "settings.json")
    file.path.write_text('{"a": 1}')
    with pytest.raises(InputError, match="changed just now"):
        file.write("{}")
    assert file.path.read_text() == '{"a": 1}'


def test_paths_stay_text_in_either_shell():
    command = HookCommand(
        ("/a b/toolveto-hook",), "cursor", "stop", 9, ("/it's $(x).toml", "b"), True
    )
    odd = command._replace(policy=("/a || printf %s b; }",))
    for fallback in (Fallback("{}"), Fallback("{}", "No.")):
        assert HookCommand.parse(odd.for_sh(fallback)) == odd
        assert HookCommand.parse(odd.for_powershell(fallback)) == odd
    assert shlex.split(command.for_sh()) == command.words()
    assert HookCommand.parse(command.for_sh()) == command
    assert command.for_powershell() == (
        "& '/a b/toolveto-hook' cursor stop --timeout 9 -p '/it''s $(x).toml' -p b --defer-asks"
    )


def test_the_module_is_run_when_the_script_cannot_be(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda _name: str(tmp_path))
    monkeypatch.setattr(sys, "executable", "/env/python")
    assert own_launcher() == ("/env/python", "-P", "-m", "toolveto_coding_agents")
    (tmp_path / "toolveto-hook").touch()
    assert own_launcher() == (str(tmp_path / "toolveto-hook"),)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    assert own_launcher() == ("/my env/python", "-P", "-m", "toolveto_coding_agents")
