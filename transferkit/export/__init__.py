"""A run as ONNX graphs."""
