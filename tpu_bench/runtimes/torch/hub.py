"""Loads a transformers or timm model from a folder, and finds out which inputs it takes."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tpu_bench.errors import InputError, Location
from tpu_bench.runtimes.declared import Declared
from tpu_bench.runtimes.framework import Source
from tpu_bench.runtimes.session import Arrays
from tpu_bench.runtimes.torch import decoder
from tpu_bench.runtimes.torch.model import TorchModel
from tpu_bench.system.files import MIB, parse_json, read_text


def load(source: Source) -> TorchModel:
    prepare_imports(source)
    config = read_config(folder := source["folder"])
    return _timm_model(folder) if is_timm(config) else TransformersModel(source, config)


def prepare_imports(source: Source) -> None:
    if not source.get("remote_code"):
        os.environ["HF_HUB_OFFLINE"] = "1"  # anything else that it fetched would not be pinned
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    try:
        import torchvision  # noqa: F401
    except RuntimeError:
        # Its compiled operators are for another build of PyTorch. timm imports it, and uses none of those.
        sys.modules["torchvision._meta_registrations"] = ModuleType("torchvision._meta_registrations")
    except ImportError:
        pass


def read_config(folder: str, name: str = "config.json") -> Any:
    return parse_json(read_text(file := Path(folder, name), 64 * MIB), Location(str(file)))


def is_timm(config: Mapping[str, Any]) -> bool:
    return "architecture" in config and "model_type" not in config


def _timm_model(folder: str) -> TorchModel:
    import timm

    module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    channels, *size = module.pretrained_cfg["input_size"]
    image = Declared("pixel_values", ["batch", channels, "height", "width"], "float32", [1, channels, *size])
    return TorchModel(module, [image], lambda pixels: {"logits" if module.num_classes else "features": module(pixels)})


class TransformersModel(TorchModel):
    def __init__(self, source: Source, config: Mapping[str, Any]) -> None:
        where = Location(os.path.join(source["folder"], "config.json"))
        if "quantization_config" in config:
            raise InputError("its weights are quantised for another library; give an ONNX export of it", where)
        module, loading = _class_of(source, config, where).from_pretrained(
            source["folder"],
            dtype=torch.float32,
            trust_remote_code=source.get("remote_code", False),
            output_loading_info=True,
        )
        # transformers draws missing weights at random. As NaN, they show whether any output depends on them.
        self._missing = sorted(loading["missing_keys"])
        for name, weight in module.named_parameters():
            if name in self._missing:
                weight.data.fill_(float("nan"))
        self._takes = inspect.signature(module.forward).parameters
        inputs = list(_inputs_of(module.eval(), self._takes, where))
        self._cache_keyword = next((name for name in ("cache", "past_key_values") if name in self._takes), "")
        self._cache = decoder.cache_inputs(module) if self._cache_keyword and len(inputs) == 2 else []
        if self._cache:
            inputs[1] = inputs[1]._replace(sizes=["batch", "past + sequence"])
        self._names = [each.name for each in inputs]
        super().__init__(module, [*inputs, *self._cache], self._call)

    def _call(self, *tensors: Any) -> dict[str, Any]:
        given = dict(zip(self._names, tensors, strict=False))
        if self._cache:
            return decoder.step(self.module, given, self._cache_keyword, tensors[len(given) :])
        result = self.module(**given, **({"use_cache": False} if "use_cache" in self._takes else {}), return_dict=True)
        outputs = {name: each for name, each in result.items() if torch.is_tensor(each)}
        return {name: x for name, x in outputs.items() if "logits" not in outputs or "hidden_state" not in name}

    def run(self, arrays: Arrays) -> dict[str, NDArray[Any]]:
        outputs = super().run(arrays)
        if self._missing and any(np.isnan(each).any() for each in outputs.values()):
            names = ", ".join(self._missing[:3]) + ", ..." * (len(self._missing) > 3)
            raise InputError(f"its files lack weights that {type(self.module).__name__} uses: {names}; see `class`")
        return outputs


def _class_of(source: Source, config: Mapping[str, Any], where: Location) -> Any:
    import transformers

    name = source.get("class") or next(iter(config.get("architectures") or ()), "AutoModel")
    own = {str(place).rpartition(".")[2]: auto for auto, place in config.get("auto_map", {}).items()}
    if source.get("remote_code") and name in own:
        return getattr(transformers, own[name])
    if name in own and not hasattr(transformers, name):
        message = f"{name} is code of this repository; if you trust it, give `remote_code: true` or --remote-code"
        raise InputError(message, where)
    if not hasattr(transformers, name):
        raise InputError(f"transformers {transformers.__version__} has no {name}; see `class` and `pip`", where)
    return getattr(transformers, name)


def _inputs_of(module: Any, takes: Mapping[str, Any], where: Location) -> Iterator[Declared]:
    config, main = module.config, module.main_input_name
    is_dual = {"input_ids", "pixel_values"} <= takes.keys() and not module.can_generate()  # as CLIP is
    if main == "input_ids" or is_dual:
        yield _tokens("input_ids", "sequence", _setting(config, "vocab_size", "text_config", "encoder"))
        yield from [_tokens("attention_mask", "sequence")] if "attention_mask" in takes else []
        if "token_type_ids" in takes and (types := getattr(config, "type_vocab_size", 0)) > 1:
            yield _tokens("token_type_ids", "sequence", types)
    if main == "pixel_values" or is_dual:
        channels = _setting(config, "num_channels", "vision_config", "encoder") or 3
        yield Declared("pixel_values", ["batch", channels, "height", "width"], "float32")
    elif main == "input_values":
        yield Declared(main, ["batch", "samples"], "float32")
    elif main == "input_features" and hasattr(config, "num_mel_bins"):
        yield Declared(main, ["batch", config.num_mel_bins, "frames"], "float32")
    elif main != "input_ids" and not is_dual:
        raise InputError(f"it takes {main}, which is not known; build it in a file, for {{torch: net.py:make}}", where)
    if "decoder_input_ids" in takes:
        yield _tokens("decoder_input_ids", "target", _setting(config, "vocab_size", "decoder"))


def _tokens(name: str, length: str, rows: int = 0) -> Declared:
    return Declared(name, ["batch", length], "int64", rows=rows)


def _setting(config: Any, name: str, *parts: str) -> int:
    configs: Sequence[Any] = [*(getattr(config, part, None) for part in parts), config]
    return next((getattr(each, name) for each in configs if getattr(each, name, None)), 0)
