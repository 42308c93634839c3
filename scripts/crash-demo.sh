#!/usr/bin/env bash
# Runs the demo program $1 under with-server.sh, and crashes and restarts that server halfway.
set -euo pipefail

server=$(dirname "${BASH_SOURCE[0]}")/server.sh

"$1" "$ASYNCPOOL_TEST_URL" | {
    while IFS= read -r line; do
        echo "$line"
        case $line in
        ' 2.0 s'*)
            echo '  *** killing the database with SIGKILL'
            "$server" kill "$ASYNCPOOL_TEST_DIR"
            ;;
        ' 3.5 s'*)
            echo '  *** restarting the database'
            "$server" restart "$ASYNCPOOL_TEST_DIR" &
            ;;
        esac
    done
    wait
}
