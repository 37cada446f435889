"""Drives the real command line over small zoos."""

import csv
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
import yaml

PROJECT = Path(__file__).resolve().parent.parent
FIXTURES = PROJECT / "tests" / "fixtures"
TPU_BENCH = [sys.executable, "-m", "tpu_bench"]


def shared(name):
    """Return reference material that lies beside the checkout, or skip."""
    path = PROJECT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {' and '.join(missing)}")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Zoo:
    def __init__(self, root, config="default_target: cpu\n", **env):
        self.root = root
        self.command = TPU_BENCH
        self.out = root / "output"
        self.env = {**os.environ, **{name: str(value) for name, value in env.items()}}
        root.mkdir(parents=True, exist_ok=True)
        if config is not None:
            self.write("config.yaml", config)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def case(self, folder, **keys):
        return self.write(f"{folder}/config.yaml", yaml.safe_dump(keys, sort_keys=False, width=10_000))

    def program(self, name, script):
        """Put a program on the PATH of later commands."""
        self.write(f".bin/{name}", script).chmod(0o755)
        if not self.env["PATH"].startswith(f"{self.root}/.bin:"):
            self.env["PATH"] = f"{self.root}/.bin:{self.env['PATH']}"

    def start(self, *args, cwd=".", prefix=(), **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
        command = [*prefix, *self.command, *map(str, args)]
        return subprocess.Popen(command, cwd=self.root / cwd, env=self.env, **(pipes | options))

    def run(self, *args, code=0, **options):
        process = self.start(*args, **options)
        try:
            stdout, stderr = process.communicate(timeout=1500)
        finally:
            process.kill()
        assert process.returncode == code, stdout + stderr
        assert "a bug in tpu-bench" not in stderr
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def error(self, *args, code=2, **options):
        return self.run(*args, code=code, **options).stderr

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def names(self, *args, **options):
        return [line.split()[0] for line in self.run("list", *args, **options).stdout.splitlines()]

    def values(self, *args):
        """Return the first selected case's expanded values."""
        return {key: entry["value"] for key, entry in self.json("show", *args)[0]["values"].items()}

    def steps(self, *args, **options):
        return {step["id"]: step for step in self.json(*args, **options)["steps"]}

    def ran(self, *args, **options):
        """Return the titles of the steps that were not cached."""
        needs("strace")
        steps = self.steps(*args, **options).values()
        return sorted(step["id"].rpartition("/")[2] for step in steps if step["status"] != "cached")

    def table(self, name="stats"):
        with open(self.out / f"{name}.csv", newline="") as file:
            return list(csv.DictReader(file))
