# Runs a command under rocm-trace-lite.
output=$DLM_OUT/rocm_trace_lite_output
mkdir -p "$output" || exit
exec rtl trace ${RTL_MODE:+--mode "$RTL_MODE"} -o "$output/trace.db" "$@"
