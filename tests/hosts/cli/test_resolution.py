import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolveto import Call, PolicyText
from toolveto_common.resolution import resolve
from toolveto_common.trust_list import grant, is_listed


def denying(tool):
    return f'[[rules]]\nkind = "denylist"\nscope = "{tool}"\n'


def denied(**options):
    with resolve(**options).guard() as guard:
        tools = ["named", "env", "user", "project", "outer"]
        return {tool for tool in tools if guard.check(Call(tool)).verdict == "deny"}


@pytest.fixture
def both(config, write):
    write(config / "toolveto.toml", denying("user"))
    write("toolveto.toml", denying("project"))


def test_with_no_files_the_pack_applies(cli):
    outcome = cli("check", "bash", "command=rm -rf /")
    assert outcome.status == 1
    assert "toolveto:coding-agent" in outcome.err


@pytest.mark.usefixtures("both")
def test_the_option_beats_the_variable_which_beats_the_files(write, monkeypatch):
    assert denied() == {"user", "project"}
    monkeypatch.setenv("TOOLVETO_POLICY", write("env.toml", denying("env")))
    assert denied() == {"env"}
    assert denied(named=write("named.toml", denying("named"))) == {"named"}
    monkeypatch.setenv("TOOLVETO_POLICY", "")
    assert denied() == {"user", "project"}


def test_the_option_goes_on_either_side(cli, policy):
    call = ["bash", "command=rm -rf x"]
    assert cli("-p", policy, "check", *call) == cli("check", *call, "-p", policy)
    assert "no-wipe" in cli("-p", policy, "check", *call).out


@pytest.mark.usefixtures("both")
def test_the_nearest_project_file_counts(project, write):
    write(project.parent / "toolveto.toml", denying("outer"))
    (project / "a" / "b").mkdir(parents=True)
    assert denied(folder=project / "a" / "b") == {"user", "project"}


@pytest.mark.usefixtures("both")
@pytest.mark.parametrize("argv", [["check", "t"], ["replay", "t.jsonl"], ["show"], ["validate"]])
def test_every_command_names_its_files(cli, write, config, project, argv):
    write("t.jsonl", "")
    err = cli(*argv).err
    assert f"{config / 'toolveto.toml'} (yours)" in err
    assert f"{project / 'toolveto.toml'} (this project's, untrusted" in err


def test_xdg_config_home_counts_only_if_absolute(project, write, monkeypatch):
    write("xdg/toolveto/toolveto.toml", denying("user"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project / "xdg"))
    assert denied() == {"user"}
    monkeypatch.setenv("XDG_CONFIG_HOME", "xdg")
    assert denied() == set()


@pytest.mark.usefixtures("both")
def test_the_users_file_is_not_also_a_project(config):
    assert len(resolve(folder=config).layers) == 1


@pytest.mark.usefixtures("both")
def test_an_untrusted_project_cannot_loosen(cli, write):
    write("toolveto.toml", '[[rules]]\nkind = "allowlist"\nscope = "*"\n')
    assert denied() == {"user"}
    write("toolveto.toml", 'rules = []\n[state]\nurl = "memory://"\n')
    assert "toolveto trust" in cli("check", "t").refusal
    assert cli("trust").status == cli("check", "t").status == 0


def test_faults_in_both_files_are_reported_together(cli, config, write):
    write(config / "toolveto.toml", "defualt = 1")
    write("toolveto.toml", "rulez = 1")
    message = cli("validate").refusal
    assert "defualt" in message
    assert "rulez" in message


def test_a_broken_link_is_not_skipped(cli, config, project):
    for folder in (config, project):
        (folder / "toolveto.toml").symlink_to("gone")
        assert f"{folder / 'toolveto.toml'}: is a broken link" in cli("check", "t").refusal


@pytest.mark.usefixtures("both")
def test_trust_lasts_until_revoked(cli, write, config):
    assert cli("trust").status == 0
    assert denied() == {"project"}
    assert stat.S_IMODE((config / "trusted.json").stat().st_mode) == 0o600
    write("toolveto.toml", denying("outer"))
    assert denied() == {"project", "outer"}
    assert "No longer trusting" in cli("trust", "--revoke").err
    assert denied() == {"user", "outer"}
    assert "was not trusted" in cli("trust", "--revoke").err


@pytest.mark.usefixtures("both")
def test_a_link_to_a_trusted_file_is_not_trusted(cli, project):
    clone = project.parent / "clone"
    clone.mkdir()
    (clone / "toolveto.toml").symlink_to(project / "toolveto.toml")
    cli("trust")
    assert denied(folder=clone) == {"user", "project"}
    cli("trust", "--revoke")
    cli("trust", clone)
    assert denied(folder=clone) == {"project"}
    assert denied() == {"user", "project"}


@pytest.mark.usefixtures("both")
def test_a_link_to_the_folder_is_the_same_project(cli, project):
    (project.parent / "alias").symlink_to(project)
    cli("trust", project.parent / "alias")
    assert denied() == denied(folder=project.parent / "alias") == {"project"}


@pytest.mark.usefixtures("both")
def test_trust_is_revoked_after_the_file_has_gone(cli, project):
    cli("trust")
    (project / "toolveto.toml").unlink()
    assert cli("trust", "--revoke").status == 0
    assert not is_listed(project / "toolveto.toml")


def test_a_missing_or_broken_policy_is_not_trusted(cli, write, project):
    assert "toolveto init" in cli("trust").refusal
    assert "-p" in cli("trust", write("other.toml", "")).refusal
    write("toolveto.toml", "rulez = 1")
    assert "rulez" in cli("trust").refusal
    assert not is_listed(project / "toolveto.toml")


@pytest.mark.usefixtures("both")
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"\xff",
        b"[]",
        b'{"version": 1, "trusted": "/"}',
        b'{"version": 2}',
        b'{"version": 3}',
        b'{"version": 2, "trusted": {"/a": [{"path": "/a"}]}}',
    ],
)
def test_a_damaged_trust_list_is_an_error_and_is_kept(cli, write, config, project, content):
    path = write(config / "trusted.json", content)
    for argv in (["check", "t"], ["trust"], ["trust", "--revoke", "."], ["init", "--force"]):
        assert path in cli(*argv).refusal
    assert (config / "trusted.json").read_bytes() == content
    assert (project / "toolveto.toml").read_text() == denying("project")


def test_trusting_at_once_loses_nothing(config, project):
    paths = [project / str(n) / "toolveto.toml" for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: grant(path, {path: PolicyText("{}", path)}), paths))
    content = json.loads((config / "trusted.json").read_text())
    assert (content["version"], list(content["trusted"])) == (2, sorted(map(str, paths)))
    assert {path.name for path in config.iterdir()} - {"trusted.lock"} == {"trusted.json"}


def test_init_writes_a_trusted_starter_whose_example_works(cli, project, write):
    assert cli("init").status == 0
    outcome = cli("check", "bash", "command=rm -rf /")
    assert outcome.status == 1
    assert "(this project's, trusted)" in outcome.err
    head, _, example = (project / "toolveto.toml").read_text().partition("#\n")
    write("toolveto.toml", head + example.replace("# ", ""))
    assert cli("check", "bash", "command=uv run alembic upgrade head").status == 3
    assert cli("lint").status == 0


def test_init_overwrites_only_with_force_and_never_through_a_link(cli, project, write):
    (project / "toolveto.toml").symlink_to(write("mine.toml", "# mine"))
    assert "--force" in cli("init").refusal
    assert not is_listed(project / "toolveto.toml")
    assert cli("init", "--force").status == 0
    assert "toolveto:coding-agent" in (project / "toolveto.toml").read_text()
    assert (project / "mine.toml").read_text() == "# mine"
