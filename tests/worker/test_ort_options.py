import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.worker.engines.ort_options import to_provider_options
from runner.worker.engines.ort_profile import take_profile
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings

GPU, CPU = "MIGraphXExecutionProvider", "CPUExecutionProvider"


def migraphx(ort="1.21.0", rocm="6.4.1-83", **settings):
    return to_provider_options(EngineSettings(provider=GPU, **settings), ort, rocm)


def test_precision_goes_through_the_environment_which_every_version_reads():
    config = migraphx(precision="int8", calibration_table="/tables/calibration.flatbuffers")
    assert config.provider_options == {}
    assert config.environment == {
        "ORT_MIGRAPHX_INT8_ENABLE": "1",
        "ORT_MIGRAPHX_CACHE_PATH": "/tables",
        "ORT_MIGRAPHX_INT8_CALIBRATION_TABLE_NAME": "calibration.flatbuffers",
    }


@pytest.mark.parametrize(
    "name", ["migraphx_use_native_calibration_table", "migraphx_int8_use_native_calibration_table"]
)
@pytest.mark.parametrize("value", ["1", "true", "True", "on"])
def test_every_spelling_of_an_option_means_the_same(name, value):
    config = migraphx(provider_options={name: value, "device_id": "0"})
    assert config.environment == {"ORT_MIGRAPHX_INT8_USE_NATIVE_CALIBRATION_TABLE": "1"}
    assert config.provider_options == {"device_id": "0"}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"precision": "int8"}, "quantizes nothing"),
        ({"provider_options": {"migraphx_int8_enable": "True"}}, "quantizes nothing"),
        ({"precision": "int8", "calibration_table": "/t", "ort": "1.16.0", "rocm": "5.7.1"}, r"from onnxruntime 1\.17"),
        ({"precision": "bf16"}, "migraphx_bf16_enable"),
        ({"exhaustive_tune": True, "ort": "1.17.0", "rocm": "6.1.3"}, "migraphx_exhaustive_tune"),
        ({"exhaustive_tune": True, "ort": "1.18.0", "rocm": "6.2.0-66"}, "migraphx_exhaustive_tune"),
        ({"provider_options": {"migraphx_save_compiled_model": "1"}}, "does not read migraphx_save_compiled_model"),
        ({"precision": "int8", "calibration_table": "/t", "ort": "1.17.0", "rocm": "6.0.2"}, "neither the table nor"),
        ({"precision": "int8", "calibration_table": "/t", "ort": "1.17.0", "rocm": "6.1.0"}, "neither the table nor"),
        ({"precision": "tf32"}, "no TF32"),
    ],
)
def test_what_the_provider_would_ignore_is_refused(settings, complaint):
    with pytest.raises(EngineFailure, match=complaint):
        migraphx(**settings)


def test_amds_builds_have_some_options_early():
    assert migraphx("1.18.0", "6.2.4", exhaustive_tune=True).environment == {"ORT_MIGRAPHX_EXHAUSTIVE_TUNE": "1"}


def test_the_cpu_does_not_pretend_to_convert():
    with pytest.raises(EngineFailure, match="cannot convert a model to fp16"):
        to_provider_options(EngineSettings(precision="fp16"), "1.23.2")


def test_a_row_says_where_fast_math_has_no_switch():
    assert migraphx().notes == []
    assert "changes nothing" in migraphx(fast_math=True).notes[0]
    assert "always on" in migraphx("1.16.0", "5.7.1").notes[0]
    assert "extended" in to_provider_options(EngineSettings(fast_math=True, optimization="basic"), "1.23.2").notes[0]


def test_tf32_follows_fast_math():
    off, on = (
        to_provider_options(EngineSettings(provider="CUDAExecutionProvider", fast_math=fast), "1.17.0")
        for fast in (False, True)
    )
    assert (off.environment, on.environment) == ({"NVIDIA_TF32_OVERRIDE": "0"}, {})


def profile_of(folder, *runs, name="node", sorted_by_start=False):
    """A profile in onnxruntime's layout. A run is its kernels (None is a pause), and then its last wait."""
    lines, now = [], 0
    for *kernels, waiting in runs:
        start, position = now, len(lines)
        for operator, provider, duration in kernels:
            arguments = json.dumps({"op_name": operator, "provider": provider})
            event = (
                f'{{"cat" : "Node","dur" :{duration},"ts" :{now},"name" :"{name}_kernel_time","args" : {arguments}}}'
            )
            lines += [event] if operator else []
            now += duration
        now += waiting
        run = f'{{"cat" : "Session","dur" :{now - start},"ts" :{start},"name" :"model_run","args" : {{}}}}'
        lines.insert(position if sorted_by_start else len(lines), run)
    (folder / "profile.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    return take_profile(str(folder / "profile.json"))


@pytest.mark.parametrize("sorted_by_start", [False, True])
def test_the_cpus_share_leaves_out_the_run_that_compiles_and_counts_waiting_for_the_gpu(tmp_path, sorted_by_start):
    first = [("Shape", CPU, 10), ("MGXKernel", GPU, 9_000_000), 0]
    profile = profile_of(
        tmp_path, first, [("Shape", CPU, 10), ("MGXKernel", GPU, 10), 80], sorted_by_start=sorted_by_start
    )
    assert profile.cpu_share == pytest.approx(0.1)
    assert profile.operator_ms(CPU) == {"Shape": 0.01}


def test_waiting_for_the_gpu_counts_before_a_cpu_node_too(tmp_path):
    run = [("MGXKernel", GPU, 20), (None, None, 5000), ("NonMaxSuppression", CPU, 380), 0]
    assert profile_of(tmp_path, run).cpu_share == pytest.approx(380 / 5400)


@given(st.text(st.characters(codec="utf-8")))
def test_no_name_hides_a_kernel(tmp_path_factory, name):
    profile = profile_of(tmp_path_factory.getbasetemp(), [("Relu", CPU, 30), ("Conv", GPU, 10), 0], name=name)
    assert profile.cpu_share == 0.75
