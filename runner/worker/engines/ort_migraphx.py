"""Translate settings for onnxruntime's MIGraphX provider, and refuse those that this build would ignore.

Many builds accept an option and then ignore it, and the options' names vary. All read the environment. See
https://github.com/microsoft/onnxruntime/issues/25379
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.worker import capabilities
from runner.worker.capabilities import PROVIDER_SETTINGS, ProviderSetting, Since, version_of
from runner.worker.engines.ort_config import ProviderConfig, switch
from runner.worker.failures import EngineFailure
from runner.worker.protocol import EngineSettings, Model

_PREFIX = "ORT_MIGRAPHX_"
_TABLE_OPTION = "migraphx_int8_calibration_table_name"
_TABLE_VARIABLE = "ORT_MIGRAPHX_INT8_CALIBRATION_TABLE_NAME"
_CONVERSIONS = ("int8", "fp8", "bf16", "fp16")
_OTHER_WAYS_TO_INT8 = "Use a QDQ model from dlm:prepare/quantize.py, or --engine migraphx."


@dataclass(frozen=True)
class Build:
    """The provider that is loaded."""

    ort_version: str
    rocm_version: str = ""
    library: bytes = b""
    """The content of its shared library. Without that, the versions say what it can do."""

    def has(self, since: Since) -> bool:
        return since.holds(version_of(self.ort_version), version_of(self.rocm_version))

    def variables_for(self, setting: ProviderSetting) -> list[str]:
        """Those of a setting's names that this build reads."""
        names = [_PREFIX + name for name in setting.variables]
        if self._shows_its_variables:
            return [name for name in names if name.encode() in self.library]
        return names if self.has(setting.since) else []

    @property
    def reads_table_folder(self) -> bool:
        return not self._shows_its_variables or b"ORT_MIGRAPHX_CACHE_PATH" in self.library

    @property
    def forces_fast_math(self) -> bool:
        """Whether fast math is always on.

        It is MIGraphX's default, so a library that never calls the function that sets it has it on.
        """
        if b"migraphx_program_compile" in self.library:
            return b"migraphx_compile_options_set_fast_math" not in self.library
        return capabilities.forces_fast_math(version_of(self.ort_version), version_of(self.rocm_version))

    @property
    def _shows_its_variables(self) -> bool:
        """Whether variables' names can be found in the library. A compiler may store a name in pieces."""
        return b"ORT_MIGRAPHX_FP16_ENABLE" in self.library


def configure_migraphx(settings: EngineSettings, config: ProviderConfig, build: Build, model: Model | None) -> None:
    """Add the provider's options and variables to `config`. Raises `EngineFailure`."""
    _add_settings_as_options(settings, config, build)
    _move_options_to_environment(config, build)
    environment = {**os.environ, **config.environment}
    _read_conversions(config, environment)
    if calibrated := [name for name in config.converted_to if name in ("int8", "fp8")]:
        _check_calibration(calibrated[0], environment, build, model)
        if build.has(capabilities.NEEDS_TABLE_OPTION):
            config.provider_options[_TABLE_OPTION] = environment[_TABLE_VARIABLE]
        config.calibrates_on_first_input = True
        config.notes.append(
            "the calibration table's values are unused: the MIGraphX provider calibrates on its first input, "
            "so it was calibrated on each sample that it is checked on, and on the first batch of any task"
        )
    _configure_fast_math(settings, config, build)
    if environment.get("ORT_MIGRAPHX_LOAD_COMPILED_MODEL", "") not in ("", "0"):
        config.notes.append("the provider may load a saved program, and does not check its precision or its model")
    if model:
        _separate_cache(config, environment, build, model)


def _add_settings_as_options(settings: EngineSettings, config: ProviderConfig, build: Build) -> None:
    options = config.provider_options
    if settings.precision == "tf32":
        raise EngineFailure("unsupported", "the MIGraphX provider has no TF32. It is for CUDA and TensorRT.", "start")
    if settings.precision not in (None, "fp32"):
        options[f"migraphx_{settings.precision}_enable"] = "1"
    if settings.exhaustive_tune:
        options["migraphx_exhaustive_tune"] = "1"
    if not settings.calibration_table:
        return
    if not any(switch(name, options.get(name, "0")) for name in ("migraphx_int8_enable", "migraphx_fp8_enable")):
        config.notes.append("`calibration_table` has no effect without `precision: int8`")
    elif build.reads_table_folder:
        folder, name = os.path.split(settings.calibration_table)
        config.environment["ORT_MIGRAPHX_CACHE_PATH"] = folder
        options[_TABLE_OPTION] = name
    else:
        options[_TABLE_OPTION] = settings.calibration_table


def _move_options_to_environment(config: ProviderConfig, build: Build) -> None:
    options = config.provider_options
    for option in [option for option in options if option in PROVIDER_SETTINGS]:
        setting, value = PROVIDER_SETTINGS[option], options.pop(option)
        if setting.is_switch:
            value = str(int(switch(option, value)))
        variables = build.variables_for(setting)
        if not variables and value != "0":
            raise EngineFailure("unsupported", _lack_of(option, setting.since, build), "start")
        config.environment.update(dict.fromkeys(variables, value))


def _read_conversions(config: ProviderConfig, environment: Mapping[str, str]) -> None:
    for precision in _CONVERSIONS:
        variable = f"{_PREFIX}{precision.upper()}_ENABLE"
        if not environment.get(variable):
            continue
        is_on = switch(variable, environment[variable])
        config.environment[variable] = str(int(is_on))  # the provider reads only numbers
        if is_on:
            config.converted_to += (precision,)
    for pair in (("bf16", "fp16"), ("int8", "fp8")):
        if set(pair) <= set(config.converted_to):
            cause = f"both {pair[0]} and {pair[1]} are turned on, and the MIGraphX provider would then do neither"
            raise EngineFailure("error", f"{cause}. Check `precision`, the options and ORT_MIGRAPHX_*.", "start")


def _lack_of(option: str, since: Since, build: Build) -> str:
    if version_of(build.ort_version) < since.ort:
        first = ".".join(map(str, since.ort))
        return f"the MIGraphX provider has {option} from onnxruntime {first}, not in {build.ort_version}"
    remedy = "Use migraphx_model_cache_dir." if since.removed_in_ort else "Leave it out."
    return f"the MIGraphX provider in this onnxruntime {build.ort_version} does not read {option}. {remedy}"


def _check_calibration(precision: str, environment: Mapping[str, str], build: Build, model: Model | None) -> None:
    if not environment.get(_TABLE_VARIABLE):
        raise EngineFailure(
            "error",
            "without a calibration table the MIGraphX provider quantizes nothing. "
            "Give `calibration_table`, or use a pre-quantized model.",
        )
    if not build.has(capabilities.CALIBRATES_ON_INPUT):
        cause = f"before ROCm 6.1.3 the MIGraphX provider calibrates {precision} on neither the table nor an input"
        raise EngineFailure("unsupported", f"{cause}. {_OTHER_WAYS_TO_INT8}", "start")
    if model and model.has_fixed_shapes:
        cause = (
            f"the MIGraphX provider ignores the table's values, and where a model has no open dimension it calibrates "
            f"{precision} before it has seen any input"
        )
        raise EngineFailure("unsupported", f"{cause}. {_OTHER_WAYS_TO_INT8}", "start")


def _configure_fast_math(settings: EngineSettings, config: ProviderConfig, build: Build) -> None:
    config.fast_math = build.forces_fast_math
    if config.fast_math:
        config.notes.append("MIGraphXExecutionProvider has no fast-math switch: in this version it is always on")
    elif settings.fast_math:
        config.notes.append("MIGraphXExecutionProvider has no fast-math switch, so the toggle changes nothing")


def _separate_cache(config: ProviderConfig, environment: Mapping[str, str], build: Build, model: Model) -> None:
    """Give this model and these settings their own folder in the provider's cache.

    The provider's own key for a compiled program leaves out its precision, its weights and its first shapes.
    """
    variables = build.variables_for(PROVIDER_SETTINGS["migraphx_model_cache_dir"])
    root = next(filter(None, map(environment.get, variables)), None)
    if root is None:
        config.cache_variables = () if config.calibrates_on_first_input else tuple(variables)
        return
    if config.calibrates_on_first_input:
        config.notes.append("the provider's cache was not used, since a program depends on its calibration input")
        config.environment.update(dict.fromkeys(variables, ""))
        return
    told = {name: value for name, value in environment.items() if "MIGRAPHX_" in name and name not in variables}
    deciding = [model.identity or model.path, build.ort_version, build.rocm_version, told, config.provider_options]
    key = hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:24]
    folder = Path(root, key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"the provider's cache of compiled programs cannot be made in {root}: {error.strerror}"
        raise EngineFailure("error", f"{cause}. In a container, give it a mount with :rw.", "start") from error
    config.cache_variables, config.own_cache = tuple(variables), str(folder)
    config.environment.update(dict.fromkeys(variables, str(folder)))
