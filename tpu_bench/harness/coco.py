"""The `coco` harness: a detector's mean average precision, from COCO's own evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.errors import BenchError, InputError
from tpu_bench.harness import Answer, Harness
from tpu_bench.results.record import Metric
from tpu_bench.tree import checks


class Coco(Harness):
    metrics = ("map", "ap50", "ap75")
    options: Mapping[str, checks.Check[Any]] = {
        "decoder": checks.one_of("detr", "yolov5", "yolov8"),
        "output": checks.text,
        "min_score": checks.not_negative,
        "nms_iou": checks.positive,
        "category_ids": checks.list_of(checks.whole(0)),
    }
    required = ("decoder",)
    packages, extra = ("pycocotools",), "coco"

    def predict(self, answer: Answer, options: Mapping[str, Any], dataset: Mapping[str, Any]) -> list[list[float]]:
        """Return left, top, width, height, score and category for each detection, in the pixels of the file."""
        import numpy as np

        from tpu_bench.harness import detectors

        image, preprocessing = answer.sample.label, dataset.get("input", {})
        if not isinstance(image, dict):
            raise InputError("this image has no boxes; `coco` needs a folder with a COCO instances*.json")
        if "crop" in preprocessing:
            raise InputError("`crop` would cut objects off; use `resize` or `letterbox` with `coco`")
        if any(np.isnan(output).any() for output in answer.outputs[0].values()):
            raise BenchError("the model's outputs for this image hold NaN")
        (tensor,) = answer.sample.feeds[0].values()
        height, width = tensor.shape[:2] if preprocessing.get("layout") == "HWC" else tensor.shape[1:]
        if options["decoder"] == "detr":
            found = detectors.detr(answer.outputs[0], options, width, height)
        else:
            found = detectors.yolo(answer.outputs[0], options, dataset["categories"])
        boxes = detectors.in_image(found.boxes, (width, height), image, "letterbox" in preprocessing)
        if not np.isfinite(rows := np.column_stack([boxes, found.scores, found.categories])).all():
            raise BenchError("the model's detections in this image hold infinity")
        detections: list[list[float]] = rows.tolist()
        return detections

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        from pycocotools.cocoeval import COCOeval

        truth = [{**box, "image_id": number} for number, image in enumerate(labels) for box in image["boxes"]]
        if all(box["iscrowd"] for box in truth):
            raise InputError("the scored images hold no box")
        found = [
            {"image_id": number, "bbox": box, "area": box[2] * box[3], "score": score, "category_id": int(category)}
            for number, detections in enumerate(predictions)
            for *box, score, category in detections
        ]
        categories = {box["category_id"] for box in truth}
        evaluation = COCOeval(*(_indexed(boxes, len(labels), categories) for boxes in (truth, found)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return {name: Metric(float(value)) for name, value in zip(self.metrics, evaluation.stats, strict=False)}

    def doubts(self, metrics: Mapping[str, Metric], samples: int) -> list[str]:
        if (metrics["ap50"].value or 0) >= 0.02:
            return []
        return ["at chance level: check `decoder`, `category_ids`, and `input`'s preprocessing and `boxes_in`"]


def _indexed(boxes: list[dict[str, Any]], images: int, categories: set[int]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    content: Any = {
        "images": [{"id": number} for number in range(images)],
        "categories": [{"id": category} for category in categories],
        # The evaluator takes an id of 0 for "no match".
        "annotations": [{**box, "id": number} for number, box in enumerate(boxes, 1)],
    }
    coco.dataset = content
    coco.createIndex()
    return coco


HARNESS = Coco()
