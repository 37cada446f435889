"""`tpu-bench init`"""

from __future__ import annotations

import argparse
import os
import re
import shlex
from pathlib import Path

from tpu_bench.cli import starters
from tpu_bench.cli.output import report_written
from tpu_bench.errors import InputError, note, warn
from tpu_bench.tree import model_source
from tpu_bench.tree.loader import Node
from tpu_bench.tree.root import find_root, given_root
from tpu_bench.tree.zoo import Zoo

USAGE = "[DIR | MODEL | --hub ID]"
_FUNCTION = re.compile(r"(.+\.py)(?::(\w+))?", re.IGNORECASE)
_HUB_ID = re.compile(r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)/?")


def add_flags(parser: argparse.ArgumentParser) -> None:
    about = "an ONNX or .tflite file, net.py:make, or a folder that transformers saved (default: a zoo in this folder)"
    parser.add_argument("path", metavar="DIR | MODEL", nargs="?", help=about)
    parser.add_argument("--hub", metavar="ID", help="a transformers or timm model of the Hugging Face Hub")
    parser.add_argument("--revision", help="its branch, tag or commit, which is then pinned (default: main)")
    parser.add_argument("--remote-code", action="store_true", help="run the Python files that come with it")
    parser.add_argument("--data", metavar="PATH", help="the data to score it on")
    parser.add_argument("--name", help="the new case's name (default: the model's)")
    parser.add_argument("--root", metavar="DIR", help="the zoo for the new case (default: found, or started here)")


def main(args: argparse.Namespace) -> int:
    path = Path(args.path or ".").expanduser().absolute()
    is_a_repository = args.hub is not None or (
        bool(args.path) and (path / "config.json").is_file() and _has_weights(path)
    )
    if args.hub is not None and args.path:
        raise InputError("give either a path or --hub")
    if (args.revision and not args.hub) or ((args.remote_code or args.data) and not is_a_repository):
        raise InputError("--revision, --remote-code and --data go with --hub")
    if (
        is_a_repository
        or path.is_file()
        or _FUNCTION.fullmatch(path.name)
        or path.suffix.lower() in model_source.SUFFIXES
    ):
        root = given_root(args.root) if args.root else find_root(Path.cwd())
        name = args.name or (
            os.path.basename((args.hub or os.path.normpath(path)).rstrip("/")) if is_a_repository else path.stem
        )
        folder = starters.case_folder(root or Path.cwd(), name)
        files = {} if root else starters.empty_zoo(Path.cwd())
        files |= _from_repository(folder, name, path, args) if is_a_repository else _from_file(root, folder, name, path)
        advice = f"tpu-bench run {shlex.quote(name)}" + (f" --root {shlex.quote(args.root)}" if args.root else "")
    elif (as_hub := _as_hub_model(args.path or "")) and (args.name or args.root or "://" in args.path):
        raise InputError(as_hub)
    elif args.name or args.root:
        raise InputError("--name and --root go with a model: tpu-bench init MODEL.onnx")
    else:
        files = starters.empty_zoo(path := path.resolve()) | starters.example_case(path)
        advice = ("" if path == Path.cwd() else f"cd {shlex.quote(args.path)} && ") + "tpu-bench run"
        if as_hub:
            warn(f"this starts a zoo in a new folder; {as_hub}")
    report_written(*starters.write_new(files))
    print(f"next: {advice}")
    return 0


def _as_hub_model(path: str) -> str:
    """A path such as zoos/new still starts a zoo, as it always has."""
    if not (found := _HUB_ID.fullmatch(path)) or os.path.exists(found[1].partition("/")[0]):
        return ""
    return f"for the model {found[1]} of the Hugging Face Hub, run `tpu-bench init --hub {found[1]}`"


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("*.safetensors")) or any(folder.glob("pytorch_model*.bin"))


def _from_file(root: Path | None, folder: Path, name: str, path: Path) -> dict[Path, str]:
    from tpu_bench.cli.starters import from_file  # loads onnx

    if function := _FUNCTION.fullmatch(str(path)):
        return from_file.function_case(folder, name, Path(function[1]), function[2] or "make")
    default = Zoo(str(root)).default_target if root else None
    return from_file.file_case(folder, name, path, default.name if default else "cpu")


def _from_repository(folder: Path, name: str, path: Path, args: argparse.Namespace) -> dict[Path, str]:
    from tpu_bench.cli.starters.from_hub import hub_case
    from tpu_bench.data import snapshot
    from tpu_bench.stages.frameworks import snapshot_of

    if args.data and not os.path.exists(os.path.expanduser(args.data)):
        raise InputError(f"--data: {args.data} does not exist")
    model: dict[str, object] = {"folder": os.path.relpath(path, folder)}
    if args.hub is not None:
        repository = found[1] if (found := _HUB_ID.fullmatch(args.hub)) else args.hub
        model_source.REPOSITORY(Node(repository, ""), "--hub")
        model = {"hub": repository, "revision": snapshot.commit_of(repository, args.revision)}
        note(f"getting {repository} at {model['revision']}")
        snapshot.download(download := snapshot_of(model))
        path = download.folder
    model |= {"remote_code": True} if args.remote_code else {}
    return hub_case(folder, name, model, path, args.data and os.path.relpath(os.path.expanduser(args.data), folder))
