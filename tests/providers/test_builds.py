"""What dlm reads from a provider's own library, and from the versions where there is none."""

import zipfile

import pytest

from runner.worker.engines.ort_options import to_provider_options
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings, Model
from tests.rigs.rocm_on_cpu import PROVIDER, provider_wheel


@pytest.fixture(scope="module")
def library():
    with zipfile.ZipFile(provider_wheel()) as wheel:
        return wheel.read("onnxruntime/capi/libonnxruntime_providers_migraphx.so")


def spelled(library=b"", ort="1.23.2", rocm="7.1.1", **settings):
    return to_provider_options(
        EngineSettings(provider=PROVIDER, **settings), ort, rocm, library=library, model=Model("m.onnx")
    )


@pytest.mark.slow
def test_the_library_outranks_the_versions(library):
    assert spelled(library, "1.17.0", "6.1.0", exhaustive_tune=True).fast_math is False
    assert spelled(library.replace(b"set_fast_math", b"")).fast_math is True
    with pytest.raises(EngineFailure, match="does not read migraphx_exhaustive_tune"):
        spelled(library.replace(b"ORT_MIGRAPHX_EXHAUSTIVE_TUNE", b""), exhaustive_tune=True)


@pytest.mark.slow
def test_the_plug_in_has_other_names_for_its_folders(library, tmp_path):
    plug_in = library.replace(b"MODEL_CACHE_PATH", b"CACHE_DIR").replace(b"ORT_MIGRAPHX_CACHE_PATH", b"")
    assert spelled(plug_in, precision="int8", calibration_table="/tables/t").environment == {
        "ORT_MIGRAPHX_INT8_ENABLE": "1",
        "ORT_MIGRAPHX_INT8_CALIBRATION_TABLE_NAME": "/tables/t",
    }
    cached = spelled(plug_in, provider_options={"migraphx_model_cache_dir": str(tmp_path)})
    assert cached.environment == {"ORT_MIGRAPHX_CACHE_DIR": str(next(tmp_path.iterdir()))}


@pytest.mark.parametrize(
    ("ort", "rocm", "is_forced"),
    [("1.16.0", "5.7.1-98", True), ("1.17.0", "6.0.2-115", False), ("1.17.0", "6.1.0-82", True)],
)
def test_forced_fast_math_is_noted(ort, rocm, is_forced):
    config = spelled(ort=ort, rocm=rocm)
    assert (config.fast_math, "always on" in " ".join(config.notes)) == (is_forced, is_forced)
