"""A stand-in for `sophon.sail`, which needs a board. It is the toy classifier, with INT8 input and output."""

import enum
import itertools

import numpy as np

Dtype = enum.Enum("Dtype", "BM_FLOAT32 BM_INT8")
IOMode = enum.Enum("IOMode", "SYSIO")


class Tensor:
    def __init__(self, handle, shape, dtype, own_sys_data, own_dev_data):
        self.data = np.zeros(shape, np.int8)

    def update_data(self, data):
        assert (data.shape, data.dtype) == (self.data.shape, self.data.dtype)
        self.data = data

    def asnumpy(self):
        return self.data


class Engine:
    def __init__(self, bmodel, device, mode):
        with open(bmodel) as file:
            print("the runtime talks on standard output, about", file.read())

    def __getattr__(self, getter):
        facts = {"handle": None, "graph_names": ["net"], "input_names": ["image"], "output_names": ["scores"]}
        facts |= {"input_shape": [2, 3, 16, 16], "input_dtype": Dtype.BM_INT8, "input_scale": 100.0}
        facts |= {"output_shape": [2, 8], "output_dtype": Dtype.BM_INT8, "output_scale": 0.03}
        return lambda *_: facts[getter.removeprefix("get_")]

    def process(self, graph, inputs, outputs):
        corners = np.array(list(itertools.product((-1, 1), repeat=3)))
        outputs["scores"].data = (inputs["image"].data.mean(axis=(2, 3)) @ corners.T / 3).astype(np.int8)
