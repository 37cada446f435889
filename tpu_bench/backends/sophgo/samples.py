"""Writes a portable case's calibration data as the `.npz` files that TPU-MLIR reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from tpu_bench.backends.batches import stacked
from tpu_bench.backends.sophgo.portable import SamplesArgs
from tpu_bench.data.database import Database
from tpu_bench.models.feed import load_feed
from tpu_bench.models.session import inputs_in
from tpu_bench.system.files import atomic_write, write_text


def write_samples(args: SamplesArgs) -> None:
    """With nothing to calibrate on, the batch that is timed serves to validate the build."""
    inputs, calibration = inputs_in(args.model.facts), args.model.calibration
    batches = stacked(Database(calibration).samples(), inputs) if calibration else [load_feed(args.model.facts).arrays]
    files = []
    for index, arrays in enumerate(batches):
        files.append(args.listing.with_name(f"{index}.npz"))
        named: dict[str, Any] = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
        with atomic_write(files[-1], durable=False) as partial:
            np.savez(partial, **named)
    write_text(args.listing, "".join(f"{file}\n" for file in files))
