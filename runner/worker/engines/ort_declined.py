"""Say why a provider took no node of a model."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnxruntime

from runner.worker.capabilities import MAX_DECLINED_NODES
from runner.worker.engines.native import captured_stderr
from runner.worker.engines.ort_options import MIGRAPHX_PROVIDER
from runner.worker.engines.ort_session import Session
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings, Model

_DUMP_VARIABLE = "ORT_MIGRAPHX_DUMP_MODEL_OPS"
_LISTING = re.compile(r"=+ Unsupported nodes =+(.*?)\*+ Unsupported nodes \*+", re.DOTALL)
_LISTED_OPERATOR = re.compile(r"GetCapability\] (\w+)")
_INFO, _WARNING = 1, 2
_MAX_NAMED = 5
_DYNAMIC_INT8 = {"DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"}


def why_no_node(session: Session, model: Model, settings: EngineSettings, on_cpu: Iterable[str], scratch: Path) -> str:
    """Say why a provider took no node, and what to do. `on_cpu` are the operators that ran, the longest first."""
    provider = settings.provider
    declined = _declined_by_migraphx(session, model, settings, scratch) if provider == MIGRAPHX_PROVIDER else Counter()
    if not declined:
        operators = list(on_cpu)
        cause = f"{provider} took no node, so all of the model ran on the CPU ({', '.join(operators[:_MAX_NAMED])})"
        return f"{cause}. {remedy_for(operators)}"
    listed = ", ".join(f"{count} {name}" for name, count in declined.most_common(_MAX_NAMED))
    if sum(declined.values()) > MAX_DECLINED_NODES:
        rule = f"with more than {MAX_DECLINED_NODES} such nodes it leaves the whole model to the CPU"
    else:
        rule = "it leaves the small parts between them to the CPU too"
    return f"{provider} took no node: it declines {listed}, and {rule}. {remedy_for(declined)}"


def remedy_for(operators: Iterable[str]) -> str:
    if _DYNAMIC_INT8.intersection(operators):
        return "Quantize the model in QDQ form instead, as dlm:prepare/quantize.py does by default."
    return "Export the model without those operators, or use another release or engine."


def _declined_by_migraphx(session: Session, model: Model, settings: EngineSettings, scratch: Path) -> Counter[str]:
    """Count the operators that the provider declines.

    The provider lists them on request, as a session is made. With no node to compile, that is quick.
    """
    # It also saves the model, in the current folder and under the graph's name.
    if "/" in session.native.get_modelmeta().graph_name:
        return Counter()
    folder = os.getcwd()
    os.chdir(scratch)
    os.environ[_DUMP_VARIABLE] = "1"
    onnxruntime.set_default_logger_severity(_INFO)
    try:
        with captured_stderr() as captured, suppress(EngineFailure):
            Session(model.path, replace(settings, verbose=False))
    finally:
        onnxruntime.set_default_logger_severity(_WARNING)
        del os.environ[_DUMP_VARIABLE]
        os.chdir(folder)
    listings = _LISTING.findall(captured.getvalue())
    return Counter(_LISTED_OPERATOR.findall(listings[-1]) if listings else ())
