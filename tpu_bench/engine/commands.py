"""Reads a user's command for the programs that it runs and the paths that it names."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from functools import cache

from tpu_bench.engine.step import Command, Step
from tpu_bench.files import data_digest
from tpu_bench.redaction import redact

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_ASSIGNMENT = re.compile(r"\w+=")
# After these, the next word is a program again.
_PREFIXES = re.compile("[!{]|do|then|else|(el)?if|while|until|time|env|exec|nice|nohup|sudo|xargs")
_NOT_DATA = ("/dev/", "/proc/", "/sys/")


def simple_commands(command: Command) -> list[list[str]]:
    """Return the words of each command in a line such as `a x && b y`."""
    if not isinstance(command, str):
        return [list(command)]
    runs = itertools.groupby(_words(command), key=lambda word: bool(word) and not word.strip(";&|()"))
    return [list(words) for is_operator, words in runs if not is_operator]


def _words(line: str) -> list[str]:
    if not re.search(r"""['"\\;&|()<>\n]""", line):
        return line.split()  # the same answer, many times sooner
    lexer = shlex.shlex(line.replace("\\\n", "").replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # an odd quote, as in a comment or a here-document
        return re.findall(r"[^\s'\"<>;&|()]+|[;&|(]", line)


def read_command(step: Step) -> tuple[list[str], list[str]]:
    """Return the programs to look up on PATH, and every path that a word may stand for."""
    programs: dict[str, None] = {}
    paths: dict[str, None] = {}
    folders = [step.folder]
    for words in simple_commands(step.command):
        for word in (word for word in words if not _ASSIGNMENT.match(word)):
            programs[word] = None
            if not _PREFIXES.fullmatch(word):
                break
        words = [os.path.expanduser(_VARIABLE.sub(lambda name: _variable(step, name), word)) for word in words]
        parts = [part for word in words if redact(word) == word for part in _parts(word)]
        paths.update(
            dict.fromkeys(os.path.normpath(os.path.join(folder, part)) for folder in folders for part in parts)
        )
        if words[0] == "cd":
            folders = [step.folder, os.path.join(folders[-1], words[-1])]
    return list(programs), [path for path in paths if _may_be_data(path, step)]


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


@cache
def locate(program: str, search_path: str) -> tuple[str, str]:
    """Return a program's file, and a digest of the Python packages installed beside it.

    Upgrading a Python tool often leaves the file that starts it unchanged.
    """
    file = shutil.which(program, path=search_path) if os.path.isabs(program) or "/" not in program else None
    if file is None:
        return "", ""
    try:
        with open(file, "rb") as script:
            start = script.read(256)
    except OSError:
        start = b""
    if not os.path.basename(file).startswith("python") and not re.match(rb"#!.*\n?.*python", start):
        return file, ""
    prefixes = {glob.escape(os.path.dirname(os.path.dirname(path))) for path in (file, os.path.realpath(file))}
    prefixes |= {"/usr/local"} if "/usr" in prefixes else set()
    packages = [name for prefix in prefixes for name in glob.glob(f"{prefix}/lib/python3*/*-packages/*-info")]
    return file, data_digest(sorted(packages))[:32]
