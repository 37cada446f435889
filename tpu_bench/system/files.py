"""Reading text as people save it, and writing files whole or not at all."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, Location

MIB = 1 << 20
GIB = 1 << 30
STATE_FOLDER = ".tpu-bench"  # in an outdir: its lock and its record of finished steps

_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_CONTROL_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def read_text(path: str | Path, max_bytes: int) -> str:
    """Return a user's text file with `\\n` line ends, whatever its encoding."""
    where = Location(str(path))
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else max_bytes
            content = file.read(size + 1) if size <= max_bytes else b""
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", where) from error
    if max(size, len(content)) > max_bytes:
        raise InputError(f"the file is larger than the limit of {max_bytes // MIB} MiB", where)
    return as_text(content, path)


def as_text(content: bytes, path: str | Path) -> str:
    text = (
        content.decode(encoding_of(content), "replace").replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("this is not a text file (it holds a zero byte)", Location(str(path), line))
    return text.removesuffix("\x1a")  # the end-of-file mark of old Windows tools


def without_colours(text: str) -> str:
    """Remove a terminal's control sequences from a program's output."""
    return _CONTROL_SEQUENCE.sub("", text)


def encoding_of(content: bytes) -> str:
    """Return the encoding of a file, or of its start. UTF-16 and UTF-32 come with their byte order."""
    with suppress(UnicodeDecodeError):
        if content[:2].count(0) != 1 and codecs.utf_8_decode(content):  # no guess is needed, and a guess is slow
            return "utf_8"
    from charset_normalizer import from_bytes

    if b"\0" in content[:64] or content.startswith((codecs.BOM_LE, codecs.BOM_BE)):
        candidates, content = _WIDE_ENCODINGS, content + bytes(-len(content) % 4)
    else:  # `ü` and the letter after it are valid GB18030 too, but Chinese text has runs of high bytes
        candidates = ["cp1252", "gb18030"] if re.search(rb"[\x80-\xff]{2}", content) else ["cp1252"]
    name = match.encoding if (match := from_bytes(content, cp_isolation=candidates, threshold=9).best()) else "utf_8"
    return name + ("_le" if content[0] == 0xFF else "_be") * (name in ("utf_16", "utf_32"))


@contextmanager
def atomic_write(path: str | Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path to fill; it becomes `path` only if the block succeeds.

    The scratch name is fixed, so what a killed writer leaves is replaced by the next one.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    partial.unlink(missing_ok=True)
    try:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: str | Path, text: str, durable: bool = True) -> None:
    with atomic_write(path, durable) as partial:
        partial.write_bytes(text.encode(errors="surrogateescape"))


def write_json(path: str | Path, data: object) -> None:
    write_text(path, json.dumps(data, allow_nan=False) + "\n")


def parse_json(text: str, where: Location) -> Any:
    """Parse JSON that a user or another program wrote. `where` is the place of its first line."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        message = f"this is not valid JSON: {error.msg}"
        raise InputError(message, Location(where.file, max(where.line, 1) + error.lineno - 1)) from None
    except (RecursionError, ValueError):
        raise InputError("this JSON is nested too deeply, or holds a number of thousands of digits", where) from None


def read_json(path: str | Path) -> Any:
    with open(path, "rb", buffering=0) as file:
        return json.loads(file.read())


def folder_size(folder: str | Path) -> int:
    return sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)


def file_digest(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(MIB):
            digest.update(block)
    return digest.hexdigest()


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def data_digest(data: object) -> str:
    """Return a digest of JSON-like data that ignores the order of keys."""
    return text_digest(json.dumps(data, sort_keys=True, default=str))
