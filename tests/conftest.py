import os

import pytest
from hypothesis import settings

import tpu_bench  # noqa: F401  (switches dependencies' telemetry off before any test imports them)
from farm import Farm
from support import Zoo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture
def zoo(tmp_path):
    """An empty zoo, with a download cache of its own."""
    return Zoo(tmp_path / "zoo", TPU_BENCH_CACHE=tmp_path / "cache")


@pytest.fixture
def farm(zoo, tmp_path):
    """Nothing is started yet."""
    farm = Farm(zoo, tmp_path / "farm")
    yield farm
    farm.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr[2]}"
    return report
