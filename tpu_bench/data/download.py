"""The `download` step: fetches one pinned file into the user's cache."""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx2
from filelock import FileLock

from tpu_bench import __version__
from tpu_bench.data import DownloadArgs
from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError
from tpu_bench.system.files import file_digest
from tpu_bench.system.redaction import redact

_PAUSES = (0.5, 1.0, 3.0)  # seconds before each retry
_TIMEOUT = 60


class _Refused(Exception):
    """A failure that a retry would not mend."""


def download(args: DownloadArgs) -> None:
    path = args.destination
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.parent / ".partial"
    with FileLock(path.parent / ".lock"):
        if path.is_file() and file_digest(path) == args.sha256:
            print(f"{path} is already here, and its sha256 is right")
            return
        for pause in (*_PAUSES, None):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                _fetch_verified(args, scratch).replace(path)
                return
            except (_Refused, OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
                origin = args.url or args.wheel or f"{args.file} from {args.hub}"
                message = f"cannot download {origin}: {(str(error).strip() or type(error).__name__).splitlines()[0]}"
                if pause is None or isinstance(error, _Refused):
                    raise BenchError(f"{message} (offline? put the file at {path})") from error
                print(redact(f"{message}; trying again"), flush=True)
                time.sleep(pause)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)


def _fetch_verified(args: DownloadArgs, scratch: Path) -> Path:
    fetch = _from_url if args.url else _from_hub if args.hub else _from_package_index
    file = fetch(args, scratch)
    if (digest := file_digest(file)) != args.sha256:
        raise OSError(f"its sha256 is {digest}, but the config pins {args.sha256}")
    return file


def _is_final(status: int) -> bool:
    return 400 <= status < 500 and status not in (408, 429)


def _from_url(args: DownloadArgs, scratch: Path) -> Path:
    file, headers = scratch / "download", {"User-Agent": f"tpu-bench/{__version__}", "Accept-Encoding": "identity"}
    with httpx2.stream("GET", args.url, headers=headers, timeout=_TIMEOUT, follow_redirects=True) as response:
        if not response.is_success:
            failure = _Refused if _is_final(response.status_code) else OSError
            raise failure(f"HTTP Error {response.status_code}: {response.reason_phrase}")
        with file.open("wb") as output:
            for block in response.iter_raw():  # the digest is that of the file as it is stored
                output.write(block)
                report_progress(output.tell(), int(response.headers.get("Content-Length", 0)), "B")
    return file


def _from_hub(args: DownloadArgs, scratch: Path) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled
    from tqdm import tqdm

    class Progress(tqdm):  # type: ignore[type-arg]
        def __init__(self, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), file=io.StringIO())

        def display(self, *_: Any, **__: Any) -> None:
            report_progress(int(self.n), int(self.total or 0), "B")

    try:
        file = hf_hub_download(args.hub, args.file, revision=args.revision, local_dir=scratch, tqdm_class=Progress)
    except Exception as error:  # its HTTP client's errors share no base class with ours
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error.__cause__, OfflineModeIsEnabled):
            raise _Refused("HF_HUB_OFFLINE is set") from error
        if isinstance(error, LocalEntryNotFoundError) and response is None:  # it has retried by itself
            raise _Refused("the Hub cannot be reached") from error
        if response is not None and response.status_code in (401, 403):
            raise _Refused(f"HTTP {response.status_code}; a private or gated model takes HF_TOKEN") from error
        is_final = isinstance(error, ValueError) or (response is not None and _is_final(response.status_code))
        raise (_Refused if is_final else OSError)(str(error) or type(error).__name__) from error
    return Path(file)


def _from_package_index(args: DownloadArgs, scratch: Path) -> Path:
    """pip knows the user's index and certificates. Wheels only, so that none of the package's code runs."""
    options = ["--no-deps", "--only-binary=:all:", "--no-input", "--disable-pip-version-check", "--dest", str(scratch)]
    if args.tag:  # the digest is one platform's, and the data is the same on all
        python, abi, platform = args.tag.split("-")
        options += ["--python-version", python.removeprefix("cp"), "--abi", abi, "--platform", platform]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, args.wheel], capture_output=True, text=True
    )
    print(redact(pip.stdout + pip.stderr), flush=True)
    if pip.returncode:  # it has retried by itself
        raise _Refused(pip.stderr.strip().rpartition("\n")[2] or f"pip exited with {pip.returncode}")
    return next(scratch.glob("*.whl"))
