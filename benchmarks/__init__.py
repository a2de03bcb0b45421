import os

# Some benchmarks import onnxruntime themselves.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
