#!/bin/sh
# Run migraphx-driver: migraphx_driver.sh verify|perf|compile [MODEL] [FLAG...]
# The model is $MODEL, from the entry's `files`, or else the second argument. MIGRAPHX_DRIVER names another driver.
set -u
. "${0%/*}/common.sh"

case ${1:-} in
verify | perf | compile) action=$1 && shift ;;
*) cannot_run "the first argument of migraphx_driver.sh is verify, perf or compile, not '${1:-}'" ;;
esac
case ${1:--} in
-*) model=${MODEL:-} ;;
*) model=$(in_suite "$1") && shift ;;
esac
[ -f "$model" ] || cannot_run "there is no model at '$model'. Name one in the entry's args, or as files: {MODEL: ...}."

# From ROCm 10, MIGraphX's wheel puts the driver on PATH, and its package puts it beside ROCm, in extras-10.
find_driver() {
    rocm=${ROCM_PATH:-/opt/rocm}
    for candidate in "$rocm/bin/migraphx-driver" migraphx-driver \
        "$rocm"/extras-*/bin/migraphx-driver "$rocm"/../extras-*/bin/migraphx-driver; do
        command -v "$candidate" && return
    done
    echo migraphx-driver
}
driver=${MIGRAPHX_DRIVER:-$(find_driver)}
command -v "$driver" >/dev/null || cannot_run "this release has no $driver. Install MIGraphX, or set MIGRAPHX_DRIVER."

case " $* " in
*" --gpu "* | *" --ref "* | *" --cpu "*) ;;
*) if [ "${DLM_GPUS:-0}" = 0 ]; then set -- "$@" --ref; else set -- "$@" --gpu; fi ;;
esac
[ "${DLM_FAST_MATH:-0}" = 1 ] || set -- "$@" --disable-fast-math
[ -z "${DLM_BATCH:-}" ] || set -- "$@" --batch "$DLM_BATCH"

# The model comes first, because a flag that takes a list swallows every word after it.
"$driver" "$action" "$model" "$@"
status=$?
# Before ROCm 6.1 the driver says neither what it was asked to do nor that it finished.
echo "dlm: migraphx-driver $action exited with status $status"
exit "$status"
