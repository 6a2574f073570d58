"""The seccomp filter that keeps a command from typing into a terminal and from the keyrings."""

import errno
import os
import struct

_MACHINES = ("x86_64", "i386", "i686", "aarch64", "armv7l", "armv8l")
_X32 = 0x40000000
#: For each AUDIT_ARCH value, the numbers of ioctl, and those of add_key, request_key and keyctl.
_CALLS = {
    # x86_64 shares its value with x32. Before Linux 5.4 either could use the other's ioctl.
    0xC000003E: (
        (16, 514, _X32 | 16, _X32 | 514),
        (248, 249, 250, _X32 | 248, _X32 | 249, _X32 | 250),
    ),
    0x40000003: ((54,), (286, 287, 288)),  # i386
    0xC00000B7: ((29,), (217, 218, 219)),  # aarch64
    0x40000028: ((54,), (309, 310, 311)),  # arm
}
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
# Offsets in `struct seccomp_data`. The kernel reads only the low half of an ioctl's request.
_NUMBER, _ARCHITECTURE, _LOW_HALF_OF_REQUEST = 0, 4, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def syscall_filter() -> bytes | None:
    """The filter as a BPF program, or None on a machine whose system calls are not known."""
    if os.uname().machine not in _MACHINES:
        return None
    absent = _step(_RETURN, _FAIL | errno.ENOSYS)
    refused = _step(_RETURN, _FAIL | errno.EPERM)
    allowed = _step(_RETURN, _ALLOW)
    ioctl = _step(_LOAD, _LOW_HALF_OF_REQUEST)
    ioctl += _when(_TIOCSTI, refused) + _when(_TIOCLINUX, refused) + allowed
    program = _step(_LOAD, _ARCHITECTURE)
    for architecture, (ioctls, keyring_calls) in _CALLS.items():
        checks = [_when(number, ioctl) for number in ioctls]
        checks += [_when(number, absent) for number in keyring_calls]
        program += _when(architecture, _step(_LOAD, _NUMBER) + b"".join(checks) + allowed)
    return program + absent


def _step(code: int, value: int, skipped: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skipped, value)


def _when(value: int, steps: bytes) -> bytes:
    """`steps`, which are skipped unless `value` is what was last loaded."""
    return _step(_JUMP_IF_EQUAL, value, len(steps) // 8) + steps
