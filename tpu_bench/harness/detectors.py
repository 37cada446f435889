"""Turns a detector's raw outputs into boxes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask
from scipy.special import softmax

from tpu_bench.backends.batches import Outputs
from tpu_bench.data.image import letterbox_place
from tpu_bench.errors import InputError
from tpu_bench.harness import chosen_output

MIN_SCORE, NMS_IOU = 0.001, 0.65  # usual when a YOLO is evaluated, rather than used
MAX_CANDIDATES, MAX_DETECTIONS = 30_000, 300


class Detections(NamedTuple):
    boxes: NDArray[Any]  # left, top, width and height, in the pixels of the model's input
    scores: NDArray[Any]
    categories: NDArray[Any]


def detr(outputs: Outputs, options: Mapping[str, Any], width: int, height: int) -> Detections:
    """Each query is one detection. A class's number is its category's id, and the last class means nothing."""
    tables = {name: output for name, output in outputs.items() if output.ndim == 2}
    boxes = tables.pop("pred_boxes", None)
    if boxes is None and len(names := [name for name, table in tables.items() if table.shape[1] == 4]) == 1:
        boxes = tables.pop(names[0])
    logits = tables.get("logits", next(iter(tables.values()), None))
    if boxes is None or logits is None or boxes.shape != (len(logits), 4):
        raise InputError(f"DETR gives [queries, classes + 1] and [queries, 4], but this model gives {_shapes(outputs)}")
    shares = softmax(logits.astype(float), axis=1)[:, :-1]
    ids = _category_ids(options.get("category_ids", range(shares.shape[1])), shares.shape[1])
    kept = shares.max(axis=1) >= options.get("min_score", 0)
    corners = _from_centres(boxes[kept]) * [width, height, width, height]
    return Detections(corners, shares[kept].max(axis=1), ids[shares[kept].argmax(axis=1)])


def yolo(outputs: Outputs, options: Mapping[str, Any], categories: Sequence[int]) -> Detections:
    """YOLOv5 gives [candidates, 4 + objectness + classes], and YOLOv8 and later [4 + classes, candidates]."""
    if (table := chosen_output(outputs, options).astype(float)).ndim != 2:
        raise InputError(f"a YOLO gives one table of candidates, but this model gives {_shapes(outputs)}")
    if options["decoder"] == "yolov8":
        centres, scores = table[:4].T, table[4:].T
    else:
        centres, scores = table[:, :4], table[:, 5:] * table[:, 4:5]
    ids = _category_ids(options.get("category_ids", categories), scores.shape[1])
    rows, classes = np.nonzero(scores > options.get("min_score", MIN_SCORE))
    best_first = np.argsort(-scores[rows, classes], kind="stable")[:MAX_CANDIDATES]
    rows, classes = rows[best_first], classes[best_first]
    boxes = _from_centres(centres[rows])
    kept = _non_max_suppression(boxes, classes, options.get("nms_iou", NMS_IOU))
    return Detections(boxes[kept], scores[rows, classes][kept], ids[classes[kept]])


def in_image(boxes: NDArray[Any], seen: tuple[int, int], image: Mapping[str, Any], letterboxed: bool) -> NDArray[Any]:
    """Undo the resizing. `seen` is the width and height of the model's input."""
    size = np.array([image["width"], image["height"]])
    left, top, width, height = letterbox_place(image["width"], image["height"], *seen) if letterboxed else (0, 0, *seen)
    start, end = (
        np.clip((corner - [left, top]) * size / [width, height], 0, size)
        for corner in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:])
    )
    return np.hstack([start, end - start])


def _non_max_suppression(boxes: NDArray[Any], classes: NDArray[Any], limit: float) -> list[int]:
    """Non-maximum suppression within each class, on boxes that come best first."""
    kept: list[int] = []
    remaining = np.arange(len(boxes))
    while len(remaining) and len(kept) < MAX_DETECTIONS:
        kept.append(best := remaining[0])
        overlaps = mask.iou(boxes[remaining], boxes[[best]], [0])[:, 0]
        remaining = remaining[1:][((overlaps <= limit) | (classes[remaining] != classes[best]))[1:]]
    return kept


def _from_centres(boxes: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]).astype(float)


def _category_ids(ids: Sequence[int], classes: int) -> NDArray[Any]:
    if len(ids) != classes:
        raise InputError(
            f"the decoder finds {classes} classes in the output, but there are {len(ids)} categories; "
            "check `decoder`, or give each class's id in `category_ids`"
        )
    return np.array(ids)


def _shapes(outputs: Outputs) -> str:
    return " and ".join(str(list(output.shape)) for output in outputs.values())
