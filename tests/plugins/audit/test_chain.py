"""What `verify` makes of a log that has been tampered with, torn, rotated or saved again."""

import gzip
import hashlib
import hmac
import json
import os
import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import guard_of, refusal, rule
from toolveto import Call
from toolveto_audit import Head, KeyNeeded, Log

KEY = secrets.token_hex(16)
SEAL = len(', "hash":""}') + 64


def write(log, count=8, **keys):
    """Add records, and return all the file's lines."""
    with guard_of(rule("audit", path=str(log), **keys)) as guard:
        for number in range(count):
            assert guard.admit(Call("t", {"n": f"v{number}"})).verdict == "allow"
    return log.read_bytes().splitlines()


def save(log, lines):
    log.write_bytes(b"".join(line + b"\n" for line in lines))


def verify(*files, **keys):
    return Log.of_files(*files).verify(**keys)


def damage(*files, **keys):
    """What is wrong, with which record, on which line."""
    broken = verify(*files, **keys).broken
    return broken and (broken.damage, broken.seq, broken.place.rpartition(":")[2])


def edited(line):
    return line.replace(b'"allow"', b'"deny"')


def hashed(line):
    return b'%b, "hash":"%b"}' % (line[:-SEAL], hashlib.sha256(line[:-SEAL]).hexdigest().encode())


def chained_again(lines):
    previous = "0" * 64
    for line in lines:
        line = hashed(line.replace(json.loads(line)["prev"].encode(), previous.encode()))
        previous = json.loads(line)["hash"]
        yield line


def test_the_hash_is_of_the_bytes_before_it(log, tmp_path):
    lines = write(log)
    assert list(chained_again(lines)) == lines
    found = verify(log)
    assert (found.records, found.first, found.torn, found.broken) == (8, 1, 0, None)
    assert str(found.head) == f"8:{json.loads(lines[-1])['hash']}"
    (line,) = write(tmp_path / "keyed", 1, key=KEY)
    assert json.loads(line)["hmac"] == hmac.new(KEY.encode(), line[:-SEAL], "sha256").hexdigest()


TAMPERING = {
    "edit": (lambda x: [*x[:3], edited(x[3]), *x[4:]], "changed", 4, 4),
    "edit the first": (lambda x: [edited(x[0]), *x[1:]], "changed", 1, 1),
    "edit the last": (lambda x: [*x[:7], edited(x[7])], "changed", 8, 8),
    "edit and hash": (lambda x: [*x[:3], hashed(edited(x[3])), *x[4:]], "changed", 4, 4),
    "reformat": (lambda x: [*x[:7], json.dumps(json.loads(x[7])).encode()], "changed", 8, 8),
    "cut short": (lambda x: [*x[:3], x[3][:200], *x[4:]], "changed", 4, 4),
    "cut the last short": (lambda x: [*x[:7], x[7][:200]], "changed", 8, 8),
    "join two": (lambda x: [*x[:3], x[3] + x[4], *x[5:]], "changed", 4, 4),
    "remove": (lambda x: x[:3] + x[4:], "removed", 4, 4),
    "remove several": (lambda x: x[:2] + x[6:], "removed", 3, 3),
    "remove the first": (lambda x: x[1:], "removed", 1, 1),
    "blank": (lambda x: [*x[:3], b"", *x[4:]], "removed", 4, 5),
    "insert text": (lambda x: [*x[:3], b"hello", *x[3:]], "inserted", 4, 4),
    "insert first": (lambda x: [b"hello", *x], "inserted", 1, 1),
    "append text": (lambda x: [*x, b"hello"], "inserted", 9, 9),
    "insert a false tear": (lambda x: [*x[:3], x[3][:200], *x[3:]], "inserted", 4, 4),
    "insert a forgery": (lambda x: [*x[:3], edited(x[3]), *x[3:]], "inserted", 4, 4),
    "insert and hash": (lambda x: [*x[:3], hashed(edited(x[3])), *x[3:]], "inserted", 4, 4),
    "repeat": (lambda x: x[:4] + x[3:], "inserted", 5, 5),
    "repeat the last": (lambda x: [*x, x[7]], "inserted", 9, 9),
    "copy an earlier": (lambda x: [*x[:5], x[1], *x[5:]], "inserted", 6, 6),
    "copy a later": (lambda x: [*x[:2], x[6], *x[2:]], "inserted", 3, 3),
    "swap": (lambda x: [*x[:3], x[4], x[3], *x[5:]], "moved", 4, 4),
    "swap the first": (lambda x: [x[1], x[0], *x[2:]], "moved", 1, 1),
    "move down": (lambda x: [*x[:2], *x[3:], x[2]], "moved", 3, 3),
    "move up": (lambda x: [*x[:2], x[6], *x[2:6], x[7]], "moved", 7, 3),
}


@pytest.mark.parametrize("case", TAMPERING)
def test_tampering_is_named(log, case):
    tamper, kind, seq, line = TAMPERING[case]
    save(log, tamper(write(log)))
    assert damage(log) == (kind, seq, str(line))


def test_no_changed_byte_goes_unseen(log):
    write(log, 2)
    whole = log.read_bytes()
    for at in range(len(whole)):
        log.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        assert verify(log).broken, at


@given(order=st.lists(st.integers(0, 3), max_size=6))
def test_only_the_order_that_was_written_passes(tmp_path, order):
    original, copy = tmp_path / "original", tmp_path / "copy"
    lines = original.read_bytes().splitlines() if original.exists() else write(original, 4)
    save(copy, [lines[at] for at in order])
    found = verify(copy, heads=[verify(original).head])
    assert (found.broken is None) == (order == [0, 1, 2, 3])


def test_a_saved_head_reveals_a_cut_tail_and_a_new_chain(log):
    write(log, 5)
    earlier = Head.parse(str(verify(log).head))
    lines = write(log, 3)
    assert damage(log, heads=[earlier, verify(log).head]) is None
    save(log, lines[:3])
    assert damage(log) is None
    assert verify(log, heads=[earlier]).broken.message == "records 4 to 5 were removed from the end"
    save(log, chained_again(map(edited, lines)))
    assert damage(log) is None
    assert damage(log, heads=[earlier]) == ("changed", 5, "5")


def test_a_keyed_log_cannot_be_chained_again_without_the_key(log):
    lines = write(log, key=KEY)
    assert verify(log, key=KEY).records == 8
    assert "the key is wrong" in verify(log, key=KEY[::-1]).broken.message
    with pytest.raises(KeyNeeded):
        verify(log)
    forged = list(chained_again(map(edited, lines)))
    save(log, forged)
    assert damage(log, key=KEY) == ("unkeyed", 1, "1")
    write(log, 1, key=KEY)
    assert damage(log, key=KEY) == ("unkeyed", 1, "1")
    save(log, [*lines[:7], hashed(edited(lines[7]))])
    assert damage(log, key=KEY) == ("unkeyed", 8, "8")
    save(log, [line.replace(b'"hash"', b'"hmac"') for line in forged])
    assert damage(log, key=KEY) == ("changed", 1, "1")


def test_the_key_comes_from_the_environment_and_is_never_logged(log, monkeypatch):
    monkeypatch.setenv("AUDIT_KEY", KEY)
    guard_of(rule("audit", path=str(log), key={"env": "AUDIT_KEY"})).admit(Call("t", {"k": KEY}))
    assert KEY not in log.read_text()
    assert verify(log, key=KEY).records == 1
    assert "could be guessed" in refusal(rule("audit", key="short"))


def crash(log, length, args=None):
    """Leave what a writer leaves if it dies after that many bytes."""
    lock = log.with_name(f"{log.name}.lock")
    note, size = lock.read_bytes(), log.stat().st_size
    with guard_of(rule("audit", path=str(log))) as guard:
        guard.admit(Call("t", args))
    os.truncate(log, size + length if length >= 0 else log.stat().st_size + length)
    lock.write_bytes(note)


@pytest.mark.parametrize("lengths", [[1], [30], [300], [-2], [-SEAL], [-SEAL + 9], [99, 40, 300]])
def test_a_torn_line_is_reported_and_writing_goes_on(log, lengths):
    write(log, 2)
    for length in lengths:
        crash(log, length)
    for records in (2, 3, 4):
        torn = []
        found = verify(log, on_torn=torn.append)
        assert (found.broken, found.records, found.torn) == (None, records, len(lengths))
        assert torn == [f"{log}:{3 + at}" for at in range(len(lengths))]
        write(log, 1)


def test_a_record_that_lacks_only_its_line_ending_counts(log):
    write(log, 2)
    crash(log, -1)
    write(log, 1)
    found = verify(log)
    assert (found.broken, found.records, found.torn) == (None, 4, 0)


def test_a_tear_after_arguments_that_look_like_a_hash_is_still_a_tear(log):
    write(log, 1)
    crash(log, -2, {"a": ", ", "hash": "0" * 64})
    os.truncate(log, log.read_bytes().rindex(b',"verdict"'))
    write(log, 1)
    assert (verify(log).broken, verify(log).torn) == (None, 1)


def test_a_torn_line_cannot_be_edited(log):
    write(log, 2)
    crash(log, 300)
    lines = write(log, 1)
    save(log, [*lines[:2], lines[2] + b"more", lines[3]])
    assert damage(log) == ("inserted", 3, "3")


@pytest.mark.parametrize(("kept", "kind"), [(200, "changed"), (0, "removed")])
def test_writing_on_does_not_hide_a_cut(log, kept, kind):
    lines = write(log, 3)
    log.write_bytes(b"\n".join([*lines[:2], lines[2][:kept]]))
    write(log, 1)
    assert damage(log) == (kind, 3, "3")


@pytest.mark.parametrize("edit", [edited, lambda line: line[:-SEAL] + b"}"])
def test_an_edit_without_a_line_ending_is_no_tear(log, edit):
    lines = write(log, 2)
    log.write_bytes(lines[0] + b"\n" + edit(lines[1]))
    assert damage(log) == ("changed", 2, "2")


def test_rotation_by_size_continues_the_chain(log):
    write(log, 12, max_bytes=2000)
    files = [*sorted(log.parent.glob("audit.jsonl.old/*")), log]
    assert len(files) > 3
    assert all(0 < file.stat().st_size <= 2000 for file in files)
    assert (damage(*files), verify(*files).records) == (None, 12)
    assert Log.with_rotated(log).verify() == verify(*files)
    assert damage(files[0], *files[2:])[0] == "removed"
    assert damage(files[1], files[0])[0] == "moved"
    first = verify(files[0]).head
    assert (damage(*files[1:], heads=[first]), verify(*files[1:]).first) == (None, first.seq + 1)
    assert damage(*files[2:], heads=[first])[0] == "removed"
    save(files[1], files[1].read_bytes().splitlines()[1:])
    assert damage(files[1])[0] == "removed"


def test_a_record_larger_than_a_file_gets_one_of_its_own(log):
    assert len(write(log, 3, max_bytes=1)) == 1
    assert Log.with_rotated(log).verify().records == 3


@pytest.mark.parametrize("how", ["rename", "copy and truncate", "compress"])
def test_rotation_from_outside_continues_the_chain(log, how):
    write(log, 3)
    old = log.with_suffix(".1")
    if how == "rename":
        log.rename(old)
    elif how == "compress":
        old.write_bytes(gzip.compress(log.read_bytes()))
        log.unlink()
    else:
        old.write_bytes(log.read_bytes())
        log.write_bytes(b"")
    write(log, 2)
    assert (damage(old, log), verify(old, log).records) == (None, 5)


@pytest.mark.parametrize(("length", "records", "torn"), [(-1, 4, 0), (150, 3, 1)])
def test_a_crash_and_then_a_rename_continue_the_chain(log, length, records, torn):
    write(log, 2)
    crash(log, length)
    old = log.rename(log.with_suffix(".1"))
    write(log, 1)
    found = verify(old, log)
    assert (found.broken, found.records, found.torn) == (None, records, torn)


def test_a_rotated_file_may_begin_with_a_tear(log):
    write(log, 2)
    old = log.rename(log.with_suffix(".1"))
    log.touch()
    crash(log, 40)
    assert (damage(log), damage(old, log)) == (None, None)
    write(log, 1)
    assert (damage(log), damage(old, log), verify(log).torn) == (None, None, 1)


@pytest.mark.parametrize("note", [None, b"", b"junk"])
def test_the_chain_survives_the_loss_of_the_lock_file(log, note):
    write(log, 2)
    lock = log.with_name("audit.jsonl.lock")
    lock.unlink()
    if note is not None:
        lock.write_bytes(note)
    write(log, 2)
    assert (damage(log), verify(log).records) == (None, 4)


SAVED = {
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
    "trailing spaces": lambda data: data.replace(b"\n", b" \n"),
    "no last ending": bytes.rstrip,
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "gzip": gzip.compress,
}


@pytest.mark.parametrize("form", SAVED)
def test_a_log_that_was_saved_again_reads_the_same(log, form):
    records = list(map(json.loads, write(log, 3)))
    before = verify(log)
    log.write_bytes(SAVED[form](log.read_bytes()))
    assert verify(log) == before
    assert list(Log.of_files(log).records(pytest.fail)) == records
    assert list(Log.of_files(log).newest_records()) == records[::-1]
    if form not in ("UTF-16", "gzip"):
        write(log, 1)
        assert (damage(log), verify(log).records) == (None, 4)
