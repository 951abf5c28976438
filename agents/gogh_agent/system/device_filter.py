"""Keeps a cgroup's processes from opening any GPU but their own.

The filter belongs to the cgroup and its children, so it needs no process to stay alive. CUDA leaves
out the GPUs that it cannot open, and numbers the rest from 0.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from collections.abc import Collection
from pathlib import Path

# A device file's major and minor number.
Device = tuple[int, int]

# NVIDIA gives the minor numbers above this one to files that all jobs need, such as nvidiactl.
_LAST_GPU_MINOR = 247
_LIBC = ctypes.CDLL(None, use_errno=True)
_BPF_CALLS = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
# From linux/bpf.h.
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _SET, _EXIT = 0x61, 0x57, 0xB7, 0x95
_SKIP_IF_EQUAL, _SKIP_IF_GREATER, _SKIP_UNLESS_EQUAL = 0x15, 0x25, 0x55
_RESULT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)


def attach(cgroup: Path, major: int, own_minors: Collection[int]) -> None:
    """Filters that are already on the cgroup or above it, such as a container's, stay in force."""
    if (denied := cgroup / "devices.deny").exists():  # cgroup v1
        with denied.open("wb", buffering=0) as rules:
            for minor in set(range(_LAST_GPU_MINOR + 1)).difference(own_minors):
                rules.write(f"c {major}:{minor} rwm".encode())
        return
    folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with open(load(major, own_minors), "rb", buffering=0) as program:
            fields = (folder, program.fileno(), _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
            _bpf(_PROG_ATTACH, struct.pack("=4I", *fields), "attach")
    finally:
        os.close(folder)


def load(major: int, own_minors: Collection[int]) -> int:
    """Returns a descriptor of the filter, which has no effect until it is attached."""
    instructions = _program(major, own_minors)
    code = ctypes.create_string_buffer(b"".join(instructions))
    licence = ctypes.create_string_buffer(b"Apache-2.0")
    fields = (_PROG_TYPE_CGROUP_DEVICE, len(instructions), *map(ctypes.addressof, (code, licence)))
    return _bpf(_PROG_LOAD, struct.pack("=IIQQ", *fields), "load")


def _program(major: int, own_minors: Collection[int]) -> list[bytes]:
    """The kernel runs it on a `bpf_cgroup_dev_ctx`, and allows the access if it returns 1."""
    reasons_to_allow = [
        (_SKIP_UNLESS_EQUAL, _KIND, _CHARACTER_DEVICE),
        (_SKIP_UNLESS_EQUAL, _MAJOR, major),
        (_SKIP_IF_GREATER, _MINOR, _LAST_GPU_MINOR),
        *((_SKIP_IF_EQUAL, _MINOR, minor) for minor in own_minors),
    ]
    return [
        _instruction(_LOAD_WORD, _KIND, source=_REQUEST, offset=0),
        _instruction(_AND, _KIND, value=0xFFFF),
        _instruction(_LOAD_WORD, _MAJOR, source=_REQUEST, offset=4),
        _instruction(_LOAD_WORD, _MINOR, source=_REQUEST, offset=8),
        _instruction(_SET, _RESULT, value=1),
        *(
            _instruction(test, register, offset=len(reasons_to_allow) - place, value=value)
            for place, (test, register, value) in enumerate(reasons_to_allow)
        ),
        _instruction(_SET, _RESULT, value=0),
        _instruction(_EXIT),
    ]


def _instruction(
    operation: int, register: int = 0, source: int = 0, offset: int = 0, value: int = 0
) -> bytes:
    return struct.pack("<BBhi", operation, source << 4 | register, offset, value)


def _bpf(command: int, attributes: bytes, verb: str) -> int:
    call = _BPF_CALLS.get(os.uname().machine)
    if call is None:
        raise OSError(errno.ENOSYS, f"there is no device filter for {os.uname().machine}")
    size = ctypes.c_long(len(attributes))
    result: int = _LIBC.syscall(ctypes.c_long(call), ctypes.c_long(command), attributes, size)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"the kernel would not {verb} the device filter: {os.strerror(code)}")
    return result
