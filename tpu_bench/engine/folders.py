"""The digest of a file or of a large folder, such as an SDK, which is read again only when a stamp in it changes."""

from __future__ import annotations

from functools import partial

from tpu_bench.engine.contents import stamps_under
from tpu_bench.engine.memo import remembered
from tpu_bench.engine.programs import contents
from tpu_bench.system.files import data_digest


def folder_digest(path: str) -> str:
    return remembered(f"toolchain {path}", data_digest(list(stamps_under(path))), partial(contents.digest, path))
