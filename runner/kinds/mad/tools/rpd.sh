# Runs a command under rocmProfileData's tracer, and converts the trace where its converter is there.
output=$DLM_OUT/rpd_output
mkdir -p "$output" || exit
LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/lib:${ROCM_PATH:-/opt/rocm}/lib \
    runTracer.sh -o "$output/trace.rpd" "$@" || exit

converter=$(command -v rpd2tracing.py || echo /tmp/rocmProfileData/tools/rpd2tracing.py)
if [ -e "$converter" ]; then
    python3 "$converter" "$output/trace.rpd" "$output/trace.json"
else
    echo "the image has no rpd2tracing.py, so there is no trace.json"
fi
