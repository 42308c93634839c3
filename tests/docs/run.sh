#!/usr/bin/env bash
# Compiles and runs the ```c samples of the README and of docs/, under scripts/with-server.sh.
#
#   run.sh BUILD_DIRECTORY COMPILER [FLAG...]
#
# samples.awk describes how samples become programs. Each program gets the tables of schema.sql, and
# the server's URL both as its argument and in place of any "mysql://..." in its text.
set -euo pipefail

script_directory=$(dirname "$0") build=$1 compiler=$2
shift 2
rm -rf "$build" && mkdir -p "$build"
awk -v output_directory="$build" -v url="$ASYNCPOOL_TEST_URL" -f "$script_directory/samples.awk" README.md docs/*.md

count=0
for source in "$build"/*.c; do
    "$compiler" -I"$script_directory" "$source" "$@" -o "${source%.c}"
    scripts/server.sh sql "$ASYNCPOOL_TEST_DIR" "$ASYNCPOOL_TEST_DATABASE" <"$script_directory/schema.sql"
    if ! output=$(timeout 60 "${source%.c}" "$ASYNCPOOL_TEST_URL" 2>&1); then
        printf 'FAILED: %s\n%s\n' "$source" "$output"
        exit 1
    fi
    count=$((count + 1))
done
echo "docs: $count programs passed"
