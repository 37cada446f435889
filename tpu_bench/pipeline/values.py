"""Reads the values of options, as the command line and the API give them."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from tpu_bench.errors import InputError
from tpu_bench.tree.sharding import MOST_SHARDS

DEFAULT_CLUSTER_TIMEOUT, LEAST_CLUSTER_TIMEOUT = 30, 2


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise InputError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) < math.inf:
        raise InputError(f"expected a number of seconds above 0, not {text!r}")
    return float(text)


def size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9}) ?([KMGT])(i?B)?", text, re.IGNORECASE)
    if not match or not float(match[1]):
        raise InputError(f"expected a size with a unit, such as 8G or 512M, not {text!r}")
    return int(float(match[1]) * 1024 ** ("KMGT".index(match[2].upper()) + 1))


def words(text: str) -> list[str]:
    if not (found := [word.strip() for word in text.split(",") if word.strip()]):
        raise InputError("the value is empty")
    return found


def device_ids(text: str) -> list[int]:
    if not all(re.fullmatch("[0-9]{1,9}", word) for word in words(text)):
        raise InputError(f"expected device numbers, such as 0,1, not {text!r}")
    return list(map(int, words(text)))


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
        raise InputError(f"expected K/N with K from 1 to N (at most {MOST_SHARDS}), not {text!r}")
    return int(match[1]), int(match[2])


def file_to_write(text: str) -> Path:
    folder = next(parent for parent in Path(text).absolute().parents if parent.exists()) if text.strip("/") else None
    if os.path.isdir(text) or not folder or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write a file at {text!r}")
    return Path(text)


def name_or_path(text: str) -> Path:
    if not text.strip():
        raise InputError("the value is empty")
    return Path(text)


def tag(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+=:@-]{0,99}", text) or text in ("latest", "previous"):
        raise InputError(f"expected letters, digits and ._+=:@-, and not latest or previous, not {text!r}")
    return text


def tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"expected a number of 0 or more, not {text!r}")


def percentage(text: str) -> float:
    """`0.05` may mean 5% or 0.05%, so it is refused."""
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,9}%?", text) or (0 < float(text.rstrip("%")) < 1 and "%" not in text):
        raise InputError(f"expected a percentage, such as 5% or 0.5%, not {text!r}")
    return float(text.rstrip("%")) / 100


def day(text: str) -> date:
    with suppress(ValueError):
        return date.fromisoformat(text)
    raise InputError(f"expected a date such as 2027-01-31, not {text!r}")


def ssh_address(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@:/\[\]%-]*", text):
        raise InputError(f"expected USER@HOST, USER@HOST:PORT or a name from ssh's config, not {text!r}")
    return text


def cluster_timeout(text: str) -> float:
    if (timeout := tolerance(text)) < LEAST_CLUSTER_TIMEOUT:
        raise InputError(f"expected {LEAST_CLUSTER_TIMEOUT} seconds or more, not {text!r}")
    return timeout


def switch(text: str) -> bool:
    """tpu-perf's `--parallel` takes a word."""
    return text.lower() not in ("", "false", "no", "off", "0")
