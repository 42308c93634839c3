#!/usr/bin/env bash
# Runs a command with a temporary server, which is removed when the command exits for any reason.
#
#   with-server.sh [--flavor FLAVOR] [--proxy PROXY] [--no-tls] [--mysqld ARGUMENT]... COMMAND [ARGUMENT...]
#
# The command finds the server in ASYNCPOOL_TEST_URL (mysql://user:password@127.0.0.1:port/database)
# and ASYNCPOOL_TEST_{HOST,PORT,SOCKET,USER,PASSWORD,DATABASE,CA,FLAVOR,VERSION}. Only the command
# uses the server, and can control it with: server.sh kill|restart|sql "$ASYNCPOOL_TEST_DIR"
# XDG_STATE_HOME is temporary too, and with it the default journal directory.
set -euo pipefail

server=$(dirname "${BASH_SOURCE[0]}")/server.sh
options=() server_arguments=()
while [[ ${1:-} == --* ]]; do
    case $1 in
    --flavor | --proxy) options+=("$1" "${2:?$1 needs a value}") && shift ;;
    --mysqld) server_arguments+=("${2:?--mysqld needs a value}") && shift ;;
    --) shift && break ;;
    *) options+=("$1") ;;
    esac
    shift
done
: "${1:?usage: with-server.sh [OPTION...] COMMAND [ARGUMENT...]}"

directory=$(mktemp -d -t asyncpool.XXXXXX)
trap 'rmdir "$directory" 2>/dev/null || "$server" remove "$directory"' EXIT
"$server" start "$directory" "${options[@]}" -- "${server_arguments[@]}"
mapfile -t variables <"$directory/env"
env "${variables[@]}" XDG_STATE_HOME="$directory/state" "$@"
