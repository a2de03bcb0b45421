"""Sources, as a suite writes them, for the generated models in each precision."""


def generated(file):
    return {"prepare": "dlm:prepare/generate.py", "output": file}


def quantized(name, *options, output="model.onnx"):
    return {
        "prepare": "dlm:prepare/quantize.py",
        "args": ["$model", "--calibration", "$samples", *options],
        "sources": {"model": generated(f"{name}.onnx"), "samples": generated(f"{name}.npz")},
        "output": output,
    }


def dynamically_quantized(name):
    sources = {"model": generated(f"{name}.onnx")}
    return {"prepare": "dlm:prepare/quantize.py", "args": ["$model", "--form", "dynamic"], "sources": sources}


def calibration_table(name):
    return quantized(name, "--form", "table", output="calibration.flatbuffers")
