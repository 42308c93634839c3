#!/usr/bin/env bash
# run.sh BUILD_DIR [DOCTEST_ARGUMENT...], under scripts/with-server.sh
# Runs the programs and compares their output, then runs the suite in each pipeline mode.
set -euo pipefail

script_dir=$(dirname "$0") build_dir=$1
{
    "$build_dir/samples" "$ASYNCPOOL_TEST_URL"
    "$build_dir/startup_load" "$ASYNCPOOL_TEST_URL"
    "$build_dir/login_save" "$ASYNCPOOL_TEST_URL"
    "$build_dir/allocations"
    "$build_dir/exit"
    "$build_dir/exit" check
} | diff "$script_dir/programs/expected.txt" -

# The suite mostly waits, so the two modes run in parallel. It changes server settings, so
# pipeline=off gets a second server.
suite=(timeout 300 "$build_dir/suite" --no-intro "${@:2}")
background_log=$ASYNCPOOL_TEST_DIR/pipeline-off.log
ASYNCPOOL_TEST_PIPELINE=off "$script_dir/../../scripts/with-server.sh" "${suite[@]}" \
    >"$background_log" 2>&1 &
background_pid=$! status=0
echo "pipeline=on"
ASYNCPOOL_TEST_PIPELINE=on "${suite[@]}" || status=$?
wait "$background_pid" || status=$?
echo "pipeline=off"
cat "$background_log"
exit "$status"
