"""Checks that a file which one machine made is the same file where the next one uses it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from tpu_bench.engine.cache import Cache
from tpu_bench.engine.step import Step


class Products:
    def __init__(self, cache: Cache) -> None:
        self._cache, self._contents = cache, cache.contents
        self._uncached: dict[str, list[str]] = {}  # the outputs of steps that the cache keeps no record of
        self._digests: dict[str, str] = {}  # where the cache has none, or an outdated one

    def expected(self, step: Step) -> dict[str, str]:
        """Return the digests of what the steps that it needs have made."""
        digests: dict[str, str] = {}
        for need in self._cache.used_steps(step):
            digests |= self._cache.outputs(need) | dict.fromkeys(self._uncached.get(need, ()), "")
        return {
            path: self._digests.get(path, digest)
            for path, digest in digests.items()
            if not self._contents.is_cleared(path) and not os.path.isdir(path)  # a folder may be in use by another step
        }

    def take(self, step: Step, made: Mapping[str, tuple[str, str]], used: Iterable[str], timeout: float) -> str:
        """Note what a step made. Return a file that is something else here, if there is one."""
        for path, (stamp, digest) in made.items():
            self._contents.learn(path, stamp, digest)
            if not self._contents.wait_for_digest(path, digest, timeout):
                return path
            self._digests.pop(path, None)
        if not step.cacheable:
            self._uncached[step.id] = list(made)
            self._digests |= {path: digest for path, (_, digest) in made.items()}
        if step.zoo_root or step.programs:  # a user's command may rewrite what it was given
            self._digests |= {path: self._contents.digest(path) for path in used}
        return ""
