import sys

import pytest

from toolveto_sandbox._caches import cache_variables, package_caches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def installed(tmp_path, *programs):
    (tmp_path / "bin").mkdir()
    for name in programs:
        (tmp_path / "bin" / name).touch(0o755)
    return {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin")}


def caches(tmp_path, environ):
    return {folder.removeprefix(f"{tmp_path}/") for folder in package_caches(environ)}


def test_only_caches_that_exist_or_whose_tool_is_installed_are_given(tmp_path):
    environ = installed(tmp_path, "cargo")
    (tmp_path / ".m2/repository").mkdir(parents=True)
    assert caches(tmp_path, environ) == {".cargo/registry", ".cargo/git", ".m2/repository"}


def test_uvx_gets_a_folder_of_tools_other_than_the_user_s(tmp_path):
    environ = installed(tmp_path, "uv") | {"UV_TOOL_DIR": f"{tmp_path}/tools"}
    assert cache_variables(environ)["UV_TOOL_DIR"] in package_caches(environ)
    assert "tools" not in caches(tmp_path, environ)


def test_variables_move_a_cache(tmp_path):
    environ = installed(tmp_path, "pip", "go") | {
        "XDG_CACHE_HOME": f"{tmp_path}/xdg",
        "GOPATH": f"{tmp_path}/first:{tmp_path}/second",
        "GOCACHE": f"{tmp_path}/built/",
        "PIP_CACHE_DIR": "relative",
    }
    assert caches(tmp_path, environ) == {"xdg/pip", "built", "first/pkg/mod", "first/pkg/sumdb"}


@pytest.mark.parametrize("place", ["", "/bin", "/..", "/.config"])
def test_a_folder_that_is_more_than_a_cache_is_replaced(tmp_path, place):
    environ = installed(tmp_path, "pip") | {"PIP_CACHE_DIR": f"{tmp_path}{place}"}
    [spare] = package_caches(environ)
    assert spare.startswith(f"{tmp_path}/.cache/toolveto/")
    assert cache_variables(environ)["PIP_CACHE_DIR"] == spare


@pytest.mark.parametrize("how", ["hardlink_to", "symlink_to", "linked elsewhere"])
def test_uv_gets_another_cache_if_its_own_is_linked_with_our_libraries(tmp_path, monkeypatch, how):
    environ = installed(tmp_path, "uv")
    cached = tmp_path / ".cache/uv/archive-v0/abc/lib-1.dist-info/METADATA"
    ours = tmp_path / "site/lib-1.dist-info/METADATA"
    for path in (cached, ours):
        path.parent.mkdir(parents=True)
    cached.touch()
    is_linked = how != "linked elsewhere"
    if is_linked:
        getattr(ours, how)(cached)
    else:
        (tmp_path / "other").touch()
        ours.hardlink_to(tmp_path / "other")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert (".cache/uv" not in caches(tmp_path, environ)) == is_linked
    assert (cache_variables(environ).get("UV_CACHE_DIR") in package_caches(environ)) == is_linked
