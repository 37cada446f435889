"""`assert` on a file of 1 GB against a small one; `parity` on 64 logs of 100,000 steps against reading them."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from common import TPU_BENCH, announce, compare, run

BARE = "import sys\nfor name in sys.argv[1:]:\n    for line in open(name): line.split(',')"


def assertions(folder: Path) -> None:
    lines = "".join(json.dumps({"step": float(step), "learning/loss": 1 / (step + 1)}) + "\n" for step in range(100))
    (small := folder / "small.jsonl").write_text(lines)
    with (large := folder / "large.jsonl").open("w") as file:
        while file.tell() < 1e9:
            file.write(lines * 1000)
    for measure, unit in (("seconds", "s"), ("megabytes", "MB")):
        costs = (
            lambda file=file, measure=measure: getattr(run(TPU_BENCH, "assert", "final_loss", file, 1), measure)
            for file in (large, small)
        )
        compare(f"assert, 1 GB to 5 kB, in {measure}", *costs, 9, unit)
    large.unlink()


def parity(folder: Path) -> None:
    line = "Epoch: {}, Step: {}, Time: 1.52, Loss: {:.6f}, Accuracy: 0.51, Test Loss: 0.70, Test Accuracy: 0.50\n"
    text = "".join(line.format(step // 1000, step, 1 / (step + 1)) for step in range(100_000))
    logs = [folder / name for name in ("trainerstand.log", *(f"trainer.{number}.log" for number in range(64)))]
    for log in logs:
        log.write_text(text)
    ours, bare = run(TPU_BENCH, "parity", folder, "--atol", 0), run(sys.executable, "-c", BARE, *logs)
    print(f"parity, to splitting the lines: {ours.seconds / bare.seconds:.1f}x; {ours}")


if __name__ == "__main__":
    announce(["assert", "parity"])
    with tempfile.TemporaryDirectory() as scratch:
        assertions(Path(scratch))
        parity(Path(scratch))
