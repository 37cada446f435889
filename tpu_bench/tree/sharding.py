"""Splits a selection into parts that machines can work out alike, without a word to each other."""

from __future__ import annotations

import heapq
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tpu_bench.system.files import data_digest

MOST_SHARDS = 10_000


@dataclass(frozen=True)
class Sharding:
    """What `--shard K/N` asks for."""

    number: int
    of: int
    seconds: Mapping[str, float] = field(default_factory=dict)  # by the name of a folder in the outdir


class Shard(NamedTuple):
    number: int
    of: int
    split: str  # a digest of all the parts: shards that agree on it are disjoint, and cover the selection
    targets: list[str]  # of the whole selection


def split(names: Iterable[str], seconds: Mapping[str, float], parts: int) -> list[list[str]]:
    """The longest goes first, each to the part that has least. One whose time is not known counts as a usual one."""
    usual = statistics.median(seconds.values()) if seconds else 1.0
    shards: list[list[str]] = [[] for _ in range(parts)]
    loads = [(0.0, 0, index) for index in range(parts)]
    for name in sorted(set(names), key=lambda name: (-seconds.get(name, usual), name)):
        load, size, index = loads[0]
        shards[index].append(name)
        heapq.heapreplace(loads, (load + seconds.get(name, usual), size + 1, index))
    return shards


def take(sharding: Sharding, folders: Mapping[str, set[str]], targets: Iterable[str]) -> tuple[set[str], Shard]:
    """Return one shard's names. `folders` holds each name's folders in the outdir."""
    seconds = {
        name: sum(sharding.seconds[folder] for folder in sorted(known))
        for name, own in folders.items()
        if (known := own & sharding.seconds.keys())
    }
    shards = split(folders, seconds, sharding.of)
    digest = data_digest(list(map(sorted, shards)))[:16]
    return set(shards[sharding.number - 1]), Shard(sharding.number, sharding.of, digest, sorted(set(targets)))
