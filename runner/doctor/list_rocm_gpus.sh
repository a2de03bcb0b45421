#!/bin/sh
# The job behind `dlm doctor --hardware` on AMD: ask ROCm which GPUs it can use.
PATH="$PATH:${ROCM_PATH:-/opt/rocm}/bin"
# From 7.13 on, ROCm lies in a folder such as /opt/rocm/core-7.14.
for folder in "${ROCM_PATH:-/opt/rocm}"/core*/bin; do
    PATH="$PATH:$folder"
done
if ! command -v rocminfo >/dev/null; then
    echo "ERROR: this release has no rocminfo" >&2
    exit 127
fi
# With no GPU, rocminfo may fail, and that is the right answer for a job that was given none.
rocminfo || [ "$DLM_GPUS" = 0 ]
