"""Builds the PyTorch model that a case names."""

from __future__ import annotations

from typing import Any

import torch

from tpu_bench.errors import InputError, Location
from tpu_bench.runtimes.framework import Source, call_users_function, declare
from tpu_bench.runtimes.torch.model import TorchModel, as_array
from tpu_bench.system.python_files import locating_exceptions


def load(source: Source) -> TorchModel:
    torch.manual_seed(0)
    if "torch" not in source:
        from tpu_bench.runtimes.torch import hub

        return hub.load(source)
    module, given, are_keywords = call_users_function(source, "torch")
    file = source["torch"].rpartition(":")[0]
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(module).__name__}", Location(file))
    if other := next((name for name, each in (given or {}).items() if not torch.is_tensor(each)), None):
        raise InputError(f"the example for {other!r} is no tensor; pass constants inside the module", Location(file))
    examples = given and {name: as_array(each) for name, each in given.items()}
    inputs = declare(module, examples, source)

    def by_keywords(*tensors: Any) -> Any:
        return module(**{each.name: tensor for each, tensor in zip(inputs, tensors, strict=True)})

    if any(map(torch.nn.parameter.is_lazy, module.state_dict().values())):
        if not given:
            raise InputError("a module with lazy layers needs example inputs", Location(file))
        with torch.no_grad(), locating_exceptions(file, InputError):
            module.eval()
            (by_keywords if are_keywords else module)(*(each.clone() for each in given.values()))
    model = TorchModel(module.cpu(), inputs, by_keywords if are_keywords else None)
    model.file, model.examples = file, list((examples or {}).values())
    if given is None and model.precision() in ("FP16", "FP64"):
        model.inputs = [each._replace(dtype=f"float{model.precision()[2:]}") for each in inputs]
    return model
