"""The config of a case for a transformers or timm model, from the model's own files."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tpu_bench.cli.starters import config_text
from tpu_bench.cli.starters.from_file import LANGUAGE_MODEL
from tpu_bench.data import image
from tpu_bench.errors import InputError, note, warn
from tpu_bench.models import Request
from tpu_bench.models.closeness import distance
from tpu_bench.models.framework import LoadedModel, start_framework
from tpu_bench.models.shapes import named_batch_axes, size_names
from tpu_bench.runtimes.declared import Declared
from tpu_bench.stages.frameworks import converters_python
from tpu_bench.system.files import read_json
from tpu_bench.system.size_names import BATCH, PAST, SEQUENCE
from tpu_bench.tree import checks
from tpu_bench.tree.config_file import CONFIG_NAME
from tpu_bench.tree.loader import parse
from tpu_bench.tree.model_source import TORCH, Source

Settings = Mapping[str, Any]  # see `runtimes/torch/hub_settings.py`
_TOKENIZER = "tokenizer.json"
_DATA = {
    "topk": "a folder of images, with a val.txt or with a folder for each class",
    "text_classification": "a table of texts and their labels",
    "similarity": "a table of pairs of sentences and their scores",
    "perplexity": "a text file",
}


def hub_case(case: Path, name: str, model: dict[str, Any], folder: Path, data: str | None) -> dict[Path, str]:
    """`model` is that key of the config, and `folder` has the model's files."""
    options = model | {"folder": str(folder)}
    with (
        converters_python(Source(TORCH, model)) as python,
        start_framework(TORCH, options, python, is_quiet=True) as loaded,
    ):
        names = [each.name for each in loaded.inputs]
        asked = {"picture": _picture() if "pixel_values" in names else None, "takes_text": "input_ids" in names}
        settings = loaded.call("torch.hub_settings:settings", source=options, **asked)
        shapes = _shapes(loaded.inputs, settings)
        first, *_ = (LoadedModel(loaded, Request("FP32", sizes=sizes)) for sizes in shapes)
    keys: dict[str, Any] = {"name": name, "model": model, "shapes": shapes, "precisions": ["FP32"]}
    given = _input(names, settings, shapes[0])
    if given and (harness := _harness(names, first.outputs, settings["config"], folder)):
        labels = _labels(settings["config"]) if harness["type"] in ("topk", "text_classification") else {}
        preprocess = {"similarity": "sentence_pair", "perplexity": "corpus"}.get(harness["type"], given["preprocess"])
        how = f"give `data`, or --set data=PATH: {_DATA[harness['type']]}"
        keys |= {"data": data, "requires": [{"variable": "data", "stages": ["lmdb", "precision"], "how": how}]}
        text = config_text(keys | {"input": given | {"preprocess": preprocess} | labels, "harness": harness})
    else:
        if data:
            warn("--data is not used, since no harness here scores such a model by its labels; see the config")
        values = {x.name: {"min": 0, "max": x.rows - 1} if x.rows else 1 for x in loaded.inputs if x.dtype == "int64"}
        text = config_text(keys | ({"input_values": values} if values else {}) | {"harness": {"type": "agreement"}})
        if given:
            lines = config_text({"input": given | {"source": "../samples"}}).splitlines(keepends=True)
            text += "\n# For real samples, in place of made-up ones:\n" + "".join(f"# {line}" for line in lines)
    files = {case / CONFIG_NAME: text.replace("$$(data)", "$(data)")}
    return files | ({case / _TOKENIZER: _with_padding(settings)} if "tokenizer" in given else {})


def _shapes(inputs: Sequence[Declared], settings: Settings) -> list[dict[str, int]]:
    config = settings["config"].get("text_config") or settings["config"]
    longest = min(
        config.get("max_position_embeddings") or config.get("n_positions") or 10**9, settings.get("longest", 10**9)
    )
    names = size_names(inputs, named_batch_axes(inputs)) or []
    if PAST in names:
        return [{name: min(size, longest - 1) for name, size in sizes.items()} for sizes in LANGUAGE_MODEL]
    side = (settings["config"].get("vision_config") or config).get("image_size") or 224
    height, width = settings["tensor"].shape[-2:] if "tensor" in settings else np.broadcast_to(side, 2).tolist()
    usual = {BATCH: 1, SEQUENCE: min(128, longest), "height": height, "width": width, "target": 32, "samples": 80_000}
    usual["frames"] = 2 * (config.get("max_source_positions") or 1500)  # Whisper takes no other number
    return [{name: usual[name] for name in names}]


def _input(names: Sequence[str], settings: Settings, sizes: Mapping[str, int]) -> dict[str, Any]:
    if names[0] == "input_ids" and "tokenizer" in settings:
        return {"preprocess": "text", "source": "$(data)", "tokenizer": _TOKENIZER, "length": sizes[SEQUENCE]}
    if "image" in settings and _is_the_same_preprocessing(settings):
        return {"preprocess": "image", "source": "$(data)", "store": "pixels", **settings["image"]}
    return {}


def _harness(names: Sequence[str], outputs: Settings, config: Settings, folder: Path) -> dict[str, str] | None:
    if "decoder_input_ids" in names or {"input_ids", "pixel_values"} <= set(names):
        return None
    if "present.0.key" in outputs:
        return {"type": "perplexity"}
    if re.search("CausalLM|LMHeadModel", str(config.get("architectures"))):
        warn("its cache is not one of keys and values, so it gets no row for decoding")
        return {"type": "perplexity"}
    if (logits := outputs.get("logits")) is not None:
        has_one_class = config.get("problem_type") in (None, "single_label_classification")
        is_a_classifier = logits.ndim == 2 and logits.shape[1] > 1 and has_one_class
        return {"type": "topk" if "pixel_values" in names else "text_classification"} if is_a_classifier else None
    if not (folder / "1_Pooling/config.json").exists() or "Dense" in (folder / "modules.json").read_text():
        return None
    modes = read_json(folder / "1_Pooling/config.json")
    mode = modes.get("pooling_mode") or "".join(name for name in modes if "mode" in name and modes[name])
    pooling = {"mean": "mean", "cls": "first"}.get(re.sub("^pooling_mode_|_tokens?$", "", str(mode)))
    return {"type": "similarity", "pooling": pooling} if pooling else None


def _labels(config: Settings) -> dict[str, Any]:
    """ImageNet's data is labelled by numbers and synsets, and its names repeat."""
    names = config.get("id2label") or dict(enumerate(config.get("label_names") or ()))
    numbers = {str(name).lower(): int(number) for number, name in names.items()}
    are_useful = len(numbers) == len(names) != 1000 and not any(re.fullmatch(r"label_\d+", name) for name in numbers)
    return {"label_names": numbers} if numbers and are_useful else {}


def _picture() -> NDArray[np.uint8]:
    """It is smooth, so that a crop that is rounded the other way hardly changes it."""
    rows, columns = np.mgrid[:480, :640] / 100
    waves = np.stack([np.sin(rows), np.cos(columns), np.sin(rows + columns)], axis=-1)
    return np.asarray(127.5 + 127 * waves, np.uint8)


def _is_the_same_preprocessing(settings: Settings) -> bool:
    Image.fromarray(_picture()).save(file := io.BytesIO(), "PNG")
    try:
        options = checks.fields(image.options)(parse(json.dumps(settings["image"]), "")[0], "input")
        ours, theirs = image.convert(file.getvalue(), options), settings["tensor"]
        if distance(ours, theirs) < 0.03:
            return True
    except InputError as error:
        note(error.message)
    warn("`preprocess: image` cannot do what this model's own preprocessing does; for accuracy, write that in a file")
    return False


def _with_padding(settings: Settings) -> str:
    """A tokenizer.json need not say which token pads."""
    description, (number, token) = json.loads(settings["tokenizer"]), settings["pad"]
    if number is not None:
        place = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
        description["padding"] = place | {"pad_id": number, "pad_type_id": 0, "pad_token": token}
    return json.dumps(description, ensure_ascii=False)
