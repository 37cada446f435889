"""Runs a command under strace, and reads the trace as a Footprint."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO

from tpu_bench.engine.watching.footprint import Footprint

# -DDD keeps the command our own child, with its own exit status. With --seccomp-bpf, other calls do not stop it.
# io_uring opens files unseen, and programs do without it where the kernel has none.
_CALLS = "%file,getdents64,fchdir,clone,clone3,?fork,?vfork,connect,bind,listen,setns,ptrace,io_uring_setup,exit_group"
_FLAGS = (
    *("-DDD", "-f", "--seccomp-bpf", "-q", "-y", "-s0", "-esignal=none", "-everbose=clone3,openat2,connect,bind"),
    *("-einject=io_uring_setup:error=ENOSYS", f"-etrace={_CALLS}"),
)

NOT_WHOLE = "the record of the files that it read is not whole"

_MAX_LINKS = 8
_UNFINISHED = " <unfinished ...>"
_CALL = re.compile(r"(\w+)\((.*)\) += (\?|-?\w+)(?:<(.*)>| (E[A-Z]+)\b)?")
_PATH = re.compile(r'(?:(?:AT_FDCWD|\d+)<([^>]*)>, )?"((?:[^"\\]|\\.)*)"')
_DESCRIPTOR = re.compile(r"\d+<([^>]*)>")
_SOCKET = re.compile(r'sun_path=(@?)"((?:[^"\\]|\\.)*)"|htons\((\d+)\).*?"([^"]+)"')

_FORKS = frozenset({"clone", "clone3", "fork", "vfork"})
_OPENS = frozenset({"open", "openat", "openat2", "creat"})
_WRITES = re.compile("(mkdir|mknod|unlink)(at)?|rmdir|truncate(64)?")
_ON_THE_LINK = re.compile("(sym|un|read)?link|rename|mk|rmdir|l(stat|chown)")
_TOUCHES = re.compile(r"[fl]?(chmod|chown|utime|setxattr|removexattr).*")
_CHANGES_VIEW = frozenset({"chroot", "pivot_root", "mount", "move_mount", "setns"})
_SYSTEM_SOCKET = re.compile(r"/dev/log|(/var)?/run/(nscd|systemd)/.*|/var/lib/sss/.*|.*:(53|0)")
_LOOPBACK = re.compile(r"((::ffff:)?127\.[\d.]+|::1?|0\.0\.0\.0):\d+")


def new_trace() -> IO[str]:
    """The file has no name, so nothing is left behind whatever kills us."""
    return tempfile.TemporaryFile("w+", encoding="ascii", errors="replace")


def traced(command: Sequence[str], trace: IO[str]) -> list[str]:
    return [str(_program()), *_FLAGS, "-o", f"/proc/{os.getpid()}/fd/{trace.fileno()}", "--", *command]


@cache
def _program() -> str | None:
    return shutil.which("strace") if sys.platform == "linux" else None


@cache
def why_unusable() -> str:
    if not _program():
        return "strace is not installed" if sys.platform == "linux" else "this system has no strace"
    try:
        with new_trace() as trace:
            trial = subprocess.run(traced(["/bin/sh", "-c", ":"], trace), capture_output=True, text=True, timeout=60)
            if "exit_group(" in trace.read():
                return ""
    except (OSError, subprocess.SubprocessError) as error:
        return f"strace does not work here ({error})"
    complaint = trial.stderr.strip().partition("\n")[0]
    return f"strace does not work here ({complaint or 'it gave no trace'})"


def read_trace(lines: Iterable[str], folder: str) -> Footprint:
    reader = _Reader(folder)
    for line in lines:
        process, _, text = line.partition(" ")
        reader.add(process, text.strip())
    return reader.finish()


@dataclass
class _Folder:
    """A working folder, which threads share."""

    path: str


class _Reader:
    def __init__(self, folder: str) -> None:
        self._found = Footprint()
        self._first, self._has_ended = "", False
        self._start = _Folder(folder)
        self._folders: dict[str, _Folder] = {}  # by process
        self._unfinished: dict[str, str] = {}
        self._early: dict[str, list[str]] = defaultdict(list)  # a child's lines may come before its parent names it
        self._peers: set[str] = set()
        self._bound: set[str] = set()
        self._listens = False
        self._links: dict[str, str] = {}  # that the step made

    def add(self, process: str, text: str) -> None:
        if not self._first:
            self._first, self._folders[process] = process, self._start
        if process not in self._folders:
            self._early[process].append(text)
        elif text.startswith(("+++", "exit_group(")):
            self._has_ended |= process == self._first
            if text.startswith(("+++ exited", "+++ killed")):  # its number may be given out again
                del self._folders[process]
        elif text.endswith(_UNFINISHED):
            self._unfinished[process] = text.removesuffix(_UNFINISHED)
        elif "<pid changed to" in text:
            self._found.doubt = "one of its threads started a program in a way that cannot be followed"
        else:
            if text.startswith("<..."):
                text = self._unfinished.pop(process, "") + text.partition("resumed>")[2]
            if call := _CALL.match(text):
                self._call(self._folders[process], *call.groups(""))

    def finish(self) -> Footprint:
        found = self._found
        peers = self._peers - self._bound
        others = (x for x in peers if not _SYSTEM_SOCKET.fullmatch(x) and not (self._listens and _LOOPBACK.match(x)))
        if peer := min(others, default=""):
            found.doubt = f"it talked to {peer}, whose files cannot be seen"
        if not self._has_ended or any(any('"' in line for line in lines) for lines in self._early.values()):
            found.doubt = NOT_WHOLE
        return found

    def _call(self, folder: _Folder, name: str, arguments: str, result: str, opened: str, error: str) -> None:
        if name in _FORKS:
            self._found.uses_ptrace |= "CLONE_UNTRACED" in arguments  # as LeakSanitizer does, to trace its parent
            if result.isdecimal():
                self._folders[result] = folder if "CLONE_FS" in arguments else _Folder(folder.path)
                for text in self._early.pop(result, ()):
                    self.add(result, text)
        elif name in ("connect", "bind"):
            if error in ("", "EINPROGRESS") and (address := _SOCKET.search(arguments)):
                at, path, port, host = address.groups("")
                (self._bound if name == "bind" else self._peers).add(f"{host}:{port}" if host else at + _text(path))
        elif name in ("getdents64", "fchdir"):
            if not error and (descriptor := _DESCRIPTOR.match(arguments)):
                if name == "fchdir":
                    folder.path = _text(descriptor[1])
                else:
                    self._found.listed.add(_text(descriptor[1]))
        elif name in _CHANGES_VIEW and not error:
            self._found.doubt = "it changed its view of the files, as a container does"
        elif name == "listen":
            self._listens = True
        elif name == "ptrace":
            self._found.uses_ptrace = True
        elif name != "getcwd" and (named := _PATH.findall(arguments)) and (named[0][1] or name == "execveat"):
            paths = [_joined(_text(base) or folder.path, _text(path)) for base, path in named]
            if name.startswith("symlink"):  # a link's text starts at the link's folder
                paths[0] = _joined(os.path.dirname(paths[-1]), _text(named[0][1]))
            spellings = [paths]
            if self._links:
                follows = not _ON_THE_LINK.match(name) and "NOFOLLOW" not in arguments
                behind = [self._behind_links(path, follows) for path in paths]
                spellings += [behind] * (behind != paths)
            for each in spellings:
                if not error:
                    self._use(folder, name, each, arguments.rpartition('"')[2], _text(opened))
                elif not name.startswith("symlink"):
                    (self._found.missing if error in ("ENOENT", "ENOTDIR") else self._found.probed).add(each[0])

    def _use(self, folder: _Folder, name: str, paths: list[str], flags: str, opened: str) -> None:
        found, path = self._found, paths[0]
        if name in _OPENS:
            self._open(opened if path.startswith(("/proc/", "/dev/")) else path, "O_TRUNC" * (name == "creat") + flags)
            if opened != path and opened.startswith("/"):
                found.resolved[path] = opened
        elif name.startswith("execve"):
            found.executed.add(path)
            self._read(path)
        elif name.startswith("rename"):
            self._read(path)
            found.written.update(paths[:2])
            found.moved_in.add(paths[1])
            self._links.pop(paths[1], None)
            if path in self._links:
                self._links[paths[1]] = self._links.pop(path)
        elif name.startswith("link"):
            self._read(path)
            found.touched.add(path)
            found.written.add(paths[1])
        elif name.startswith("symlink"):
            self._links[paths[1]] = path
            found.written.add(paths[1])
        elif _WRITES.fullmatch(name):
            self._links.pop(path, None)
            found.written.add(path)
        elif _TOUCHES.fullmatch(name):
            found.touched.add(path)
        else:
            found.probed.add(path)
            if name == "chdir":
                folder.path = os.path.realpath(path)

    def _open(self, path: str, flags: str) -> None:
        found = self._found
        if not path.startswith("/") or "O_TMPFILE" in flags:
            return
        if "O_DIRECTORY" in flags or "O_PATH" in flags:
            found.probed.add(path)
            return
        if not any(flag in flags for flag in ("O_WRONLY", "O_TRUNC", "O_EXCL")):
            self._read(path)
        if "O_RDONLY" not in flags or "O_CREAT" in flags:
            (found.touched if "O_APPEND" in flags else found.written).add(path)

    def _read(self, path: str) -> None:
        if path not in self._found.written:
            self._found.read.add(path)

    def _behind_links(self, path: str, follows_last: bool) -> str:
        """Return where a path leads by way of the step's own links, which may be gone when it ends."""
        for _ in range(_MAX_LINKS):
            link = path if follows_last else path.rpartition("/")[0]
            while link and link not in self._links:
                link = link.rpartition("/")[0]
            if not link:
                break
            path = self._links[link] + path[len(link) :]
        return path


def _text(escaped: str) -> str:
    return os.fsdecode(codecs.escape_decode(escaped)[0]) if "\\" in escaped else escaped


def _joined(folder: str, path: str) -> str:
    """`..` stays where it follows a name, which may be a link. `folder` has no links in it."""
    while path.startswith(("./", "../")) or path in (".", ".."):
        step, _, path = path.partition("/")
        folder, path = os.path.dirname(folder) if step == ".." else folder, path.lstrip("/")
    whole = path if path.startswith("/") else f"{folder}/{path}"
    return "/" + "/".join(part for part in whole.split("/") if part not in ("", "."))
