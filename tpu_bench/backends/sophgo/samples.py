"""Writes a portable case's data for calibration and validation as the `.npz` files that TPU-MLIR reads."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from tpu_bench.backends.batches import stacked
from tpu_bench.backends.sophgo.portable import SamplesArgs
from tpu_bench.data.database import Database
from tpu_bench.models.feed import load_feed
from tpu_bench.models.session import Arrays, inputs_in
from tpu_bench.system.files import atomic_write, write_text


def write_samples(args: SamplesArgs) -> None:
    inputs, calibration = inputs_in(args.model.facts), args.model.calibration

    def save(file: Path, arrays: Arrays) -> Path:
        named: dict[str, Any] = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
        with atomic_write(file, durable=False) as partial:
            np.savez(partial, **named)
        return file

    batches = stacked(Database(calibration).samples(), inputs) if calibration else ()
    files = [save(args.listing.with_name(f"{index}.npz"), arrays) for index, arrays in enumerate(batches)]
    write_text(args.listing, "".join(f"{file}\n" for file in files))
    if (feed := load_feed(args.model.facts)).is_real or not calibration:
        print(f"validating on {feed.text}")
        save(args.example, feed.arrays)
    else:  # INT8 would not pass on noise
        print("validating on the first batch of the calibration")
        save(args.example, next(stacked(Database(calibration).samples(), inputs)))
