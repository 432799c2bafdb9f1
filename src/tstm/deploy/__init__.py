"""Run an exported policy with numpy and onnxruntime alone."""
