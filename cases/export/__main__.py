"""Write a model's ONNX graph from its publisher's weights: export ARCHITECTURE WEIGHTS.safetensors OUTPUT.onnx"""

import importlib
import os
import sys

import onnx
from safetensors.numpy import load_file

from graph import Graph

architecture, weights_file, output_file = sys.argv[1:]
model = importlib.import_module(architecture).export(Graph(load_file(weights_file)))
onnx.save(model, f"{output_file}.partial", format="protobuf")
os.replace(f"{output_file}.partial", output_file)
