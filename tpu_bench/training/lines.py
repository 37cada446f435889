"""The lines of a text file of any size, from either end, in little memory."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import MIB, encoding_of

MAX_LINE_BYTES = 16 * MIB
_BLOCK = 1 << 16


class Lines:
    """Lines are numbered from the end that they are read from. `where` turns such a number into a Location."""

    def __init__(self, path: str | Path) -> None:
        self.path = str(path)
        with self._opened() as file:
            self._size = os.fstat(file.fileno()).st_size
            start = file.read(_BLOCK) + file.readline(_BLOCK)
        self._encoding = encoding_of(start)
        # Progress bars put `\r` into lines, so it only ends them in a table that has no `\n`.
        text, is_table = (
            start.decode(self._encoding, "replace"),
            self.path.lower().endswith((".jsonl", ".json", ".csv")),
        )
        self._end = "\r" if is_table and "\r" in text and "\n" not in text else "\n"

    def forwards(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number from 1."""
        number, rest = 1, ""
        for block in self._blocks():
            *lines, rest = (rest + block).split(self._end)
            yield from enumerate(lines, number)
            number += len(lines)
            self._refuse_long(rest, number)
        yield number, rest

    def backwards(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number from the end, which is -1 for what follows the last line end."""
        end, number, rest = self._end.encode(self._encoding), -1, b""
        with self._opened() as file:
            for start in reversed(range(0, self._size, _BLOCK)):
                file.seek(start)
                rest = file.read(min(_BLOCK, self._size - start)) + rest
                # The first line may have begun in the block before. A line end has to lie on a character's boundary.
                cut = rest.find(end) if start else 0
                while cut > 0 and cut % len(end):
                    cut = rest.find(end, cut + 1)
                if cut >= 0:
                    text = rest[cut + len(end) * bool(start) :].decode(self._encoding, "replace").replace("\ufeff", "")
                    rest = rest[:cut]
                    for line in reversed(text.split(self._end)):
                        yield number, line
                        number -= 1
                self._refuse_long(rest, 0)

    def holds(self, *texts: str) -> bool:
        """Whether any of these is anywhere in the file: far quicker than reading its lines."""
        rest = ""
        for block in self._blocks():
            if any(text in (rest[-len(text) :] + block) for text in texts):
                return True
            rest = block
        return False

    def where(self, mark: int) -> Location:
        line = mark if mark >= 0 else sum(block.count(self._end) for block in self._blocks()) + 2 + mark
        return Location(self.path, line)

    def _blocks(self) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(self._encoding)("replace")
        with self._opened() as file:
            while block := file.read(MIB):
                yield decoder.decode(block).replace("\ufeff", "")

    def _refuse_long(self, line: str | bytes, number: int) -> None:
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_BYTES // MIB} MiB", self.where(number))

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            if os.path.exists(self.path) and not os.path.isfile(self.path):
                raise InputError("this must be a file, and not a folder or a pipe", Location(self.path))
            with open(self.path, "rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", Location(self.path)) from error
