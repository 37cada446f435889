"""Keeps slow answers about this machine's files in the user's cache folder, for every outdir to share."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from tpu_bench.system.files import read_json, text_digest, write_text

T = TypeVar("T")


def remembered(name: str, stamp: str, compute: Callable[[], T]) -> T:
    """Return what `compute` gave for this name while it had this stamp. The answer must survive JSON."""
    import platformdirs

    file = platformdirs.user_cache_path("tpu-bench") / "digests" / text_digest(name)[:32]
    with suppress(OSError, ValueError, TypeError):
        known, answer = read_json(file)
        if known == stamp:
            return cast(T, answer)
    fresh = compute()
    with suppress(OSError):  # it only saves time
        write_text(file, json.dumps([stamp, fresh]), durable=False)
    return fresh
