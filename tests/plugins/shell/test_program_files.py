"""The built-in program files, which are only read as far as a line needs them."""

import tomllib

import pytest

from toolveto_shell import _programs as programs


@pytest.mark.parametrize("path", programs._BUILT_IN, ids=lambda path: path.name)
def test_every_table_is_valid_and_is_found_by_each_of_its_names(path):
    tables = tomllib.loads(path.read_text("utf-8"))
    assert tables.pop("version") == 1
    for words, table in tables.items():
        name, *subcommands = words.split()
        assert len(programs.idling(name).patterns) >= len(table.get("idle", ()))
        if table and table.keys() <= {"idle", "flags_variable"}:
            continue
        usual, facts = programs.find(name)
        assert (usual, facts is programs.UNKNOWN_PROGRAM) == (name, False)
        for subcommand in subcommands:
            facts = facts.subcommands[subcommand]
        assert set(table.get("flags", ())) <= set(facts.flags), words
        for alias in () if subcommands else table.get("also", ()):
            assert programs.find(alias)[0] == name, f"{alias} has two descriptions"


def test_only_the_programs_that_are_named_are_read():
    described = programs._Described()
    assert described.usual_name("gsed") == "sed"
    assert described.program("rm").by_name["-r"].names == ("-r", "-R", "--recursive")
    assert list(described._programs) == ["rm"]


def test_the_built_in_tables_pass_the_checks_that_another_packages_must():
    described = programs._Described()
    for name in list(described._unread):
        unchecked = described.program(name), described.idling(name)
        described._structure(name)
        assert (described.program(name), described.idling(name)) == unchecked
