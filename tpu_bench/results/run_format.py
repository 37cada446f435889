"""What each file of a run holds. People commit runs as baselines, and so edit and merge them."""

from typing import Annotated, Any, TypedDict

import msgspec

Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Positive = Annotated[float, msgspec.Meta(gt=1e-15, le=1e15)]
Texts = dict[str, str]


class _Peaks(TypedDict):
    tops: dict[str, Positive]
    bandwidth: Positive | None


class _About(TypedDict, total=False):
    command: str
    commit: str | None
    machine: Texts
    tools: Texts
    peaks: dict[str, _Peaks]
    completes: str
    baseline: str
    targets_of_the_whole: list[str]
    shard: tuple[int, Annotated[int, msgspec.Meta(ge=1, le=10_000)], str]


class _Scope(TypedDict):
    targets: list[str]
    cases: list[str]
    left_out: list[str] | None


class _Head(TypedDict):
    id: str
    stage: str
    started: str
    tags: list[str]
    interrupted: bool
    about: _About
    scope: _Scope


class _Fixed(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Metric(_Fixed):
    value: float | bool | None
    unit: str = ""
    text: str = ""
    better: str = ""
    declared: bool = False


class _Row(_Fixed):
    table: str
    name: str
    case: str
    target: str
    prec: str
    metrics: dict[str, _Metric]
    shape: str = ""
    ran_as: str = ""
    measurement: str = ""
    status: str = ""
    note: str = ""
    details: Texts = {}
    repeats: tuple[Milliseconds, ...] = ()
    against: tuple[Positive, ...] = ()
    against_values: dict[str, float] = {}
    yardstick: tuple[Positive, ...] = ()
    disturbances: tuple[str, ...] = ()
    machine: Texts = {}
    tools: Texts = {}

    def __post_init__(self) -> None:
        if len(self.repeats) > 1 and not all(self.repeats):
            raise ValueError("a timing is zero")


class _Gate(_Fixed):
    row: str
    metric: str
    outcome: str
    value: float | str | None = None
    bound: float | None = None
    margin: float | None = None
    text: str = ""
    where: str = ""


class _Verdicts(TypedDict):
    gates: list[_Gate]
    comparison: dict[str, Any] | None


class _Failure(_Fixed):
    step: str
    reason: str
    log: list[str]


class _Span(TypedDict):
    step: str
    lane: int
    start: float
    seconds: Milliseconds
    status: str


class _Steps(TypedDict):
    failures: list[_Failure]
    timelines: dict[str, list[_Span]]


_FILES: dict[str, Any] = {
    "run": _Head,
    "records": list[_Row],
    "samples": list[list[list[Milliseconds]]],
    "hits": list[dict[str, bool]],
    "curves": list[dict[str, list[tuple[float, float | None]]]],
    "trend": dict[str, float | bool],
    "verdicts": _Verdicts,
    "steps": _Steps,
}


def check(name: str, content: object) -> None:
    """Raise a ValueError that says where a file departs from the format."""
    try:
        msgspec.convert(content, _FILES[name])
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
