"""Reading numbers as people and other programs write them."""

from __future__ import annotations

import math
import re

from tpu_bench.errors import InputError, Location


def read_number(text: str, what: str, where: Location | None, decimal_comma: bool = False) -> float:
    """Return a finite number. `decimal_comma` settles that `1,234` is a little over one."""
    if not math.isfinite(value := read_float(text, what, where, decimal_comma)):
        raise InputError(f"{what} must be a number, not {text[:60]!r}", where)
    return value


def read_float(text: str, what: str, where: Location | None, decimal_comma: bool = False) -> float:
    """The same, but NaN and infinity are numbers too."""
    plain = re.sub(r"[\s']", "", text)
    if "," in plain and (decimal_comma or not re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", plain)):
        plain = plain.replace(".", "").replace(",", ".") if plain.rfind(",") > plain.rfind(".") else plain
    elif plain.count(",") == 1 and "." not in plain:
        raise InputError(f"{what} is {text!r}, where the comma may mark thousands or decimals", where)
    try:
        return float(plain.replace(",", ""))
    except ValueError:
        raise InputError(f"{what} must be a number, not {text[:60]!r}", where) from None
