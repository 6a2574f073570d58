import base64
import io
import json
import random
import shutil
import subprocess
import textwrap

import pytest
from dotenv import dotenv_values

from toolveto_sandbox._placeholders import HEADER, example_names, placeholder_text

#: Each key's real value, and what stands in for it.
SHAPES = {
    "PORT": ("8443", "22431"),
    "ADMIN_PORT": ("8444", "22028"),
    "WORKERS": ("37", "10"),
    "RATE": ("0.25", "1.0"),
    "DEBUG": ("True", "False"),
    "VERIFY": ("true", "false"),
    "NODE_ENV": ("production", "development"),
    "LOG_LEVEL": ("WARNING", "INFO"),
    "DB_HOST": ("db.corp.example", "localhost"),
    "DATABASE_URL": (
        "postgresql+psycopg://kim:hunter2@db.corp.example/shop",
        "postgresql+psycopg://placeholder:placeholder@localhost/placeholder",
    ),
    "REDIS_URL": ("rediss://:hunter2@cache/3", "rediss://localhost/0"),
    "API": ("https://corp.example/hook/hunter2", "https://localhost"),
    "OPTIONS": ("""'{"user": "kim"}'""", "{}"),
    "ORIGINS": ("""'["corp.example"]'""", "[]"),
    "PASSWORD": ('"hunter2 # $(x)"', "placeholder"),
    "UNSET": ("", ""),
}


def shown(content, example=""):
    text = placeholder_text(".env", content.encode(), example.encode())
    assert text.startswith(HEADER)
    return text.decode()


def loaded(text):
    return dotenv_values(stream=io.StringIO(text))


def test_each_value_keeps_its_shape_and_nothing_else():
    text = shown("".join(f"export {key}={real}  # hunter2\n" for key, (real, _) in SHAPES.items()))
    assert loaded(text) == {key: stand_in for key, (_, stand_in) in SHAPES.items()}
    assert not [word for word in ("hunter2", "kim", "corp") if word in text]


def test_the_example_s_value_is_used_if_it_would_work():
    real = "A=real\nPORT=81\nURL=https://corp.example\nB=real\nC=5\nD=\n"
    example = "A='an example'\nPORT=<port>\nURL=changeme\nB=\nC=7\nD=x\nONLY_HERE=1\n"
    assert loaded(shown(real, example)) == {
        "A": "an example",
        "PORT": "26590",
        "URL": "https://localhost",
        "B": "placeholder",
        "C": "7",
        "D": "x",
    }


def test_every_loader_reads_the_same_values(tmp_path):
    examples = [
        "a b",
        "it's",
        'say "hi"',
        "$(touch ran)",
        "`touch ran`'",
        "a # b",
        "é",
        "a\\b",
        "~",
    ]
    real = "".join(f"{key}={value}\n" for key, (value, _) in SHAPES.items())
    real += "".join(f"E{n}=real\n" for n in range(len(examples)))
    example = "".join(
        f"E{n}={json.dumps(each, ensure_ascii=False)}\n" for n, each in enumerate(examples)
    )
    (tmp_path / ".env").write_text(text := shown(real, example), "utf-8")
    expected = loaded(text)
    assert [expected[f"E{n}"] for n in range(4)] == examples[:4]

    def variables_of(*command):
        printed = subprocess.check_output(command, cwd=tmp_path, env={}, encoding="utf-8")
        return dict(line.split("=", 1) for line in printed.splitlines())

    assert variables_of("/bin/sh", "-c", "set -ae; . ./.env; env").items() >= expected.items()
    assert not (tmp_path / "ran").exists()
    if not (node := shutil.which("node")):
        pytest.skip("Node was not found.")
    script = "for (const each of Object.entries(process.env)) console.log(each.join('='))"
    assert variables_of(node, "--env-file=.env", "-e", script) == expected


@pytest.mark.parametrize(
    "form",
    [
        "KEY=-----BEGIN KEY-----\n{}\n-----END KEY-----",
        "# OLD=-----BEGIN KEY-----\n{}\n-----END KEY-----\nKEY=x",
        "KEY={}",
        'KEY="{}"',
        "KEY=`{}\ninner=1\n`",
        'KEY="""\n{}\ninner=1\n"""',
        'KEY="say "this"\n{}\ninner=1\nend"',
        "KEY={{\n  {}\ninner=1\n}}",
        "KEY=$(cat <<'END'\n{}\ninner=1\nEND\n)",
        "KEY=one\\\ninner=1\\\nother=2",
    ],
)
def test_no_line_of_a_long_value_poses_as_a_key(form):
    chance = random.Random(0)
    for size in range(49, 145):
        wrapped = textwrap.fill(base64.b64encode(chance.randbytes(size)).decode(), 64)
        text = shown(f"FIRST=1\n{form.format(wrapped)}\nLAST=1\n")
        assert list(loaded(text)) == ["FIRST", "KEY", "LAST"], wrapped


def test_ordinary_keys_are_not_taken_for_such_lines():
    keys = ["S3_BUCKET", "AUTH0_CLIENT_ID", "ConnectionStrings__Default", "myApiKeyForTheApp"]
    keys += ["K8S_E2E_URL", "spring.datasource.url", "DEBUG"]
    assert list(loaded(shown("".join(f"{key}=\n" for key in keys)))) == keys
    assert list(loaded(shown(f"A={'x' * 40}\nAPI_KEY=\nDIR=C:\\data\\\n\nB=1"))) == [
        *("A", "API_KEY", "DIR", "B")
    ]


def test_a_file_from_windows_gives_the_same_text():
    assert shown("\ufeffA=1\r\nB='x\r\ny'\r\nC=on\r\n") == shown("A=1\nB='x\ny'\nC=on\n")


def test_loading_it_leaves_the_machine_s_own_variables_alone():
    assert loaded(shown("export PATH=$PATH:bin\nNODE_OPTIONS=--x\nA=1\n")) == {"A": "1"}


def test_only_env_files_get_placeholders():
    for name in (".env", ".env.local", "prod.env", ".dev.vars", ".envrc.local"):
        assert placeholder_text(name, b"A=1", b"") == HEADER + b"A=1\n"
        assert example_names(name)[0] == f"{name}.example"
        assert ".env.example" in example_names(name)
    for name in ("id_rsa", ".netrc", ".environment", ".env.json"):
        assert placeholder_text(name, b"A=1", b"") is None


def test_servers_get_ports_of_their_own_and_find_each_other():
    web = loaded(shown("PORT=4101\nAPI_URL=http://localhost:4102/v1?key=real\n"))
    api = loaded(shown("PORT=4102\n"))
    assert len({web["PORT"], api["PORT"], "4101", "4102"}) == 4
    assert web["API_URL"] == f"http://localhost:{api['PORT']}"
