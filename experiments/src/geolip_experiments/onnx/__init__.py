"""A model as ONNX files and a script, which predict without torch."""
