import pytest

from toolveto import Call, Guard

ADDED = {
    "credential_files": "*.pem",
    "env_files": "*.vars",
    "startup_files": "~/.myrc",
    "guard_files": "guard.json",
    "protected_branches": "integration",
    "deploy_commands": "make ship",
    "ops_system_files": "/data",
}
LEASE = "git push --force-with-lease origin"


@pytest.fixture(scope="module")
def guards():
    values = {name: [{"ref": name}, item] for name, item in ADDED.items()}
    include = {"include": ["toolveto:operations"]}
    return Guard.from_dict(include), Guard.from_dict({**include, "values": values})


@pytest.mark.parametrize(
    ("tool", "text", "rule"),
    [
        ("read", "a.pem", "credential-files"),
        ("fs:move_file", "a.pem", "credential-files-in-mcp"),
        ("bash", "cat a.pem", "credential-files-in-shell"),
        ("read", "a.vars", "credential-files"),
        ("write", "~/.myrc", "startup-files"),
        ("bash", "touch guard.json", "guard-files-in-shell"),
        ("bash", f"{LEASE} integration", "force-push"),
        ("bash", f"{LEASE} topic:refs/heads/integration", "force-push"),
        ("bash", "make ship", "deploy-unattended"),
        ("bash", "rm /data/a", "ops-system-files"),
    ],
)
def test_an_item_added_to_a_list_reaches_its_rules(guards, tool, text, rule):
    call = Call(tool, {"command" if tool == "bash" else "path": text}, cwd="/srv/project")
    assert [guard.check(call).rule for guard in guards] == [None, rule]


def test_a_longer_list_keeps_what_it_had_and_takes_no_more(guards):
    lines = ["cat .env", f"{LEASE} main", f"{LEASE} topic", "git push origin integration"]
    calls = [Call("bash", {"command": line}, cwd="/srv/project") for line in lines]
    assert [guards[1].check(call).verdict for call in calls] == ["deny", "ask", "allow", "allow"]
