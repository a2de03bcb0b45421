# Runs a command under rocprofv3, or under the older rocprof. Arguments: FLAG... -- COMMAND...
export PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin
output=$DLM_OUT/rocprof_output
flags=()
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    flags+=("$1")
    shift
done
shift
mkdir -p "$output" || exit

if command -v rocprofv3 >/dev/null; then
    case " ${flags[*]} " in
        *" -d "* | *" --output-directory"*) ;;
        *) flags+=(-d "$output") ;;
    esac
    exec rocprofv3 "${flags[@]}" -- "$@"
fi
# The older one has no --runtime-trace, and takes no `--`.
exec rocprof "${flags[@]/--runtime-trace/--hip-trace}" -o "$output/results.csv" "$@"
