# Shared by the scripts in this folder. They keep to POSIX sh, since an image may have no bash.

# Give the job an `error` row: the release lacks something, and nothing under test is at fault.
cannot_run() {
    printf '%s\n' "$1" >&2
    reason=$(printf '%s' "$1" | tr -d '\000-\037' | sed 's/[\\"]/\\&/g')
    printf '{"status": "error", "reason": "%s"}\n' "$reason" >"$DLM_OUT/result.json"
    exit 2
}

# A path as the entry means it: relative to the suite, where that has such a file.
in_suite() {
    case $1 in
    /*) printf '%s' "$1" ;;
    *) if [ -e "$DLM_SUITE/$1" ]; then printf '%s' "$DLM_SUITE/$1"; else printf '%s' "$1"; fi ;;
    esac
}

# Add the GoogleTest patterns in a file, one a line, to the entry's exclusions.
exclude_listed_tests() {
    listed=$(sed 's/#.*//; s/[[:space:]]//g; /^$/d' "$1") || cannot_run "cannot read the exclusion list $1"
    [ -n "$listed" ] || return 0
    printf 'dlm: leaving out the tests that %s lists:\n%s\n' "$1" "$listed"
    DLM_EXCLUDE_TESTS=$(printf '%s\n' ${DLM_EXCLUDE_TESTS:+"$DLM_EXCLUDE_TESTS"} "$listed")
    GTEST_FILTER=$(without_tests "${GTEST_FILTER:-*}" "$listed")
    export GTEST_FILTER
}

# without_tests FILTER PATTERNS
# A GoogleTest filter that also leaves out these patterns, which come one a line.
without_tests() {
    excluded=$(printf '%s' "$2" | tr '\n' ':')
    case $1 in
    *-*) printf '%s' "$1${excluded:+:$excluded}" ;;
    *) printf '%s' "$1${excluded:+-$excluded}" ;;
    esac
}

# run_gtest PROGRAM [ARGUMENT...]
# dlm puts the entry's exclusions into GTEST_FILTER, which a --gtest_filter would replace. So the two are joined.
run_gtest() {
    program=$1
    shift
    for argument; do
        shift
        case $argument in
        --gtest_filter=*) argument=--gtest_filter=$(without_tests "${argument#*=}" "${DLM_EXCLUDE_TESTS:-}") ;;
        esac
        set -- "$@" "$argument"
    done
    "$program" "--gtest_output=xml:$DLM_OUT/${program##*/}.xml" "$@"
}
