#!/usr/bin/env bash
# Runs the C test programs concurrently, under scripts/with-server.sh.
#
#   run.sh PROGRAM_DIRECTORY SHARED_LIBRARY
set -euo pipefail

programs=$1 library=$2
mode_options=(pipeline=on pipeline=off ssl-mode=REQUIRED 'ssl-mode=REQUIRED&pipeline=off')

# The other programs are built with AddressSanitizer, which detects leaks and invalid accesses in
# the C code. Valgrind also detects invalid accesses in the library.
run_memcheck() {
    local options=(--quiet --error-exitcode=1 --fair-sched=yes --leak-check=full
        '--show-leak-kinds=definite,indirect' '--errors-for-leak-kinds=definite,indirect')
    # Valgrind reports the output of the TLS library's assembly code as uninitialised.
    if [[ $2 == *tls || $2 == *ssl-mode* ]]; then options+=(--undef-value-errors=no); fi
    timeout 300 valgrind "${options[@]}" "$@"
}

run_valgrind_tests() {
    for url_options in "${mode_options[@]}"; do
        run_memcheck "$programs/core" "$ASYNCPOOL_TEST_URL?$url_options"
    done
    for mode in pipelined non-pipelined tls non-pipelined-tls; do run_memcheck "$programs/results" $mode; done
}

run_reload_test() {
    for url_options in "${mode_options[@]}"; do
        timeout 300 "$programs/reload" "$library" "$ASYNCPOOL_TEST_URL?$url_options"
    done
    echo "reload: passed"
}

run_sequentially() {
    local status=0
    for program; do "$programs/$program" || status=1; done
    return $status
}

process_ids=() status=0
run_valgrind_tests & process_ids+=($!)
run_reload_test & process_ids+=($!)
run_sequentially types parameters streams bad_input null_arguments connect memory_cap & process_ids+=($!)
run_sequentially callbacks process limits observe & process_ids+=($!)
for process_id in "${process_ids[@]}"; do wait "$process_id" || status=1; done
exit $status
