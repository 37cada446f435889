"""Reads a user's command for the programs and the paths that it names."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterator

from tpu_bench.engine.step import PYTHON, Command, Step
from tpu_bench.system.redaction import redact

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_PROGRAM = re.compile(r"[A-Za-z_][\w.+-]*|/[^\s*?]+")
_NOT_DATA = ("/dev/", "/proc/", "/sys/")


def simple_commands(command: Command) -> list[list[str]]:
    """Return the words of each command in a line such as `a x && b y`."""
    if not isinstance(command, str):
        return [list(command)]
    runs = itertools.groupby(_words(command), key=lambda word: bool(word) and not word.strip(";&|()"))
    return [list(words) for is_operator, words in runs if not is_operator]


def _words(line: str) -> list[str]:
    if not re.search(r"""['"\\;&|()<>\n]""", line):
        return line.split()  # a fast path with the same result
    lexer = shlex.shlex(line.replace("\\\n", "").replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # an odd quote, as in a comment or a here-document
        return re.findall(r"[^\s'\"<>;&|()]+|[;&|(]", line)


def programs_in(command: Command) -> tuple[str, ...]:
    """Return each word that may be a program. Any of them may, since one program can start another."""
    words = [word for each in simple_commands(command) for word in each if redact(word) == word]
    parts = (part for word in words for part in ([PYTHON] if word == sys.executable else _parts(word)))
    return tuple(dict.fromkeys(part for part in parts if part == PYTHON or _PROGRAM.fullmatch(part)))


def paths_in(step: Step) -> list[str]:
    """Return every path that a word may stand for."""
    paths: dict[str, None] = {}
    folders = [step.folder]
    for words in simple_commands(step.command):
        words = [word for word in words if word != sys.executable] or [""]  # it counts as a program
        words = [os.path.expanduser(_VARIABLE.sub(lambda name: _variable(step, name), word)) for word in words]
        parts = [part for word in words if redact(word) == word for part in _parts(word)]
        paths |= dict.fromkeys(os.path.normpath(os.path.join(folder, part)) for folder in folders for part in parts)
        if words[0] == "cd":
            folders = [step.folder, os.path.join(folders[-1], words[-1])]
    return [path for path in paths if _may_be_data(path, step)]


def _variable(step: Step, name: re.Match[str]) -> str:
    return step.env.get(name[1], os.environ.get(name[1], name[0]))


def _parts(word: str) -> Iterator[str]:
    """`--weights=a.bin,b.bin` names two files, and so does the script in `sh -c 'cp a b'`."""
    for part in dict.fromkeys([word, word.partition("=")[2], *re.split(r"""[\s=,:;@'"()\[\]<>]+""", word)]):
        if part and not part.startswith("-") and len(part) < 4096:
            yield part


def _may_be_data(path: str, step: Step) -> bool:
    """The zoo, the outdir, the workdir and the folders around them hold far more than this step's inputs."""
    inside = path.rstrip("/") + "/"
    wholes = (f"{step.folder}/", f"{step.zoo_root}/", "/tmp/")
    return not path.startswith(_NOT_DATA) and not any(whole.startswith(inside) for whole in wholes)
