"""The `lmdb` step: decodes and preprocesses a data set into a database."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from tpu_bench.data import PREPROCESSORS, PrepareArgs, image
from tpu_bench.data.database import Writer, pack
from tpu_bench.data.datasets import Dataset, Entry, evenly_spaced
from tpu_bench.data.layout import DATA_FILE, DIGESTS_FILE, FORMAT_VERSION, INFO_FILE, PIXELS_VERSION
from tpu_bench.data.parallel import in_parallel
from tpu_bench.engine.child import report_input, report_progress
from tpu_bench.errors import BenchError, InputError, Location, size_text
from tpu_bench.registry import Registry
from tpu_bench.system.files import data_digest, file_digest, write_text
from tpu_bench.system.python_files import python_name


def prepare(args: PrepareArgs) -> None:
    database, options = args.folder, args.options
    dataset = PREPROCESSORS.get(options["preprocess"]).open_dataset(args.location, options)
    entries = dataset.entries
    _check_labels(dataset, options.get("classes"))
    report_outside_files(dataset, entries)
    if args.pick:
        wanted = min(args.pick, max(1, len(entries) // 2)) if args.hold_out else args.pick
        entries = [entries[index] for index in evenly_spaced(len(entries), wanted)]
    digests = list(in_parallel(lambda entry: hashlib.sha256(dataset.read(entry.name)).hexdigest()[:32], entries))
    tokenizer = file_digest(options["tokenizer"]) if "tokenizer" in options else None
    labels = [entry[:2] for entry in entries]
    made_from = data_digest([FORMAT_VERSION, args.tool, options, tokenizer, labels, dataset.facts, digests])

    database.parent.mkdir(parents=True, exist_ok=True)
    # Other outdirs share the data folder.
    with FileLock(database.with_name(f".{database.name}.lock")):
        is_ours = not (Registry.has_given_plugin or python_name(options["preprocess"]))  # `made_from` lacks their code
        if is_ours and _is_current(database, made_from):
            print(f"{database} is up to date")
            return
        partial = database.with_name(f".partial.{database.name}")
        shutil.rmtree(partial, ignore_errors=True)
        (database / INFO_FILE).unlink(missing_ok=True)
        shutil.rmtree(database, ignore_errors=True)
        partial.mkdir()
        try:
            _convert_all(dataset, entries, options, partial)
            write_text(partial / DIGESTS_FILE, "\n".join([*digests, ""]))
            info = {
                "version": PIXELS_VERSION if image.stores_pixels(options) else FORMAT_VERSION,
                "count": len(entries),
                "origin": str(dataset.origin),
                **dataset.facts,
                "input": options,
                "made_from": made_from,
                "sha256": _file_digests(partial),
            }
            write_text(partial / INFO_FILE, yaml.safe_dump(info, sort_keys=False))
            partial.rename(database)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    print(f"wrote {len(entries)} samples to {database}")


def report_outside_files(dataset: Dataset, entries: list[Entry]) -> None:
    for name in (entry.name for entry in entries if Path(entry.name).is_absolute() or ".." in entry.name):
        report_input(str(dataset.origin / name))


def _check_labels(dataset: Dataset, classes: int | None) -> None:
    for entry in dataset.entries:
        if classes and isinstance(entry.label, int) and entry.label >= classes:
            message = f"the label {entry.label} of {entry.name} is out of range: the classes are 0 to {classes - 1}"
            raise InputError(message, entry.where or Location(str(dataset.origin)))


def _file_digests(database: Path) -> dict[str, str]:
    return {name: file_digest(database / name) for name in (DATA_FILE, DIGESTS_FILE)}


def _is_current(database: Path, made_from: str) -> bool:
    try:
        info = yaml.safe_load((database / INFO_FILE).read_bytes())
        return bool(info["made_from"] == made_from and info["sha256"] == _file_digests(database))
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        return False


def _convert_all(dataset: Dataset, entries: list[Entry], options: Mapping[str, Any], folder: Path) -> None:
    to_store = image.pixels if image.stores_pixels(options) else PREPROCESSORS.get(options["preprocess"]).convert

    def convert(entry: Entry) -> tuple[str, bytes]:
        try:
            return entry.name, pack(to_store(dataset.read(entry.name), options), entry.label)
        except InputError as error:
            raise InputError(error.message, error.where or Location(str(dataset.origin / entry.name))) from error

    needed, free = len(convert(entries[0])[1]) * len(entries), shutil.disk_usage(folder).free
    if needed > free:
        message = f"the database needs about {size_text(needed)}, but {size_text(free)} is free; set `data_dir`"
        raise BenchError(message, Location(str(folder.parent)))
    writer = Writer(folder)
    for name, message_bytes in in_parallel(convert, entries):
        writer.put(name, message_bytes)
        report_progress(writer.count, len(entries), "samples")
    writer.close()
