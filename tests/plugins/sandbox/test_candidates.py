import fnmatch
import itertools

from toolveto_sandbox._files.candidates import _name_test


def words(letters, longest):
    sizes = range(1, longest + 1)
    return ["".join(it) for size in sizes for it in itertools.product(letters, repeat=size)]


def test_the_quick_test_of_names_misses_none_that_a_glob_matches():
    names = words("aB]É", 3)
    for glob in words("Ab*?[]é", 4):
        has_name = _name_test([glob])
        matched = (name for name in names if fnmatch.fnmatchcase(name.lower(), glob.lower()))
        assert all(map(has_name, matched)), glob
    assert not any(map(_name_test([".env*", "*.pem", "id_rsa"]), ["a.py", "env", "id_rsa.pub"]))
