"""Writing an adapted model as a plain ONNX file."""
