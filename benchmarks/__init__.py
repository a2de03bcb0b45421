import os

# Some benchmarks import onnxruntime themselves.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# Or one side of a ratio might compile its modules at every start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
