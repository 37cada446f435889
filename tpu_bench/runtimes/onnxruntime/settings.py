"""Applies a target's `options` to a session. ONNX Runtime itself passes over most that it does not know."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from tpu_bench.errors import InputError, suggestion
from tpu_bench.runtimes.onnxruntime.provider_options import CPU_PROVIDER, REFUSE_UNKNOWN_OPTIONS
from tpu_bench.system.files import MIB

_ATTRIBUTES = [name for name, x in vars(onnxruntime.SessionOptions).items() if isinstance(x, property) and x.fset]
_OURS = ("enable_profiling", "profile_file_prefix")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def apply_options(settings: onnxruntime.SessionOptions, options: Mapping[str, str], provider: str) -> dict[str, str]:
    """Set the session's attributes and its config entries, whose names have a dot. Return the provider's options."""
    rest = {}
    for name, value in options.items():
        if name in _OURS:
            raise InputError(f"the target's option {name!r} is tpu-bench's own: it profiles the first inference")
        if name in _ATTRIBUTES:
            setattr(settings, name, _converted(name, value, type(getattr(settings, name))))
        elif "." in name:
            settings.add_session_config_entry(name, {"true": "1", "false": "0"}.get(value.lower(), value))
        elif provider == CPU_PROVIDER:
            hint = suggestion(name, _ATTRIBUTES) or "; the CPU takes only a session's options"
            raise InputError(f"the target's option {name!r} is unknown to ONNX Runtime{hint}")
        else:
            rest[name] = value
    return rest


def _converted(name: str, value: str, kind: Any) -> Any:
    if kind is str or (kind is int and value.removeprefix("-").isdecimal()):
        return kind(value)
    members = getattr(kind, "__members__", {})
    choices = _FLAGS if kind is bool else {key.lower(): member for key, member in members.items()}
    choices |= {str(int(member)): member for member in members.values()}
    for spelling in (value.lower(), f"ort_{value.lower()}", f"ort_enable_{value.lower()}"):
        if spelling in choices:
            return choices[spelling]
    wanted = ", ".join(members) or ("true or false" if kind is bool else "a whole number")
    raise InputError(f"the target's option {name!r} takes {wanted}, not {value!r}")


def unread_options(options: Mapping[str, str], provider: str) -> list[str]:
    """Return a note for each option that ONNX Runtime would pass over in silence.

    There is no list to ask for, but a name that a build reads is a string in its libraries. A compiler may take a short
    string apart, so this is no ground for an error.
    """
    is_checked = provider.startswith(REFUSE_UNKNOWN_OPTIONS)
    names = [name for name in options if "." in name or not (is_checked or name in _ATTRIBUTES)]
    # `ep.PROVIDER.NAME` is put together as it runs.
    missing = {name: re.sub(r"^ep\.\w+provider\.", "", name, flags=re.IGNORECASE).encode() + b"\0" for name in names}
    libraries = Path(onnxruntime.__file__).parent.glob("capi/*onnxruntime_p*") if missing else ()
    for library in sorted(libraries, key=lambda each: each.stat().st_size):
        with library.open("rb") as file:
            block = b""
            while missing and (more := file.read(MIB)):
                block = block[-1024:] + more
                missing = {name: text for name, text in missing.items() if text not in block}
    return [f"the target's option {name!r} seems unknown to ONNX Runtime {onnxruntime.__version__}" for name in missing]
