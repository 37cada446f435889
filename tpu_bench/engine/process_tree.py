"""Finds all the processes that a step started, sums their memory, and kills them."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

_TABLE_TTL = 0.09


class _ProcessTable:
    """The children of each process. All steps share one recent scan, and a scan reads only new processes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._expires = 0.0
        self._parents: dict[int, tuple[int, int]] = {}  # its parent, and its session, in which an orphan stays
        self._children: dict[int, set[int]] = {}

    def children(self, fresh: bool) -> dict[int, set[int]]:
        with self._lock:
            if fresh or time.monotonic() > self._expires:
                known, self._parents = {} if fresh else self._parents, {}
                self._children = defaultdict(set)
                for pid in psutil.pids():
                    try:
                        self._parents[pid] = known.get(pid) or (psutil.Process(pid).ppid(), os.getsid(pid))
                    except (psutil.Error, OSError):
                        continue
                    for parent in self._parents[pid]:
                        self._children[parent].add(pid)
                self._expires = time.monotonic() + _TABLE_TTL
            return self._children


_table = _ProcessTable()


def members(leader: int, fresh: bool = False) -> set[int]:
    children = _table.children(fresh)
    found, pending = {leader}, [leader]
    while pending:
        new = children.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def resident_memory(leader: int) -> int:
    total = 0
    for pid in members(leader):
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total


def marked(variable: str, value: str | None = None) -> set[int]:
    """Return the processes that inherited a variable: a daemon leaves its session, but keeps its environment."""
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            inherited = psutil.Process(pid).environ().get(variable)
            if inherited is not None and value in (None, inherited):
                found.add(pid)
    return found


def send(pids: Iterable[int], number: signal.Signals) -> None:
    """A negative id stands for a process group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_marked(variable: str, value: str | None = None) -> None:
    """Repeat until none is left, since they may fork meanwhile. One stuck in a driver is given up on."""
    deadline = time.monotonic() + 5
    while (pids := marked(variable, value)) and time.monotonic() < deadline:
        send(pids, signal.SIGKILL)
        time.sleep(0.005)
