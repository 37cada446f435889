"""The built-in `topk` on a tpu-perf case's `dataset:` keys, with OpenCV's resizing as such zoos expect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.compat.harness_steps import DatasetOptions
from tpu_bench.data.database import UNNAMED, Sample
from tpu_bench.data.datasets import Entry
from tpu_bench.data.image_sets import listed_in
from tpu_bench.data.parallel import in_parallel
from tpu_bench.errors import InputError, Location, import_extra
from tpu_bench.harness.samples import answers_to, within_limit
from tpu_bench.harness.scoring import score
from tpu_bench.models.session import open_session
from tpu_bench.results.record import Record


def score_dataset(record: Record, session: Mapping[str, Any], options: DatasetOptions, limit: int | None) -> Record:
    """Images are decoded as they are scored: these zoos keep no database of them."""
    dataset = listed_in(Path(options.image_label), Path(options.image_path))
    entries, limit_note = within_limit(dataset.entries, limit)
    record = record.noting(limit_note)

    def sample(entry: Entry) -> Sample:
        tensor = _preprocess(dataset.read(entry.name), options, dataset.origin / entry.name)
        return Sample(entry.name, [{UNNAMED: tensor}], entry.label)

    import_extra("cv2", "sophgo")
    record = replace(record, details={"dataset": Path(options.image_path).name})
    model = open_session(session)
    answers = answers_to(in_parallel(sample, entries), dataset.origin, model, model.inputs)
    names = [entry.name for entry in entries]
    harness, facts = {"type": "topk", **options.harness}, {"origin": dataset.origin, **dataset.facts}
    return score(record, model, harness, answers, names, facts)


def _preprocess(content: bytes, options: DatasetOptions, file: Path) -> NDArray[Any]:
    cv2 = import_extra("cv2", "sophgo")
    image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR) if content else None
    if image is None:
        raise InputError("this is not an image, or it is corrupt", Location(str(file)))
    size, crop = options.size, options.crop_dims or options.size
    height, width = (side * options.resize_dims // min(image.shape[:2]) for side in image.shape[:2])
    if crop > min(height, width):
        raise InputError(f"`dataset` crops {crop} pixels out of {min(height, width)}; raise `resize_dims`")
    top, left = round((height - crop) / 2), round((width - crop) / 2)
    image = cv2.resize(image, (width, height))[top : top + crop, left : left + crop]
    if crop != size:
        image = cv2.resize(image, (size, size))
    if options.bgr2rgb:
        image = image[:, :, ::-1]
    mean, scale = np.array(options.mean, np.float32), np.array(options.scale, np.float32)
    tensor: NDArray[Any] = (image.astype(np.float32) - mean) * scale
    return tensor.transpose(2, 0, 1) if options.trans else tensor
