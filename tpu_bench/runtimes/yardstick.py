"""A fixed piece of arithmetic. Timed between a model's rounds, it shows how fast the machine itself was just then."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tpu_bench.runtimes import session
from tpu_bench.runtimes.session import Arrays

_SIZE, _PRODUCTS = 192, 12


class Session(session.Session):
    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads)
        self._matrices = [np.full((_SIZE, _SIZE), 0.5, np.float32) for _ in range(threads)]
        self.inputs, self.outputs, self.tools = [], [], {"yardstick": f"numpy {np.__version__}"}

    def infer(self, arrays: Arrays) -> Arrays:
        return list(self._pool.map(lambda matrix: [matrix @ matrix for _ in range(_PRODUCTS)][-1], self._matrices))
