#!/usr/bin/env bash
# Checks what dropin.cmake does to a build, on the stand-in host: cmake.sh PREFIX_OF_ASYNCPOOL
set -euo pipefail

script_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
dropin=$1/share/asyncpool/trinitycore/dropin.cmake
temp_dir=$(mktemp -d)
trap 'rm -rf "$temp_dir"' EXIT
build_dir=$temp_dir/build

fail() {
    echo "cmake.sh: $*" >&2
    cat "$temp_dir/log" >&2
    exit 1
}

configure() {
    cmake -S "$script_dir/host" -B "$build_dir" -G Ninja -DHOST=master \
        -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "$@" >"$temp_dir/log" 2>&1
}

# The version macros that the updater gets when the mysql program prints this banner.
expect_macros() {
    printf '#!/bin/sh\necho "%s"\n' "$1" >"$temp_dir/mysql"
    chmod +x "$temp_dir/mysql"
    configure -DMYSQL_EXECUTABLE="$temp_dir/mysql" || fail "configuring failed"
    local macros
    macros=$(grep '"command".*Updater.cpp' "$build_dir/compile_commands.json" |
        grep -oE '(MYSQL|MARIADB)_VERSION_ID=[0-9]*' | xargs)
    [[ $macros == "$2" ]] || fail "banner '$1': expected '$2', got '$macros'"
}

configure -DCMAKE_PROJECT_INCLUDE="$dropin" || fail "the installed drop-in does not configure"
! grep -q no_such_client_library "$build_dir/build.ninja" ||
    fail "the client library is still linked"

expect_macros "mysql  Ver 8.4.2 for Linux on x86_64 (MySQL Community Server - GPL)" \
    MYSQL_VERSION_ID=80402
expect_macros "mysql  Ver 9.4.0-0ubuntu0.25.10.1 for Linux on x86_64" MYSQL_VERSION_ID=90400
expect_macros "mysql  Ver 15.1 Distrib 10.11.6-MariaDB, for debian-linux-gnu (x86_64)" \
    "MARIADB_VERSION_ID=101106 MYSQL_VERSION_ID=101106"
expect_macros "mariadb from 11.4.2-MariaDB, client 15.2 for Linux (x86_64)" \
    "MARIADB_VERSION_ID=110402 MYSQL_VERSION_ID=110402"

# A fork's own file is built too, and its copy is deleted when the fork removes it.
touch "$build_dir/src/server/database/Database/Fork.cpp"
configure || fail "configuring failed"
grep -q asyncpool-database/Database/Fork.cpp "$build_dir/compile_commands.json" ||
    fail "a fork's file is not built"
rm "$build_dir/src/server/database/Database/Fork.cpp"
configure || fail "configuring failed"
[[ ! -e $build_dir/asyncpool-database/Database/Fork.cpp ]] ||
    fail "the copy of a deleted file remains"

configure -UCMAKE_PROJECT_INCLUDE || true
grep -q "the stock build requires" "$temp_dir/log" ||
    fail "unsetting CMAKE_PROJECT_INCLUDE does not restore the stock build"

configure -DCMAKE_PROJECT_INCLUDE="$script_dir/../../bindings/trinitycore/dropin.cmake" \
    -Uasyncpool_DIR || fail "the drop-in does not configure from the sources"
ninja -C "$build_dir" -t commands tests | grep 'cargo.* build' >/dev/null ||
    fail "from the sources, the library is not built"

# A new build directory has no MYSQL_LIBRARY or MYSQL_INCLUDE_DIR cached by a stock configuration.
build_dir=$temp_dir/azerothcore
configure -DHOST=azerothcore -DCMAKE_PROJECT_INCLUDE="$dropin" ||
    fail "a target that links mysql does not configure in a new build directory"
ninja -C "$build_dir" modules >"$temp_dir/log" 2>&1 || fail "a target that links mysql does not build"
echo "dropin.cmake: passed"
