import subprocess
import sys

import pytest

import toy

# The handler that is registered first runs last.
PROGRAM = """
import atexit, gc
atexit.register(lambda: print(len(session._LOADED)))
gc.disable()
from tpu_bench.runtimes import iree as session
from tpu_bench.models.feed import prove_it_runs
prove_it_runs(session.Session("FP32.vmfb"), "graph.json", "FP32")
print(len(session._LOADED))
"""


@pytest.mark.thorough
def test_a_module_is_unloaded_before_python_shuts_down(zoo):
    toy.add_case(zoo)
    zoo.run("build", "-t", "iree")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=zoo.out / "toy/iree", text=True)
    assert printed.splitlines()[-2:] == ["1", "0"]
