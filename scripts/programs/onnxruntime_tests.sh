#!/bin/sh
# Run onnxruntime's unit tests, which only a source build has: onnxruntime_tests.sh [GOOGLETEST ARGUMENT...]
# ORT_TEST_DIR names the folder of onnxruntime_test_all. The built-in source releases set it.
# ORT_EXCLUDED_TESTS names a list of tests to leave out, in place of the checkout's own. If empty, there is none.
set -u
. "${0%/*}/common.sh"

build=$(in_suite "${ORT_TEST_DIR:-${ORT_SOURCE_DIR:-/onnxruntime}/build/Linux/Release}")
[ -x "$build/onnxruntime_test_all" ] ||
    cannot_run "there is no onnxruntime_test_all in $build. Use a release built from source, or set ORT_TEST_DIR."

# onnxruntime's launcher for AMD's GPUs, pai_test_launcher.sh, leaves out the tests in this file beside it.
checkout=$(in_suite "${ORT_SOURCE_DIR:-$build/../../..}")
list=$checkout/tools/ci_build/github/pai/pai-excluded-tests.txt
if [ -n "${ORT_EXCLUDED_TESTS+set}" ]; then
    list=${ORT_EXCLUDED_TESTS:+$(in_suite "$ORT_EXCLUDED_TESTS")}
    [ -z "$list" ] || [ -f "$list" ] || cannot_run "ORT_EXCLUDED_TESTS names $list, which is not a file in this release"
elif [ ! -f "$list" ]; then
    echo "dlm: there is no $list, so only the entry's exclude_tests are left out"
    list=
fi
[ -z "$list" ] || exclude_listed_tests "$list"

# The tests must start in the build folder, and they write there. That folder belongs to root and is shared by
# parallel jobs, so each job gets links to it, and its own copy of the data.
work=$(mktemp -d "$DLM_OUT/.build.XXXXXX") || exit
trap 'rm -rf "$work"' EXIT
for entry in "$build"/*; do
    case ${entry##*/} in
    testdata) cp -RL "$entry" "$work/" && chmod -R u+w "$work/testdata" ;;
    *) ln -s "$entry" "$work/" ;;
    esac || cannot_run "cannot copy $entry to $work"
done
cd "$work" || exit

worst=0
# Newer versions keep the operators' tests in a second program.
for name in onnxruntime_test_all onnxruntime_provider_test; do
    [ -x "$build/$name" ] || continue
    run_gtest "$work/$name" "$@"
    status=$?
    [ "$status" -le "$worst" ] || worst=$status
done
exit "$worst"
