"""ONNX Runtime, from 1.19.2 on."""
