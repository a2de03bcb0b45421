"""Models in onnxruntime's own format, and with operators from a library."""

import onnxruntime
import pytest

from runner.support.environments import python_with
from tests.rigs.faulty_engines import checked
from tests.rigs.models import save_model, weights

NET = "(int64[n,6] ids) => (float[n,6,8] y) { e = Gather(table, ids) p = MatMul(e, w) y = Relu(p) }"


def saved_as_ort(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(source.with_suffix(".ort"))
    onnxruntime.InferenceSession(source, options)
    return source.with_suffix(".ort")


def test_an_ort_file_is_timed_and_held_against_its_source(dlm, tmp_path):
    source = save_model(tmp_path / "source.onnx", NET, table=weights(20, 8), w=weights(8, 8))
    other = save_model(tmp_path / "other.onnx", NET, table=weights(20, 8), w=weights(8, 8, seed=1))
    model = saved_as_ort(source)
    alone = checked(dlm, model)
    assert (alone["status"], alone["details"]["inputs"]["ids"]["values"]) == ("pass", "indices from 0 to 19")
    assert "latency_p50" in alone["metrics"]
    assert any("--reference-model" in note for note in alone["notes"])
    assert [checked(dlm, model, "--reference-model", each)["status"] for each in (source, other)] == ["pass", "fail"]


def test_an_ort_file_that_cannot_be_used_names_the_format(dlm, tmp_path):
    model = saved_as_ort(save_model(tmp_path / "source.onnx", NET, table=weights(20, 8), w=weights(8, 8)))
    (tmp_path / "short.ort").write_bytes(model.read_bytes()[:200])
    (tmp_path / "renamed.onnx").write_bytes(model.read_bytes())
    rows = [checked(dlm, "short.ort"), checked(dlm, "renamed.onnx"), checked(dlm, model, "--engine", "migraphx")]
    assert [row["status"] for row in rows] == ["error", "error", "unsupported"]
    assert all("onnxruntime's .ort format" in row["reason"] for row in rows)


@pytest.mark.slow
def test_a_library_gives_the_engine_and_the_reference_its_operators(dlm, test_data):
    model = test_data / "field-cases/custom_op/model.onnx"
    environment = python_with(["onnxruntime-extensions==0.15.2"], timeout_s=500).parent.parent
    (library,) = environment.glob("lib/*/site-packages/onnxruntime_extensions/_extensions_pydll*.so")
    without = checked(dlm, model)
    assert (without["status"], "--custom-ops LIBRARY" in without["reason"]) == ("unsupported", True)
    assert checked(dlm, model, "--custom-ops", library)["status"] == "pass"
    broken = checked(dlm, model, "--custom-ops", dlm.write("text.so", "no library"))
    assert (broken["status"], "cannot load the operator library text.so" in broken["reason"]) == ("error", True)
