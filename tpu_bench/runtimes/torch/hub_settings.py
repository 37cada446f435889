"""Reads from a Hub model's own files how it is fed: its picture's preprocessing, its tokenizer and its labels."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.runtimes.framework import Source
from tpu_bench.runtimes.torch.hub import is_timm, read_config

_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # Pillow's numbers


def settings(source: Source, picture: NDArray[Any] | None, takes_text: bool) -> dict[str, Any]:
    """`image` has our options, and `tensor` what the model's own code makes of the picture, to check those against."""
    folder = source["folder"]
    config, found = read_config(folder), dict[str, Any]()
    if is_timm(config):
        return {"config": config, **_timm_image(config["pretrained_cfg"], picture)}
    import transformers

    trust = {"trust_remote_code": source.get("remote_code", False)}
    if picture is not None and os.path.exists(os.path.join(folder, "preprocessor_config.json")):
        found |= _image(transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **trust), picture)
    if takes_text and any(name.startswith(("tokenizer", "vocab", "spiece")) for name in os.listdir(folder)):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
        found |= {"tokenizer": tokenizer.backend_tokenizer.to_str()} if hasattr(tokenizer, "backend_tokenizer") else {}
        found |= {
            "pad": (tokenizer.pad_token_id, tokenizer.pad_token),
            "longest": min(tokenizer.model_max_length, 10**9),
        }
    return found | {"config": transformers.AutoConfig.from_pretrained(folder, **trust).to_dict()}


def _timm_image(config: dict[str, Any], picture: Any) -> dict[str, Any]:
    from PIL import Image
    from timm.data import create_transform, resolve_data_config

    data = resolve_data_config(pretrained_cfg=config)
    channels, *crop = data["input_size"]
    scaled = [math.floor(size / data["crop_pct"]) for size in crop]
    options = {"resize": scaled if data["crop_mode"] == "squash" else min(scaled), "crop": crop}
    options |= {"interpolation": data["interpolation"], "mean": data["mean"], "std": data["std"]}
    options |= {"color": "grey"} if channels == 1 else {}
    image = Image.fromarray(picture).convert("L" if channels == 1 else "RGB")
    return {"image": options, "tensor": create_transform(**data)(image).numpy()}


def _image(processor: Any, picture: NDArray[Any]) -> dict[str, Any]:
    from PIL import Image

    tensor = np.asarray(processor(Image.fromarray(picture))["pixel_values"][0], np.float32)
    given, final = processor.to_dict(), list(tensor.shape[-2:])
    size, options = {name: each for name, each in dict(given.get("size") or {}).items() if each}, {}
    if (share := given.get("crop_pct")) and size.get("shortest_edge", 384) < 384:
        options = {"resize": int(size["shortest_edge"] / share), "crop": final}
    elif given.get("do_center_crop") and size:
        options = {"resize": size.get("shortest_edge") or [size.get("height"), size.get("width")], "crop": final}
    options = options or {"resize": final}
    options["interpolation"] = _RESAMPLING.get(int(given.get("resample", 2)), "bilinear")
    if (scale := given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1) != 1 / 255:
        options["scale"] = scale
    if given.get("do_normalize"):
        options |= {"mean": given["image_mean"], "std": given["image_std"]}
    return {"image": options | ({"color": "BGR"} if given.get("do_flip_channel_order") else {}), "tensor": tensor}
