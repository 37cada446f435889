"""Past each stated limit the answer is a message, within a few seconds of CPU and a cap on memory."""

import io
import os
import struct
import zipfile
import zlib

import numpy as np
import pytest

import llm
import toy
import toy_text
from tpu_bench.system.files import GIB, MIB

pytestmark = pytest.mark.thorough


def refusal(zoo, *args, code=2):
    """The cap holds for each process, the steps' too. Libraries reserve memory for each thread, so they get one."""
    zoo.env |= {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    capped = ["sh", "-c", f'ulimit -d {600 * 1024}; ulimit -t 20; exec "$@"', "-"]
    return zoo.error(*args, prefix=capped, code=code)


def huge(zoo, name, start=b""):
    """It takes no room on the disk."""
    os.truncate(zoo.write(name, start), 3 * GIB)
    return name


def test_files_that_the_client_reads(zoo):
    toy.add_case(zoo)
    assert "limit of 4 MiB" in refusal(zoo, "list", "--list", huge(zoo, "list.txt"))
    assert "limit of 4 MiB" in refusal(zoo, "list", "--list", "/dev/zero")
    assert "limit of 64 MiB" in refusal(zoo, "compare", huge(zoo, "stats.csv"), "stats.csv")
    assert "limit of 1024 MiB" in refusal(zoo, "report", huge(zoo, "old/run.json"))
    assert "limit of 16 MiB" in refusal(zoo, "assert", "final_loss", huge(zoo, "metrics.jsonl", b"{ "), 1)
    zoo.write("logs/trainer.0.log", "")
    assert "limit of 16 MiB" in refusal(zoo, "parity", os.path.dirname(huge(zoo, "logs/trainerstand.log", b"ab")))
    huge(zoo, "toy/config.yaml")
    assert "limit of 1 MiB" in refusal(zoo, "list")


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        ("x: " + "[" * 100_000, "32 levels"),
        (
            "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
            "100,000 values",
        ),
        ("a0: x\nname: $(a40)\n" + "".join(f"a{n + 1}: $(a{n})$(a{n})\n" for n in range(40)), "past the limit of"),
        ("a0: x\nname: $(a900)\n" + "".join(f"a{n + 1}: $(a{n})\n" for n in range(900)), "limit of 100"),
    ],
    ids=["nesting", "aliases", "doubling", "chain"],
)
def test_configs_that_blow_up(zoo, config, limit):
    zoo.write("m/config.yaml", f"onnx: m.onnx\n{config}")
    assert limit in refusal(zoo, "list")


def test_load_tests(zoo):
    def refused(**keys):
        zoo.case(".", **llm.config(1, plugin="dummy_plugin", **keys))
        return refusal(zoo, "load")

    assert "limit of 1024 MiB" in refused(dataset={"file": huge(zoo, "prompts.jsonl")})
    assert "limit of 256 MiB" in refused(load={"trace": huge(zoo, "trace.csv")})
    assert "limit of 128 MiB" in refused(tokenizer=huge(zoo, "tokenizer.json"))
    assert "limit of 5,000,000 requests" in refused(load={"rate": 1e9})
    assert "at most 100,000" in refused(load={"concurrency": 10**9})


def test_data_sets(zoo):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    toy.add_scored_case(zoo, count=1)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    zoo.write("images/0.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"") + chunk(b"IEND", b""))
    assert "limit of 100,000,000 pixels" in refusal(zoo, "lmdb")
    os.truncate(zoo.root / "images/val.txt", 300 * MIB)
    assert "limit of 256 MiB" in refusal(zoo, "lmdb")
    (zoo.root / "images/val.txt").rename(zoo.root / "images/instances.json")
    os.truncate(zoo.root / "images/instances.json", 600 * MIB)
    assert "limit of 512 MiB" in refusal(zoo, "lmdb")
    toy_text.add_case(zoo, "")
    os.truncate(zoo.root / "text/dev.tsv", 300 * MIB)
    assert "limit of 256 MiB" in refusal(zoo, "lmdb", "text")


def test_arrays_that_claim_to_be_huge(zoo):
    toy.add_case(zoo, input={"preprocess": "arrays", "source": "$(root)/arrays"})
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (GIB,)}
    )
    zoo.write("arrays/a.npy", header.getvalue())
    assert "a.npy: " in (error := refusal(zoo, "lmdb")) and "limit of 1 GiB" in error
    with zipfile.ZipFile(zoo.root / "arrays/a.npy", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "limit of 1 GiB" in refusal(zoo, "lmdb")


def test_models_and_commands(zoo):
    toy.add_case(zoo)
    os.truncate(file := zoo.root / "toy/model.onnx", 2 * GIB)
    assert "limit for one file is 2 GiB" in refusal(zoo, "build")
    assert "limit for one file is 2 GiB" in refusal(zoo, "init", file, "--name", "other")
    zoo.case("loud", commands={"run": [{"command": "yes", "metrics": {"x": {"regex": "(1)"}}}]})
    assert "limit of 128 MiB" in refusal(zoo, "run", "loud", code=1)
    (zoo.out / "loud/cpu/run-1.log").unlink()
