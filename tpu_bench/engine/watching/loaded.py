"""A built-in step declares its data and its programs, so it can say by itself what else it depends on."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TypeGuard


def loaded_here() -> dict[str, list[str]]:
    """Return the modules and libraries of this process, and the folders in which a new one could take their place."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        mapped = (line.rstrip("\n").removesuffix(" (deleted)").split(maxsplit=5) for line in maps)
        files += [fields[5] for fields in mapped if "x" in fields[1] and len(fields) > 5]
    files += [sys.executable, "/etc/ld.so.cache"]
    folders = [*sys.path, *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    return {
        "read": [file for file in set(filter(_is_absolute, files)) if os.path.exists(file)],
        "listed": list(filter(_is_absolute, folders)),
    }


def _is_absolute(path: object) -> TypeGuard[str]:
    return isinstance(path, str) and os.path.isabs(path)
