"""The files of a database's folder. Planning needs their names without loading LMDB."""

from __future__ import annotations

from pathlib import Path

FORMAT_VERSION = 1
PIXELS_VERSION = 2  # of one with `store: pixels`, which a reader of format 1 would not normalise

DATA_FILE = "data.mdb"
DIGESTS_FILE = "digests.txt"
INFO_FILE = "info.yaml"

REFERENCES = "references"  # the folder of kept outputs, beside the databases, and the title of the step that fills it


def database_files(folder: Path) -> list[Path]:
    return [folder / name for name in (INFO_FILE, DIGESTS_FILE, DATA_FILE)]
