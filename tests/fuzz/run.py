"""Fuzz one target with atheris, until its first finding. Further options are libFuzzer's.

    uv run --with atheris python tests/fuzz/run.py shell -max_total_time=60

A target is a module in `targets/`. Its `check(data)` raises if a promise is broken, `SEEDS` and
`WORDS` start the search, and `FINDINGS` keeps each input that once broke it. Fuzzed text is only
judged, never run.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
OPTIONS = ["-max_len=1024", "-len_control=20", "-timeout=20", "-print_final_stats=1"]
# Tracing is most of a run's time, so a target that tests one package traces only that.
TRACED = {
    "gate": ["toolveto_gated_allowlist"],
    "inline_code": ["toolveto_shell"],
    "path_op": ["toolveto_shell"],
    "shell": ["toolveto_shell"],
    "sql": ["toolveto_sql"],
    "windows": ["toolveto_shell"],
}


def main(name, *options):
    """libFuzzer ends its process without cleaning up, so it gets a process of its own."""
    with tempfile.TemporaryDirectory() as home:
        paths = filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])
        environ = {"HOME": home, "PYTHONPATH": os.pathsep.join(paths)}
        start = "import sys, fuzz.run; fuzz.run.search(*sys.argv[1:])"
        command = [sys.executable, "-c", start, name, *options]
        return subprocess.run(command, cwd=home, env=environ).returncode


def search(name, *options):
    import atheris
    from fuzz.mutating import mutate_json

    # Plugins are imported when a policy first names them, so the seeds run in here too.
    sources = ("core/src/toolveto", "*/*/src/toolveto_*")
    ours = [package.name for each in sources for package in HERE.parents[1].glob(each)]
    with atheris.instrument_imports(include=TRACED.get(name, ours)):
        target = importlib.import_module(f"fuzz.targets.{name}")
        Path("corpus").mkdir()
        for number, data in enumerate([*target.SEEDS, *target.FINDINGS.values()]):
            target.check(data)
            Path("corpus", str(number)).write_bytes(data)
    spelt = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
    Path("words").write_text("".join(f'"{word}"\n' for word in spelt))

    def mutate(data, size, seed):
        changed = seed % 4 and mutate_json(data, seed, target.WORDS, atheris.Mutate)
        return changed[:size] if changed else atheris.Mutate(data, size)

    arguments = [name, "corpus", "-dict=words", *OPTIONS, *options]
    atheris.Setup(arguments, target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    names = sorted(path.stem for path in HERE.glob("targets/*.py"))
    if len(sys.argv) < 2 or sys.argv[1] not in names:
        sys.exit(f"Name a target: {', '.join(names)}.")
    sys.exit(main(*sys.argv[1:]))
