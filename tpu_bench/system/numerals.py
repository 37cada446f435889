"""Reading numbers as people and other programs write them."""

from __future__ import annotations

import enum
import math
import re

from tpu_bench.errors import InputError, Location
from tpu_bench.system.redaction import shorten

_DECIMAL_COMMA = re.compile(r"""(?:^|;)[ "]*[-+]?[0-9.]*[0-9],[0-9]+[ %"]*(?:;|$)""", re.MULTILINE)


class Comma(enum.Enum):
    """What a file says of its commas. `1,234` and `1.234` are refused where they could be read in two ways."""

    UNKNOWN = enum.auto()
    MAY_BE_DECIMAL = enum.auto()  # it never marks thousands
    IS_DECIMAL = enum.auto()  # so a point may mark thousands

    @classmethod
    def in_table(cls, text: str, separator: str) -> Comma:
        if separator != ";":
            return cls.UNKNOWN
        return cls.IS_DECIMAL if _DECIMAL_COMMA.search(text) else cls.MAY_BE_DECIMAL


def read_number(text: str, what: str, where: Location | None, comma: Comma = Comma.UNKNOWN) -> float:
    """Return a finite number."""
    if not math.isfinite(value := read_float(text, what, where, comma)):
        raise InputError(f"{what} must be a number, not {shorten(text, 60)!r}", where)
    return value


def read_float(text: str, what: str, where: Location | None, comma: Comma = Comma.UNKNOWN) -> float:
    """Return a number, which may be NaN or infinite."""
    plain = re.sub(r"[\s']", "", text)
    if comma is Comma.IS_DECIMAL and re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", plain):
        raise InputError(f"{what} is {text!r} among decimal commas, so the point may mark thousands or decimals", where)
    in_thousands = "," in plain and re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", plain)
    if "," in plain and (comma is not Comma.UNKNOWN or not in_thousands):
        plain = plain.replace(".", "").replace(",", ".") if plain.rfind(",") > plain.rfind(".") else plain
    elif plain.count(",") == 1 and "." not in plain:
        raise InputError(f"{what} is {text!r}, where the comma may mark thousands or decimals", where)
    try:
        return float(plain.replace(",", ""))
    except ValueError:
        raise InputError(f"{what} must be a number, not {shorten(text, 60)!r}", where) from None
