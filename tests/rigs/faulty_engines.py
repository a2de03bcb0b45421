"""External engines that are onnxruntime with one fault, and `dlm check` on them."""

import textwrap

import numpy as np
import onnx

from tests.rigs.models import QUICK

_ENGINE = """
import os

import numpy as np
import onnxruntime


class Engine:
    def __init__(self, path):
        with open(path, "rb") as file:
            content = file.read()
        is_probe = "probe" in os.path.basename(path)
{loading}
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = onnxruntime.InferenceSession(content, options)
        self.calls = 0

    def run(self, inputs):
        self.calls += 1
        outputs = self.session.run(None, inputs)
{running}
        return outputs
"""


def faulty_engine(folder, *, loading="", running=""):
    """`loading` may change the model's `content`, and `running` the list of `outputs`. Both are Python."""
    parts = {"loading": loading, "running": running}
    path = folder / "faulty.py"
    path.write_text(_ENGINE.format(**{name: textwrap.indent(code, " " * 8) for name, code in parts.items()}))
    return path


def scaling(model, weight, factor):
    """The `loading` of an engine that misreads one small weight. It works on bytes, since onnx is slow to import."""
    (old,) = (onnx.numpy_helper.to_array(each) for each in onnx.load(model).graph.initializer if each.name == weight)
    return f"content = content.replace({old.tobytes()!r}, {np.asarray(old * factor, old.dtype).tobytes()!r})"


def checked(dlm, *arguments):
    """The row of one `dlm check`."""
    return dlm("check", *arguments, *QUICK, "--format", "json").job
