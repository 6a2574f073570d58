"""What the CLI must do as the kernel does, without the kernel's private code for it."""

import pytest

from toolveto import Policy, PolicyError
from toolveto_common.errors import InputError
from toolveto_common.files import read_text
from toolveto_common.text import fold

POLICY = 'rules = [{ kind = "denylist", scope = "größe" }]'


@pytest.mark.parametrize("key", ["OnOpaque", "on-opaque", "ON_OPAQUE", "on opaque", "on.opaque"])
def test_keys_are_the_same_if_the_loader_takes_one_for_the_other(key):
    try:
        is_taken = bool(Policy.from_dict({key: "deny"}))
    except PolicyError:
        is_taken = False
    assert (fold(key) == fold("on_opaque")) == is_taken


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_is_read_in_any_encoding_that_a_policy_may_have(project, encoding):
    path = project / "p.toml"
    path.write_text(POLICY, encoding)
    assert Policy.from_file(path).rules[0].table["scope"] == "größe"
    assert read_text(path) == POLICY


@pytest.mark.parametrize(
    "content", [POLICY.encode("cp1252"), b"#" * (8 * 2**20 + 1)], ids=["encoding", "size"]
)
def test_a_file_is_refused_if_a_policy_would_be(project, content):
    path = project / "p.toml"
    path.write_bytes(content)
    with pytest.raises(PolicyError):
        Policy.from_file(path)
    with pytest.raises(InputError):
        read_text(path)
