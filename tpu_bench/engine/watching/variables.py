"""Which of the environment's variables a step depends on.

No trace shows that. But a program must spell a variable's name to read it, so a variable counts if a file names it.
"""

from __future__ import annotations

import mmap
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache

from tpu_bench.system.files import MIB, text_digest
from tpu_bench.system.redaction import is_secret_name

# These describe a login or a job, and many programs name them. What PATH leads to is checked by itself.
_IGNORED = re.compile(
    r"(?i)_|PATH|(OLD)?PWD|SHLVL|SHELL|USER|LOGNAME|MAIL|HOSTNAME|CI|TMPDIR|PS\d|(COLOR)?TERM.*|COLUMNS|LINES|DISPLAY"
    r"|STY|WINDOW(ID)?"
    r"|(NO|FORCE)_COLOR|LS_COLORS|.*_PROXY|(SSH|DBUS|XDG_SESSION|XDG_RUNTIME|TMUX|VIRTUAL_ENV_|SLURM|DASK|TPU_BENCH).*"
)
# A CI server sets these anew for each job. A script may read one, but a compiled program has it by chance.
_OF_A_CI_JOB = re.compile(
    r"BUILD_(ID|NUMBER|TAG|URL)|WORKSPACE|NODE_NAME|GIT_(COMMIT|BRANCH)|(CI|GITHUB|JOB|RUNNER)_.*"
)
_MAX_SCRIPT_BYTES = MIB


def inherited() -> dict[str, str]:
    """Return a digest of each value. A secret is left out, since a digest of it can be guessed at."""
    counted = (item for item in os.environ.items() if not _IGNORED.fullmatch(item[0]) and not is_secret_name(item[0]))
    # Our own environment is the same whether it is activated or not, and wherever a machine has it.
    return {name: _digest(value) for name, value in counted if (name, value) != ("VIRTUAL_ENV", sys.prefix)}


@cache
def _digest(value: str) -> str:
    return text_digest(value)[:12]


def changed(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def is_code(file: str) -> bool:
    """Whether it is a compiled program, or text that is short enough for a script."""
    with suppress(OSError):
        if os.path.isfile(file):
            with open(file, "rb", buffering=0) as opened:
                start = opened.read(1024)
            return start.startswith(b"\x7fELF") or (b"\0" not in start and os.path.getsize(file) <= _MAX_SCRIPT_BYTES)
    return False


def named_in(content: bytes | mmap.mmap, names: Iterable[str]) -> list[str]:
    is_compiled = content[:4] == b"\x7fELF"
    names = (name for name in names if not (is_compiled and _OF_A_CI_JOB.fullmatch(name)))
    found = (name for name in names if content.find(os.fsencode(name), 0) >= 0)
    return [name for name in found if re.search(_spelling(name, is_compiled), content)]


def _spelling(name: str, is_compiled: bool) -> bytes:
    """A linker stores one string as the tail of another, and Go and Rust put nothing between theirs."""
    word = re.escape(os.fsencode(name))
    if not is_compiled:
        return rb"%s(?!\w)(?<!\w%s)" % (word, word)
    return word if "_" in name else rb"%s(\0|(?<=[${]%s)(?!\w))" % (word, word)


def named_by(files: Iterable[str], names: Collection[str]) -> list[str]:
    found: set[str] = set()
    for file in filter(is_code, files):
        with (
            suppress(OSError, ValueError),  # an empty file cannot be mapped
            open(file, "rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            found.update(named_in(content, set(names) - found))
    return sorted(found)
