"""The files that a step touched."""

from __future__ import annotations

from dataclasses import dataclass, field

from tpu_bench.engine.programs import files_of, find_program


@dataclass
class Footprint:
    """All paths are absolute."""

    read: set[str] = field(default_factory=set)  # before the step wrote them, if it did
    executed: set[str] = field(default_factory=set)
    probed: set[str] = field(default_factory=set)  # looked at, but not opened
    missing: set[str] = field(default_factory=set)  # looked for in vain
    listed: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)  # also made, moved or removed
    moved_in: set[str] = field(default_factory=set)  # all that lies below these counts as written
    touched: set[str] = field(default_factory=set)  # appended to, linked, or given another mode or time
    resolved: dict[str, str] = field(default_factory=dict)  # what a path was opened as, where links led elsewhere
    programs: set[str] = field(default_factory=set)  # names that PATH decides
    doubt: str = ""  # why this may not be all
    uses_ptrace: bool = False


def of_named_programs(names: tuple[str, ...], path: str) -> Footprint:
    """Guess from a command's words. What those programs start in turn is not seen."""
    found = [file for name in names if (file := find_program(name, path))]
    read = {each for file in found for each in files_of(file)}
    return Footprint(read=read, executed=set(found), programs={name for name in names if "/" not in name})
