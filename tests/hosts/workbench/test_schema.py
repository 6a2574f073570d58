"""`toolveto schema`, held against the loader."""

import json
import re
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Literal

import attrs
import pytest
from jsonschema import Draft7Validator

import toolveto
from support import ROOT
from toolveto import Policy, PolicyError, catalog

PACKS = Path(catalog.packs.load("coding-agent")).parent
FILES = [*PACKS.glob("*.toml"), *ROOT.glob("examples/*.toml"), *ROOT.glob("examples/org*/*.toml")]
POLICIES = {path.name: path.read_text("utf-8") for path in sorted(FILES)} | {
    f"{page.name}-{number}": text
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, text in enumerate(
        re.findall(r"^```toml\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), 1
    )
}


def a_rule(text, kind="denylist"):
    return f'[[rules]]\nkind = "{kind}"\nscope = "bash"\n{text}'


def a_test(text):
    return a_rule(f"matcher = {{ {text} }}")


def an_exception(text):
    return f'include = "toolveto:coding-agent"\n[[exceptions]]\nrule = "force-push"\n{text}'


@pytest.fixture(scope="module")
def validator():
    """From a new process, in which no other test has registered a plugin."""
    command = [sys.executable, "-m", "toolveto_cli", "schema"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return Draft7Validator(json.loads(done.stdout))


def faults(validator, text):
    return [f"{e.json_path}: {e.message}" for e in validator.iter_errors(tomllib.loads(text))]


def walk(schema):
    if isinstance(schema, dict):
        yield schema
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from walk(part)


def settings_of(schema, kind):
    cases = schema["properties"]["rules"]["items"]["allOf"]
    return next(c["then"] for c in cases if c["if"]["properties"]["kind"]["const"] == kind)


def test_the_command_prints_a_draft_7_schema(validator):
    Draft7Validator.check_schema(validator.schema)


@pytest.mark.parametrize("name", POLICIES)
def test_every_shipped_policy_is_valid(validator, name):
    assert faults(validator, POLICIES[name]) == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        'include = "toolveto:coding-agent"\ndisable = []',
        '[[rules]]\nkind = "permissions"\ndisabled_tools = "bash"',
        '[[rules]]\nkind = "custom"\nname = "loop"\nscope = ["a", "b:*"]\nmax = 2',
        '[floor]\nscope = "bash"',
        '[state]\nurl = { env = "URL" }\nmax_entries = 5',
        '[state]\nurl = "postgresql+psycopg://db/x"\nidle_seconds = 0.5',
        "[approvals]\ntimeout_seconds = 5",
        a_rule('max = "10.50"', "quota"),
        a_rule('max_bytes = { env = "SIZE" }\non_error = "continue"', "audit"),
        a_rule('after = ["a", { scope = "x", unless = {result_path="a", op="exists"} }]', "flow"),
        a_test('call_path = "context.role", op = "equals", value_from = "user"'),
        'name = "a"\nrevision = "1"\nplugins = "attrs>=1"\nextends = ["toolveto:coding-agent"]',
        a_rule('max = { env = "UNSET", default = 3 }', "quota"),
        "values.n = 3\n" + a_rule('max = { ref = "n" }\nwindow_seconds = { ref = "n" }', "quota"),
        'values.v = ["a"]\n' + a_test('param_path = "a", op = "glob", value = [{ref="v"}, "b"]'),
        'values.v = "exists"\n' + a_test('param_path = { ref = "v" }, op = { ref = "v" }'),
        'values.t = { param_path = "a", op = "exists" }\n' + a_rule('unless = [{ ref = "t" }]'),
        'values.v = ["a"]\n' + a_rule('after = { ref = "v" }', "flow"),
        'values.v = ["a"]\n[[floor]]\nscope = [{ ref = "v" }, "b"]',
        an_exception('reason = "r"\nscope = "bash"\nuntil = 2027-03-31'),
        an_exception('reason = "r"\nuntil = "2027-03-31T12:00:00Z"'),
    ],
)  # fmt: skip
def test_it_takes_what_the_loader_takes(validator, text, monkeypatch):
    monkeypatch.setenv("URL", "memory://")
    monkeypatch.setenv("SIZE", "100")
    Policy.from_dict(tomllib.loads(text))
    assert faults(validator, text) == []


@pytest.mark.parametrize(
    "text",
    [
        'default = "block"',
        'defualt = "deny"',
        "version = 2",
        'name = { env = "HOME" }',
        "revision = 7",
        "values = []",
        'extends = ["toolveto:coding"]',
        'extends = [{ url = "gopher://x" }]',
        'values.v = "ask"\ndefault = { ref = "v" }',
        'values.v = "a"\n' + a_rule('id = { ref = "v" }'),
        a_rule('max = { env = "UNSET", fallback = 3 }', "quota"),
        an_exception('scope = "bash"'),
        an_exception('reason = "r"'),
        an_exception('reason = "r"\nuntil = 2027'),
        an_exception('reason = "r"\nscope = "bash"\nunless = { param_path = "a", op = "exists" }'),
        "max_stop_vetoes = 0",
        'include = ["toolveto:coding"]',
        '[rules]\nkind = "denylist"',
        '[[rules]]\nkind = "denylist"',
        '[[rules]]\nscope = "bash"',
        '[[rules]]\nkind = "denylist"\nscope = []',
        '[[rules]]\nkind = "denylist"\nscope = "read|write"',
        '[[floor]]\nscope = "a"\nreason = "b"',
        '[state]\nurl = "redis://x"',
        '[state]\nurl = "memory://"\npassword = "x"',
        '[approvals]\nvia = "slack"',
        '[approvals]\nvia = "terminal"\nkeep_days = 1',
        '[approvals]\nvia = "inbox"\nwebhook = { format = "slack" }',
        "[approvals]\nkeep_days = 1",
        a_rule("", "blocklist"),
        a_rule('name = "nothing"', "custom"),
        a_rule("max = 3"),
        a_rule('mode = "dry"'),
        a_rule('on_error = "continue"'),
        a_rule("matcher = []"),
        a_rule("", "truncate"),
        a_rule("max = -1", "quota"),
        a_rule('max = "many"', "quota"),
        a_rule("max = 1\nwindow_seconds = 0", "quota"),
        a_rule('results = "hide"', "dlp"),
        a_rule('fsync = "yes"', "audit"),
        a_rule('key = { environment = "KEY" }', "audit"),
        a_rule('content = ["args"]', "otel"),
        a_test('op = "exists"'),
        a_test('param_path = "a", call_path = "user", op = "exists"'),
        a_test('result_path = "a", op = "exists"'),
        a_test('call_path = "role", op = "exists"'),
        a_test('param_path = "a", op = "startswith", value = "x"'),
        a_test('param_path = "a", op = "equals"'),
        a_test('param_path = "a", op = "equals", value = []'),
        a_test('param_path = "a", op = "equals", value = 1, value_from = "user"'),
        a_test('param_path = "a", op = "contains", value = 1'),
        a_test('param_path = "a", op = "regex", value = "x", exact = true'),
    ],
)
def test_it_refuses_what_the_loader_refuses(validator, text):
    with pytest.raises(PolicyError):
        Policy.from_dict(tomllib.loads(text))
    assert faults(validator, text)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ('expect = "deny"\nargs = { a = 1 }\nbefore = [{ tool = "read", result = [1] }]', True),
        ("", False),
        ('expect = "denied"', False),
        ('expect = "deny"\narguments = {}', False),
        ('expect = "deny"\nuser = { env = "USER" }', False),
    ],
)
def test_tests_are_described_too(validator, text, is_valid):
    assert (not faults(validator, f'[[tests]]\ntool = "bash"\n{text}')) == is_valid


def test_a_base_from_a_url_has_its_sources_settings(validator):
    base = '[[extends]]\nurl = "https://policies.example/a"\n'
    assert faults(validator, base + 'public_key = [{ env = "KEY" }]\npoll_seconds = 5') == []
    assert faults(validator, base)
    assert faults(validator, base + 'public_key = "k"\npoll = 5')


def test_an_error_names_the_key_at_fault(validator):
    [fault] = faults(validator, a_rule("max = 1\nwindow = 5", "quota"))
    assert "rules[0]" in fault
    assert "'window' was unexpected" in fault


def test_every_shipped_name_and_setting_is_explained(validator):
    schema = validator.schema
    names = schema["properties"]["rules"]["items"]["properties"]["kind"]["anyOf"]
    names = names + schema["definitions"]["test"]["properties"]["op"]["anyOf"][:-1]
    assert [name["const"] for name in names if "description" not in name] == []
    offered = [
        choice for part in walk(schema) if "allOf" in part for choice in (part, *part["anyOf"])
    ]
    offered_keys = [pair for part in offered for pair in part.get("properties", {}).items()]
    assert len(offered_keys) > 50
    assert [key for key, value in offered_keys if "description" not in value] == []


@attrs.frozen
class Limit:
    amount: Decimal = Decimal("2.5")
    within: "Limit | None" = None


attrs.resolve_types(Limit, {"Limit": Limit})


def test_a_third_partys_kind_is_described_by_its_fields(cli, monkeypatch):
    @attrs.frozen
    class Clearance:
        """Needs a level.

        Not for editors.
        """

        #: The lowest level
        #: that may call.
        level: int = attrs.field(validator=attrs.validators.ge(1))
        zones: tuple[Literal["red", "blue"], ...] = attrs.field(
            default=("red",), metadata={"description": "Where."}
        )
        token: str = attrs.field(default="hush", repr=False)
        limit: Limit | None = None

        @toolveto.hookimpl
        def pre_tool(self):
            return None

    monkeypatch.setitem(catalog.kinds._registered, "clearance", Clearance)
    printed = cli("schema").out
    schema = json.loads(printed)
    assert {"const": "clearance", "description": "Needs a level."} in walk(schema)
    settings = settings_of(schema, "clearance")["properties"]
    assert settings["level"]["description"] == "The lowest level that may call."
    assert (settings["zones"]["description"], settings["zones"]["default"]) == ("Where.", ["red"])
    assert "hush" not in printed
    validator = Draft7Validator(schema)
    good = 'level = 1\nzones = "blue"\nlimit = { within = { amount = 1 } }'
    assert faults(validator, a_rule(good, "clearance")) == []
    for bad in ("", "level = 0", 'level = 1\nzones = ["green"]', "level = 1\nlimit = { x = 1 }"):
        assert faults(validator, a_rule(bad, "clearance"))


def test_broken_plugins_are_named_and_left_out(cli, install):
    install("acme_a", "[toolveto.kinds]\ncrashes = acme_a", "print(1); raise OSError('no licence')")
    install(
        "acme_b",
        "[toolveto.kinds]\nidle = acme_b:Idle\n[toolveto.ops]\nno_op = acme_b:Idle\n"
        "[toolveto.packs]\ngone = acme_b:GONE\n",
        "import attrs\nGONE = 'gone.toml'\n@attrs.frozen\nclass Idle: ...",
    )
    done = cli("schema")
    assert done.status == 0
    names = {part.get("const") for part in walk(json.loads(done.out)) if part.get("const")}
    assert "denylist" in names
    assert not names & {"crashes", "idle", "no_op", "toolveto:gone"}
    for text in ("'crashes'", "no licence", "'idle'", "no hooks", "'no_op'", "'gone'"):
        assert text in done.err


@pytest.mark.parametrize(
    ("test", "is_valid"),
    [
        ('any = [{ call_path = "time", op = "exists" }, [{ any = [HAS] }, HAS]]', True),
        ('call_path = "prompt", op = "exists"', True),
        ("any = []", False),
        ('any = [HAS], op = "exists"', False),
        ('any = [{ param_path = "a" }]', False),
        ('any = [{ result_path = "a", op = "exists" }]', False),
        ('param_path = "a", op = "ge", value_from = "this_call.args.a"', False),
    ],
)
def test_any_and_the_surroundings_are_checked_as_the_loader_does(validator, test, is_valid):
    text = a_test(test.replace("HAS", '{ param_path = "a", op = "exists" }'))
    assert (faults(validator, text) == []) == is_valid
    if is_valid:
        Policy.from_dict(tomllib.loads(text))
    else:
        with pytest.raises(PolicyError):
            Policy.from_dict(tomllib.loads(text))
