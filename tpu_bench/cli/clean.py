"""`tpu-bench clean`"""

from __future__ import annotations

import argparse
import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

from tpu_bench.cli import flags
from tpu_bench.cli.output import report_broken
from tpu_bench.data.layout import REFERENCES
from tpu_bench.engine.lock import locked_outdir
from tpu_bench.errors import InputError, short_path, size_text
from tpu_bench.pipeline import values
from tpu_bench.pipeline.clean import data_folders, old_runs, workdirs
from tpu_bench.system.files import STATE_FOLDER
from tpu_bench.tree import Selection
from tpu_bench.tree.sources import user_cache


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no selection, it deletes every workdir that tpu-bench made. Tables and the history stay."
    parser.add_argument("--data", action="store_true", help="also delete the zoo's LMDB databases")
    parser.add_argument("--references", action="store_true", help="also delete every model's kept reference outputs")
    parser.add_argument("--downloads", action="store_true", help="also delete this user's downloads, for all zoos")
    parser.add_argument(
        "--history",
        metavar="KEEP",
        type=flags.typed(lambda text: 0 if text == "0" else values.count(text)),
        help="instead, delete runs: all but the newest KEEP and those with a tag; with MODEL, only its own",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
    flags.add_selection_flags(parser)


def main(args: argparse.Namespace) -> int:
    options = flags.options_from(args)
    zoo = (tree := options.tree()).zoo
    is_narrowed = options.selection() != Selection() or bool(options.target)
    if args.references and (is_narrowed or args.history is not None):
        raise InputError("--references deletes every model's; for some, use `precision MODEL --renew-references`")
    selected = tree.select(options.selection(whole_zoo_by_default=True)) if is_narrowed else None
    is_ours = (zoo.outdir / STATE_FOLDER).is_dir()
    with locked_outdir(zoo.outdir, "clean") if is_ours and not args.dry_run else nullcontext():
        if args.history is not None:
            folders = old_runs(options.history().runs, args.history, selected, options)
        else:
            folders = workdirs(zoo.outdir, selected) + (data_folders(zoo.data_dir) if args.data else [])
            folders += data_folders(zoo.data_dir / REFERENCES) if args.references else []
            folders += [user_cache() / "downloads"] if args.downloads else []
        total = sum(_delete(folder, args.dry_run) for folder in folders if folder.is_dir() and not folder.is_symlink())
    print(f"{'would free' if args.dry_run else 'freed'} {size_text(total)}")
    return report_broken(selected.broken if selected else {})


def _delete(folder: Path, dry_run: bool) -> int:
    size = sum(os.lstat(f"{parent}/{name}").st_size for parent, _, names in os.walk(folder) for name in names)
    if not dry_run:
        shutil.rmtree(folder)
        with suppress(OSError):
            folder.parent.rmdir()  # if that was its last target
    print(f"{'would delete' if dry_run else 'deleted'} {short_path(folder)} ({size_text(size)})")
    return size
