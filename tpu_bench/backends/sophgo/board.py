"""The machine that holds the chip: this one, or one reached over the system's `ssh`."""

from __future__ import annotations

import os
import platform
import re
import resource
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from tpu_bench.errors import BenchError
from tpu_bench.system.files import data_digest, file_digest

_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=5", "ServerAliveCountMax=4")
_REMOTE_FOLDER = ".cache/tpu-bench"
# A command over ssh reads no profile, which is where the vendor's packages add this.
_VENDOR_PROGRAMS = "/opt/sophon/libsophon-current/bin"
# Ends the command when the connection does, so that it cannot disturb the next timing. The last line tells
# its exit code from ssh's own 255.
_SUPERVISED = """exec 3<&0; {command} </dev/null 2>&1 & job=$!
(read line <&3; kill -9 $job) >/dev/null 2>&1 & guard=$!
wait $job; code=$?; kill $guard 2>/dev/null; echo; echo "exit code on the board: $code\""""
_EXIT_LINE = re.compile(rb"exit code on the board: (\d+)")


class Finished(NamedTuple):
    code: int
    cpu_usage: float | None = None


class LocalBoard:
    def place(self, files: Sequence[Path]) -> str:
        """Return the folder in which the board sees these files, which lie in one folder here."""
        return str(files[0].parent)

    def run(self, arguments: Sequence[str], log: Path) -> Finished:
        """Append a program's output to a log, and measure its share of a core during its first second."""
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        with log.open("ab") as output:
            process = subprocess.Popen(arguments, stdout=output, stderr=subprocess.STDOUT)
        try:
            process.wait(timeout=1)
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
        except subprocess.TimeoutExpired:
            cpu = sum(psutil.Process(process.pid).cpu_times()[:2])
        usage = cpu / (time.monotonic() - started)
        return Finished(process.wait(), usage)


class SshBoard:
    """The board needs a POSIX shell and `sha256sum`, and no Python."""

    def __init__(self, address: str, env_names: Sequence[str] = ()) -> None:
        self.address = address
        self._env: Mapping[str, str] = {name: os.environ[name] for name in env_names if name in os.environ}

    def command(self, script: str) -> list[str]:
        """Return the arguments that run a shell script on the board."""
        address = f"ssh://{self.address}" if re.fullmatch(r"[^:/]+:\d+", self.address) else self.address
        exports = "".join(f"export {shlex.quote(f'{name}={value}')}; " for name, value in self._env.items())
        script = f'{exports}PATH="$PATH:{_VENDOR_PROGRAMS}"; {script}'
        ssh = shlex.split(os.environ.get("TPU_BENCH_SSH") or "ssh")
        return [*ssh, "-T", *(f"-o{option}" for option in _SSH_OPTIONS), "--", address, f"sh -c {shlex.quote(script)}"]

    def place(self, files: Sequence[Path]) -> str:
        folder = f"{_REMOTE_FOLDER}/{data_digest([platform.node(), str(files[0].parent)])[:16]}"
        names = [shlex.quote(f"./{file.name}") for file in files]
        listing = self._ask(f"mkdir -p {folder} && cd {folder} && {{ sha256sum {' '.join(names)} 2>/dev/null; true; }}")
        for file, name in zip(files, names, strict=True):
            if f"{(digest := file_digest(file))}  ./{file.name}" not in listing.splitlines():
                print(f"copying {file.name} to {self.address}", flush=True)
                is_whole = f'[ "$(sha256sum <.partial)" = "{digest}  -" ]'
                self._ask(f"cd {folder} && cat >.partial && {is_whole} && mv .partial {name}", upload=file)
        return folder

    def run(self, arguments: Sequence[str], log: Path) -> Finished:
        script = _SUPERVISED.format(command=shlex.join(arguments))
        with log.open("a+b") as output:
            start = output.tell()
            with subprocess.Popen(self.command(script), stdin=subprocess.PIPE, stdout=output, stderr=output) as ssh:
                ssh.wait()  # before its input is closed, which would end the command
            output.seek(max(start, output.seek(0, os.SEEK_END) - 4096))
            tail = output.read()
        if match := _EXIT_LINE.search(tail):
            return Finished(int(match[1]))
        raise BenchError(f"the connection to {self.address} was lost (ssh's exit code was {ssh.returncode})")

    def _ask(self, script: str, upload: Path | None = None) -> str:
        with open(upload or os.devnull, "rb") as source:
            ssh = subprocess.run(self.command(script), stdin=source, capture_output=True, text=True, errors="replace")
        if ssh.returncode:
            what = f"copy {upload.name} to" if upload else "reach"
            cause = ssh.stderr.strip().rpartition("\n")[2] or f"exit code {ssh.returncode}"
            raise BenchError(f"cannot {what} {self.address}: {cause}")
        return ssh.stdout
