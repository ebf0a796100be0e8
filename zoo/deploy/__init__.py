"""Exports a policy as an ONNX file, and records videos of its episodes."""
