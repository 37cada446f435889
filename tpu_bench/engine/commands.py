"""Reads a user's command for the programs that it runs and the paths that it names."""

from __future__ import annotations

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from functools import cache

from tpu_bench.engine.step import Step
from tpu_bench.files import data_digest

_ASSIGNMENT = re.compile(r"\w+=")
# After these, the next word is a program again.
_PREFIXES = frozenset("! { do then else if elif while until time env exec nice nohup sudo xargs".split())
_NOT_DATA = ("/dev/", "/proc/", "/sys/")


def _words(step: Step) -> list[str]:
    if not isinstance(step.command, str):
        return list(step.command)
    lexer = shlex.shlex(step.command.replace("\\\n", "").replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # an odd quote, as in a comment or a here-document
        return re.findall(r"[^\s'\"<>;&|()]+|[;&|(]", step.command)


def read_command(step: Step) -> tuple[list[str], list[str]]:
    """Return the programs to look up on PATH, and every path that a word may stand for."""
    programs: dict[str, None] = {}
    paths: dict[str, None] = {}
    folders = [step.folder]
    starts_command, previous = True, ""
    for word in _words(step):
        if word and not word.strip(";&|()"):
            starts_command = True
            continue
        if starts_command and not _ASSIGNMENT.match(word):
            programs[word] = None
            starts_command = word in _PREFIXES
        if "$" in word or word.startswith("~"):
            word = os.path.expanduser(re.sub(r"\$\{?(\w+)\}?", lambda name: _variable(step, name), word))
        for part in _parts(word):
            paths.update(dict.fromkeys(os.path.normpath(os.path.join(folder, part)) for folder in folders))
        if previous == "cd":
            folders = [step.folder, os.path.join(folders[-1], word)]
        previous = word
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
            is_python = os.path.basename(file).startswith("python") or re.match(rb"#!.*\n?.*python", script.read(256))
    except OSError:
        is_python = False
    if not is_python:
        return file, ""
    prefixes = {glob.escape(os.path.dirname(os.path.dirname(path))) for path in (file, os.path.realpath(file))}
    prefixes |= {"/usr/local"} if "/usr" in prefixes else set()
    packages = [name for prefix in prefixes for name in glob.glob(f"{prefix}/lib/python3*/*-packages/*-info")]
    return file, data_digest(sorted(packages))[:32]
