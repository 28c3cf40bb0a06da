"""usage: old_kernel.py ABI [--no-namespaces] [--not-root] PROGRAM [ARGUMENT...]

Becomes the program. It and all that it starts are told that Landlock has this ABI, or with 0 that there is none.
See seccomp_unotify(2).
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import sys
from pathlib import Path

SECCOMP, UNSHARE = {"x86_64": (317, 272), "aarch64": (277, 97), "riscv64": (277, 97)}[os.uname().machine]
LANDLOCK_CREATE_RULESET, ASK_VERSION = 444, 1
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, NOTIFY, FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
SET_NO_NEW_PRIVS, SET_FILTER, NEW_LISTENER, NEW_USER = 38, 1, 8, 0x10000000
RECEIVE, SEND = 0xC0502100, 0xC0182101

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def become_user():
    """Takes another user's number in a user namespace, and so keeps the test's files."""
    user, group = os.geteuid(), os.getegid()
    checked(libc.unshare(NEW_USER))
    for name, text in [("setgroups", "deny"), ("uid_map", f"1000 {user} 1"), ("gid_map", f"1000 {group} 1")]:
        Path("/proc/self", name).write_text(text)


def install_filter(abi, has_namespaces):
    steps = [
        (LOAD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, UNSHARE),
        (RETURN, 0, 0, ALLOW if has_namespaces else FAIL | errno.EPERM),
        (JUMP_IF_EQUAL, 0, 3, LANDLOCK_CREATE_RULESET),
        (LOAD, 0, 0, 32),
        (JUMP_IF_EQUAL, 0, 1, ASK_VERSION),
        (RETURN, 0, 0, NOTIFY if abi else FAIL | errno.ENOSYS),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    checked(libc.prctl(SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    return checked(
        libc.syscall(SECCOMP, SET_FILTER, NEW_LISTENER, struct.pack("HP", len(steps), ctypes.addressof(code)))
    )


def answer(listener, program, abi):
    while program not in select.select([listener, program], [], [])[0]:
        question = bytearray(80)
        try:
            fcntl.ioctl(listener, RECEIVE, question)
            fcntl.ioctl(listener, SEND, bytes(question[:8]) + struct.pack("qiI", abi, 0, 0))
        except FileNotFoundError:
            continue  # The one who asked has ended.


def main():
    abi, *command = sys.argv[1:]
    options = []
    while command[0].startswith("--"):
        options.append(command.pop(0))
    if "--not-root" in options:
        become_user()
    listener, program = install_filter(int(abi), "--no-namespaces" not in options), os.pidfd_open(os.getpid())
    # Twice, so that the one who answers is no child of the program.
    if os.fork() == 0:
        if os.fork() == 0:
            os.closerange(0, 3)
            answer(listener, program, int(abi))
        os._exit(0)
    os.wait()
    os.close(listener)
    os.execv(command[0], command)


main()
