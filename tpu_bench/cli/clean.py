"""`tpu-bench clean`"""

from __future__ import annotations

import argparse
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from tpu_bench.cli import flags, values
from tpu_bench.cli.output import report_broken
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.lock import locked_outdir
from tpu_bench.errors import short_path, size_text
from tpu_bench.results.history import RUNS_FOLDER, runs_in
from tpu_bench.system.files import STATE_FOLDER
from tpu_bench.tree import Selected, Selection
from tpu_bench.tree.sources import user_cache

_DATABASE_NAME = re.compile(r"(\.partial\.)?[0-9a-f]{32}")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no selection, it deletes every workdir that tpu-bench made. Tables and the history stay."
    parser.add_argument("--data", action="store_true", help="also delete the zoo's LMDB databases")
    parser.add_argument("--downloads", action="store_true", help="also delete this user's downloads, for all zoos")
    parser.add_argument(
        "--history",
        metavar="KEEP",
        type=lambda text: 0 if text == "0" else values.count(text),
        help="instead, delete all runs but the newest KEEP and those with a tag",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    flags.add_selection_flags(parser)


def main(args: argparse.Namespace) -> int:
    tree = flags.tree_from(args)
    zoo = tree.zoo
    narrowed = flags.selection_from(args) != Selection() or bool(args.target)
    selected = tree.select(flags.selection_from(args, whole_zoo_by_default=True)) if narrowed else Selected()
    is_ours = (zoo.outdir / STATE_FOLDER).is_dir()
    with locked_outdir(zoo.outdir, "clean") if is_ours and not args.dry_run else nullcontext():
        # The outdir may hold other people's files, so only folders that steps ran in are ours to delete.
        steps = (step for step in Cache(zoo.outdir).known_steps() if not os.path.isabs(step))
        made = {(zoo.outdir / step).parent for step in steps} - {zoo.outdir}
        folders = sorted(made.intersection(case.workdir for case in selected.cases) if narrowed else made)
        folders += _databases(zoo.data_dir) if args.data else []
        folders += [user_cache() / "downloads"] if args.downloads else []
        if args.history is not None:
            runs = runs_in(zoo.outdir / RUNS_FOLDER)
            folders = [run.folder for run in runs[: max(0, len(runs) - args.history)] if not run.tags]
        total = sum(_delete(folder, args.dry_run) for folder in folders if folder.is_dir() and not folder.is_symlink())
    print(f"{'would free' if args.dry_run else 'freed'} {size_text(total)}")
    return report_broken(selected.broken)


def _databases(data_dir: Path) -> Iterator[Path]:
    return (folder for folder in sorted(data_dir.glob("*")) if _DATABASE_NAME.fullmatch(folder.name))


def _delete(folder: Path, dry_run: bool) -> int:
    size = sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
    if not dry_run:
        shutil.rmtree(folder)
        with suppress(OSError):
            folder.parent.rmdir()  # if that was its last target
    print(f"{'would delete' if dry_run else 'deleted'} {short_path(folder)} ({size_text(size)})")
    return size
