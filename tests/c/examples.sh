#!/usr/bin/env bash
# Runs the C examples in the directory $1, under scripts/with-server.sh.
set -euo pipefail

examples=$1

# expect_output "PATTERN" COMMAND...: the command succeeds, and its whole output matches the glob.
expect_output() {
    local output
    # shellcheck disable=SC2053
    if output=$(timeout 180 "${@:2}") && [[ $output == $1 ]]; then return; fi
    printf 'FAILED: %s\n%s\n' "${*:2}" "$output"
    exit 1
}

list_tables() { scripts/server.sh sql "$ASYNCPOOL_TEST_DIR" -e "SHOW TABLES FROM $ASYNCPOOL_TEST_DATABASE"; }

before=$(list_tables)
expect_output '*killing the database*killing the game*restarting*available again*recovered the journal*has 5000 of its 5000 gold*No save was lost*' scripts/crash-demo.sh "$examples/demo"
if [[ $(list_tables) != "$before" ]]; then
    echo "FAILED: the demo did not drop its tables: $(list_tables)"
    exit 1
fi
expect_output 'hello, world' "$examples/hello" "$ASYNCPOOL_TEST_URL"
expect_output '*requested at tick 50*6 reports in*' "$examples/game_loop" "$ASYNCPOOL_TEST_URL"
expect_output 'loaded 1000 rows, up to item 1000*spell 1000' "$examples/startup_load" "$ASYNCPOOL_TEST_URL"
expect_output "player 7 is saved?player 7 logs in with 250 gold, a rusty sword, a bard's lute" \
    "$examples/login_and_save" "$ASYNCPOOL_TEST_URL"
echo "examples: 5 passed"
