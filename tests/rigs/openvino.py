"""The release and the settings that run OpenVINO's real provider on a CPU."""

OPENVINO = {"pip": ["onnxruntime-openvino==1.24.1"]}
# On a CPU that has bfloat16, OpenVINO would compute in that by default.
OPENVINO_ON_CPU = {
    "provider": "openvino",
    "provider_options": {"device_type": "CPU", "load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "f32"}}'},
}
