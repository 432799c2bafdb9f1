"""From a trained policy to one ONNX file."""
