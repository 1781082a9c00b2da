"""Lowering to ONNX's own operators, which any device runs."""
