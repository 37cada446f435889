"""The `download` step for a model of the Hugging Face Hub: fetches what it takes of one commit."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath

from filelock import FileLock
from huggingface_hub import HfApi, hf_hub_download

from tpu_bench.data import SNAPSHOT_LISTING, SnapshotArgs
from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError, InputError
from tpu_bench.system.files import file_digest, read_json, write_json

_DESCRIPTIONS = (".json", ".txt", ".model", ".py", ".tiktoken", ".spm", ".codes")


def commit_of(repository: str, revision: str | None) -> str:
    with _explaining(repository):
        return str(HfApi().model_info(repository, revision=revision).sha)


def download(args: SnapshotArgs) -> None:
    """It also mends a file that was changed here, since the commit is all that a config says of the model."""
    listing, folder = args.folder.with_name(SNAPSHOT_LISTING), args.folder
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(".lock")):
        known = read_json(listing) if listing.exists() else {}
        intact = {x for x, digest in known.items() if (folder / x).is_file() and file_digest(folder / x) == digest}
        for stray in [x for x in folder.rglob("*") if x.is_file() and str(x.relative_to(folder)) not in intact]:
            stray.unlink()
        if known and intact == known.keys():
            return
        scratch = folder.with_name(".partial")
        with _explaining(args.repository):
            about = HfApi().model_info(args.repository, revision=args.revision)
            names = _wanted([each.rfilename for each in about.siblings or ()], args.repository)
            for done, name in enumerate(names):
                report_progress(done, len(names), "files")
                if name not in intact:
                    hf_hub_download(args.repository, name, revision=args.revision, local_dir=scratch)
                    (folder / name).parent.mkdir(exist_ok=True)
                    (scratch / name).replace(folder / name)
        shutil.rmtree(scratch, ignore_errors=True)
        write_json(listing, {name: file_digest(folder / name) for name in names})


def _wanted(names: Sequence[str], repository: str) -> list[str]:
    """A repository often has its weights in several formats."""
    top = [name for name in names if "/" not in name]
    weights = [x for x in top if x.startswith("model") and x.endswith(".safetensors")]
    weights = weights or [x for x in top if x.startswith("pytorch_model") and x.endswith(".bin")]
    if "config.json" not in top or not weights:
        files = [name for name in names if name.endswith((".onnx", ".tflite"))]
        advice = (
            f"; for its {files[0]}, give `model: {{hub: ..., file: ..., revision: ..., sha256: ...}}`" if files else ""
        )
        raise InputError(f"{repository} has no config.json with PyTorch weights beside it{advice}")
    described = [name for name in top if PurePosixPath(name).suffix in _DESCRIPTIONS]
    return [*described, *(name for name in names if name == "1_Pooling/config.json"), *weights]


@contextmanager
def _explaining(repository: str) -> Iterator[None]:
    try:
        yield
    except BenchError:
        raise
    except Exception as error:  # its HTTP client's errors share no base class with ours
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if status in (401, 403, 404):
            message = f"HTTP {status}; check the id and the revision. A private or gated model takes HF_TOKEN"
            raise InputError(f"cannot get {repository} from the Hub: {message}") from error
        raise BenchError(f"cannot get {repository} from the Hub: {cause}") from error
