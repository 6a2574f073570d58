"""The package caches that a confined program may write, so that installing and building work."""

import contextlib
import functools
import glob
import os
import string
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple


class _Cache(NamedTuple):
    """Where one tool keeps what it has downloaded or built."""

    #: The programs that use it. The first gives it its name.
    programs: str
    #: The variables that move it, the strongest first.
    variables: str
    default: str
    #: The caches in that folder, if it also holds programs, settings or credentials.
    parts: str = "."


_CACHES = [
    _Cache("uv", "UV_CACHE_DIR", "$cache/uv"),
    _Cache("pip pip3", "PIP_CACHE_DIR", "$cache/pip"),
    _Cache("poetry", "POETRY_CACHE_DIR", "$cache/pypoetry", "cache artifacts"),
    _Cache("pdm", "PDM_CACHE_DIR", "$cache/pdm"),
    _Cache("pipenv", "PIPENV_CACHE_DIR", "$cache/pipenv"),
    _Cache("pre-commit", "PRE_COMMIT_HOME", "$cache/pre-commit"),
    _Cache("npm", "npm_config_cache NPM_CONFIG_CACHE", "$home/.npm"),
    _Cache("node-gyp npm", "npm_config_devdir", "$cache/node-gyp"),
    _Cache("corepack", "COREPACK_HOME", "$cache/node/corepack"),
    _Cache("pnpm", "PNPM_HOME", "$data/pnpm", "store"),
    _Cache("pnpm", "npm_config_cache_dir", "$cache/pnpm"),
    _Cache("yarn", "YARN_CACHE_FOLDER", "$cache/yarn"),
    _Cache("yarn", "YARN_GLOBAL_FOLDER", "$home/.yarn/berry", "cache metadata index"),
    _Cache("bun", "BUN_INSTALL_CACHE_DIR", "$bun/install/cache"),
    _Cache("deno", "DENO_DIR", "$cache/deno"),
    _Cache("cargo", "CARGO_HOME", "$home/.cargo", "registry git"),
    _Cache("go", "GOCACHE", "$cache/go-build"),
    _Cache("go", "GOMODCACHE", "$go/pkg/mod"),
    _Cache("go", "", "$go/pkg/sumdb"),
    _Cache("gradle", "GRADLE_USER_HOME", "$home/.gradle", "caches wrapper native daemon .tmp"),
    _Cache("mvn", "", "$home/.m2", "repository wrapper"),
    _Cache("coursier sbt", "COURSIER_CACHE", "$cache/coursier"),
    _Cache("composer", "COMPOSER_CACHE_DIR", "$cache/composer"),
    _Cache("dotnet", "NUGET_PACKAGES", "$home/.nuget/packages"),
    _Cache("dotnet", "NUGET_HTTP_CACHE_PATH", "$data/NuGet/http-cache"),
    _Cache("bundle", "BUNDLE_USER_CACHE", "$home/.bundle/cache"),
    _Cache("zig", "ZIG_GLOBAL_CACHE_DIR", "$cache/zig"),
    _Cache("ccache", "", "$cache/ccache"),
    _Cache("sccache", "SCCACHE_DIR", "$cache/sccache"),
]


class _Place(NamedTuple):
    folder: str
    why: str
    #: The variable that sends the tool here, if this is not its usual cache.
    variable: str = ""


def package_caches(environ: Mapping[str, str]) -> dict[str, str]:
    """Each cache that exists or whose tool is on PATH, with the reason that is shown."""
    return {place.folder: place.why for place in _places(environ)}


def cache_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to set inside, so that tools use those caches and have nothing to warn of."""
    moved = {place.variable: place.folder for place in _places(environ) if place.variable}
    # A cache is a mount of its own, and no hard link crosses mounts.
    return {"UV_LINK_MODE": environ.get("UV_LINK_MODE") or "copy", **moved}


def _places(environ: Mapping[str, str]) -> Iterator[_Place]:
    def folder_in(variables: str, default: str) -> str:
        given = (environ.get(name, "").split(os.pathsep)[0] for name in variables.split())
        return os.path.normpath(next(filter(os.path.isabs, given), default))

    home = folder_in("HOME", os.path.expanduser("~"))
    bases = {
        "home": home,
        "cache": folder_in("XDG_CACHE_HOME", f"{home}/.cache"),
        "data": folder_in("XDG_DATA_HOME", f"{home}/.local/share"),
        "bun": folder_in("BUN_INSTALL", f"{home}/.bun"),
        "go": folder_in("GOPATH", f"{home}/go"),
    }
    on_path = list(filter(os.path.isabs, environ.get("PATH", "").split(os.pathsep)))
    settings = folder_in("XDG_CONFIG_HOME", f"{home}/.config")
    kept_out = [*bases.values(), settings, *on_path, sys.prefix, sys.base_prefix, __file__]
    kept_out = [os.path.join(os.path.realpath(each), "") for each in kept_out]

    def is_only_a_cache(folder: str) -> bool:
        inside = os.path.join(os.path.realpath(folder), "")
        return not any(each.startswith(inside) for each in kept_out)

    def spare_for(variable: str, why: str) -> _Place:
        folder = os.path.join(bases["cache"], "toolveto", "packages", variable.lower())
        return _Place(folder, why, variable)

    def is_installed(*programs: str) -> bool:
        return any(
            os.access(f"{folder}/{each}", os.X_OK) for each in programs for folder in on_path
        )

    if is_installed("uv", "uvx"):
        # uvx locks the folder of installed tools, and those run outside.
        yield spare_for("UV_TOOL_DIR", "a separate folder of tools for uvx")
    for cache in _CACHES:
        name, *_ = programs = cache.programs.split()
        top = folder_in(cache.variables, string.Template(cache.default).substitute(bases))
        for part in cache.parts.split():
            folder = os.path.normpath(os.path.join(top, part))
            if not (os.path.isdir(folder) or is_installed(*programs)):
                continue
            if is_only_a_cache(folder) and not (name == "uv" and _holds_our_libraries(folder)):
                yield _Place(folder, f"{name}'s cache")
            elif cache.variables and part == ".":
                why = f"a separate cache for {name}, since {folder} holds programs that run outside"
                yield spare_for(cache.variables.split()[0], why)


@functools.cache
def _holds_our_libraries(uv_cache: str) -> bool:
    """Whether uv linked this Python's packages with a cache, so that an edit changes both."""
    linked: dict[str, str] = {}
    for folder in sys.path:
        for path in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "METADATA")):
            with contextlib.suppress(OSError):
                if os.stat(path).st_nlink > 1 or os.path.islink(path):
                    linked[os.path.basename(os.path.dirname(path))] = path
    wheels = os.path.join(glob.escape(uv_cache), "archive-v*", "*")
    for wheel in glob.iglob(wheels) if linked else ():
        with contextlib.suppress(OSError):
            for name in linked.keys() & os.listdir(wheel):
                if os.path.samefile(linked[name], os.path.join(wheel, name, "METADATA")):
                    return True
    return False
