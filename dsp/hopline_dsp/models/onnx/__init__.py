"""Users' ONNX graphs."""
