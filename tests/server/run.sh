#!/usr/bin/env bash
# Runs the test program under with-server.sh. It skips the tests that skipped.txt lists for the
# server or its proxy, and prints the reason for each.
#
#   run.sh COMMAND [ARGUMENT...]
set -euo pipefail

target=$ASYNCPOOL_TEST_FLAVOR-${ASYNCPOOL_TEST_VERSION:-system}+$ASYNCPOOL_TEST_PROXY
skip_arguments=()
while read -r pattern test_name reason; do
    # shellcheck disable=SC2053 # The right side is a pattern.
    if [[ $pattern && $pattern != '#' && $target == $pattern ]]; then
        echo "Skipped on $target: $test_name: $reason"
        skip_arguments+=(--skip "$test_name")
    fi
done <"$(dirname "${BASH_SOURCE[0]}")/skipped.txt"
exec "$@" "${skip_arguments[@]}"
