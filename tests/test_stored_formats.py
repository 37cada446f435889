"""What a release stored must open in every later one. The fixtures are never made anew.

Those of a run, and of a database of images, are read in results/test_history.py and data/test_lmdb.py.
"""

import pytest

from support import FIXTURES
from tpu_bench.backends.sophgo.bmodel import check_stamp
from tpu_bench.data.database import Database
from tpu_bench.errors import BenchError


def test_a_database_of_format_1_with_named_tensors_and_scores():
    first, second = Database(FIXTURES / "lmdb-v1-pairs").samples()
    assert (first.label, second.label) == (0.5, 4)
    assert [feed["input_ids"].tolist() for feed in first.feeds] == [[2, 0, 0, 0, 0, 0], [3, 4, 0, 0, 0, 0]]


def test_a_bmodels_stamp_of_format_1():
    bmodel = FIXTURES / "stamp-v1/a.bmodel"
    assert check_stamp(bmodel, {"target": "BM1684X", "fake_calibration": False})["prec"] == "INT8"
    with pytest.raises(BenchError, match="was built for target BM1684X, not BM1688"):
        check_stamp(bmodel, {"target": "BM1688"})
