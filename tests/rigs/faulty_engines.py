"""External engines that are onnxruntime with one fault, and `dlm check` on them."""

import textwrap

from tests.rigs.models import QUICK

_ENGINE = """
import os

import numpy as np
import onnx
import onnxruntime


class Engine:
    def __init__(self, path):
        model = onnx.load(path)
        is_probe = "probe" in os.path.basename(path)
        weights = {{tensor.name: tensor for tensor in model.graph.initializer}}

        def change(name, how):
            if name in weights:
                old = onnx.numpy_helper.to_array(weights[name])
                weights[name].CopyFrom(onnx.numpy_helper.from_array(np.asarray(how(old), old.dtype), name))

{loading}
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.calls = 0

    def run(self, inputs):
        self.calls += 1
        outputs = self.session.run(None, inputs)
{running}
        return outputs
"""


def faulty_engine(folder, *, loading="", running=""):
    """`loading` may `change` a weight, and `running` the list of `outputs`. Both are Python."""
    parts = {"loading": loading, "running": running}
    path = folder / "faulty.py"
    path.write_text(_ENGINE.format(**{name: textwrap.indent(code, " " * 8) for name, code in parts.items()}))
    return path


def checked(dlm, *arguments):
    """The row of one `dlm check`."""
    return dlm("check", *arguments, *QUICK, "--format", "json").job
