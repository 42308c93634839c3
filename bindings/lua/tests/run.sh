#!/usr/bin/env bash
# Runs the suite inside host.c on each Lua, and then closes states with writes in flight.
#
#   run.sh LIBRARY_DIRECTORY BUILD_DIRECTORY LUA...
set -euo pipefail

tests=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
library=$1 build=$2
shift 2
read -ra arguments <<<"${LUA_TEST_ARGS:-}"

for lua; do
    echo "== $lua"
    export LUA_PATH="$tests/../?.lua;;" LUA_CPATH="$build/$lua/?.so;;"
    "$build/$lua/host" 1 "$tests/run.lua" "${arguments[@]}"
    "$build/$lua/host" 20 "$tests/closing_state.lua"
    if [[ $lua == luajit || $lua == lua5.4 ]]; then "$lua" "$tests/stream_memory.lua"; fi
    if [[ $lua == luajit ]]; then
        echo "== luajit, without the C module"
        LUA_CPATH=";;" LD_LIBRARY_PATH=$library "$build/$lua/host" 20 "$tests/closing_state.lua"
        echo "== luajit, without its FFI"
        luajit -e 'package.preload.ffi = nil' "$tests/run.lua" "${arguments[@]}"
    fi
done
