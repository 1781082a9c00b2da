"""Lowering for ONNX Runtime's CUDA provider: a set of graphs with Triton nodes, and one without."""
