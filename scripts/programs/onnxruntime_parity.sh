#!/bin/sh
# Run one of onnxruntime's parity tests against PyTorch: onnxruntime_parity.sh [TEST] [ARGUMENT...]
# TEST is gelu (the default), layernorm, or the path of a Python file. ORT_SOURCE_DIR names onnxruntime's checkout.
set -u
. "${0%/*}/common.sh"

name=${1:-gelu}
[ $# -eq 0 ] || shift
case $name in
*.py) test_file=$(in_suite "$name") ;;
*) test_file="${ORT_SOURCE_DIR:-/onnxruntime}/onnxruntime/test/python/transformers/test_parity_$name.py" ;;
esac
[ -f "$test_file" ] || cannot_run "there is no $test_file. Use a release built from source, or set ORT_SOURCE_DIR."
python3 -c 'import importlib.util as util, sys; sys.exit(not util.find_spec("torch"))' ||
    cannot_run "the parity tests need PyTorch, which this release lacks. rocm-6.4-source-pytorch has it."

if [ "${DLM_GPUS:-0}" != 0 ]; then
    # Without that they skip their GPU cases, and the CPU's results would stand for the GPU.
    python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
        cannot_run "the parity tests need a PyTorch that sees the GPU, and this release's does not"
    # They reach MIGraphX only when onnxruntime's own optimiser is off.
    [ ! -e /dev/kfd ] || set -- --no_optimize "$@"
fi
exec python3 "$test_file" "$@"
