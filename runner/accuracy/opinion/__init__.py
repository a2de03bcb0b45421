"""A second opinion on the reference, from `onnx.reference`."""
