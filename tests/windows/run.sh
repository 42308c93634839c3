#!/usr/bin/env bash
# Builds programs against the Windows zip file, and runs them under Wine. Runs under
# scripts/with-server.sh.
#
#   run.sh ZIP_FILE BUILD_DIRECTORY [STEP...]
# shellcheck disable=SC2317 # run_step calls the test functions by name.
set -euo pipefail

zip_file=$1 build=$2 root=$PWD
shift 2
prefix=$build/unpacked/$(basename "$zip_file" .zip)
warnings=(-Wall -Wextra -Wpedantic -Werror)
cc=(x86_64-w64-mingw32-gcc-posix -I"$prefix/include")
cxx=(x86_64-w64-mingw32-g++-posix -I"$prefix/include")
library=$prefix/lib/asyncpool.lib

# These programs of tests/c test POSIX features: signals, fork, resource limits, dlopen and the resolver.
posix_programs=' connect memory_cap process reload '

export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
export WINEPATH="$prefix/bin;$build/runtime"
unset DISPLAY MAKEFLAGS

run_program() { timeout 900 wine "$@"; }

run_quietly() {
    "$@" >"$build/log" 2>&1 || {
        printf 'FAILED: %s\n%s\n' "$*" "$(tail -n 40 "$build/log")"
        return 1
    }
}

# run_c_tests SOURCE
run_c_tests() {
    local program
    program=$build/$(basename "$1" .c).exe
    "${cc[@]}" -std=c11 -D_GNU_SOURCE "${warnings[@]}" -Itests/c "$1" tests/c/support/harness.c \
        tests/windows/fault_proxy.c "$library" -static -pthread -lws2_32 -o "$program"
    run_program "$program"
}

test_core() {
    "${cc[@]}" -std=c99 "${warnings[@]}" tests/c/core.c "$library" -o "$build/core.exe"
    run_program "$build/core.exe" "$ASYNCPOOL_TEST_URL"
    run_program "$prefix/bin/asyncpool-journal.exe" list >/dev/null
}

test_msvc() {
    local clang=(clang --target=x86_64-pc-windows-msvc -fms-compatibility -ffreestanding
        -I"$prefix/include" "${warnings[@]}")
    "${clang[@]}" -x c++ -fsyntax-only "$prefix/include/asyncpool.h"
    "${clang[@]}" -c tests/windows/msvc.c -o "$build/msvc.obj"
    lld-link /nodefaultlib /entry:run_program /subsystem:console "/out:$build/msvc.exe" \
        "$build/msvc.obj" "$library" /usr/x86_64-w64-mingw32/lib/libkernel32.a
    run_program "$build/msvc.exe"

    # The macros of <windows.h>. MinGW's C++ library suppresses min and max, which MSVC's does not.
    {
        grep -rh '^#include <[a-z_]*>' "$prefix"/include/asyncpool*
        printf '%s\n' '#include <windows.h>' '#define min(a, b) !' '#define max(a, b) !' '#include <asyncpool.hpp>'
    } | "${cxx[@]}" -std=c++20 "${warnings[@]}" -Wconversion -fsyntax-only -x c++ -
}

# build_with_cmake SOURCE_DIRECTORY NAME [CMAKE_ARGUMENT...]
build_with_cmake() {
    run_quietly cmake -S "$1" -B "$build/$2" -G Ninja -DCMAKE_SYSTEM_NAME=Windows \
        -DCMAKE_CXX_COMPILER="${cxx[0]}" -DCMAKE_EXE_LINKER_FLAGS=-static "${@:3}"
    run_quietly cmake --build "$build/$2"
}

test_cmake() {
    build_with_cmake tests/windows hello -DCMAKE_PREFIX_PATH="$prefix"
    run_program "$build/hello/hello.exe" "$ASYNCPOOL_TEST_URL" | grep '^hello, world'
}

test_dropin() {
    build_with_cmake tests/trinitycore/host dropin -DHOST=trinitycore -DCMAKE_UNITY_BUILD=ON \
        -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DCMAKE_CXX_FLAGS="${warnings[*]}" \
        -DCMAKE_PROJECT_INCLUDE="$prefix/share/asyncpool/trinitycore/dropin.cmake"
    run_program "$build/dropin/programs/windows.exe" "$(printf '%s;' "$ASYNCPOOL_TEST_HOST" \
        "$ASYNCPOOL_TEST_PORT" "$ASYNCPOOL_TEST_USER" "$ASYNCPOOL_TEST_PASSWORD")$ASYNCPOOL_TEST_DATABASE"
}

test_lua() {
    local lua=$build/lua modules=$prefix/share/asyncpool/lua
    if [[ ! -e $lua/luajit/lib/libluajit.a ]]; then
        run_quietly cargo build --manifest-path tests/windows/lua/Cargo.toml --target-dir "$lua/cargo"
        OUT_DIR=$lua TARGET=x86_64-pc-windows-gnu HOST=x86_64-unknown-linux-gnu OPT_LEVEL=0 \
            CARGO_CFG_TARGET_POINTER_WIDTH=64 run_quietly "$lua/cargo/debug/asyncpool-windows-lua"
    fi

    # Lua 5.4 loads the C module, so both link to one DLL. LuaJIT uses its FFI.
    mkdir -p "$lua/asyncpool"
    "${cc[@]}" -shared -Wl,--whole-archive "$lua"/lua5.4/lib/*.a -Wl,--no-whole-archive -o "$lua/lua54.dll"
    "${cc[@]}" -shared -std=c99 "${warnings[@]}" -I"$lua/lua5.4/include" "$modules"/native/*.c \
        "$library" "$lua/lua54.dll" -o "$lua/asyncpool/native.dll"
    "${cc[@]}" -I"$lua/lua5.4/include" tests/windows/lua/host.c "$lua/lua54.dll" -o "$lua/lua54.exe"
    "${cc[@]}" -I"$lua/luajit/include" tests/windows/lua/host.c "$lua"/luajit/lib/*.a -o "$lua/luajit.exe"
    export LUA_PATH="$modules/?.lua"
    LUA_CPATH="$lua/?.dll" run_program "$lua/lua54.exe" tests/windows/lua/script.lua "$ASYNCPOOL_TEST_URL"
    LUA_CPATH=none run_program "$lua/luajit.exe" tests/windows/lua/script.lua "$ASYNCPOOL_TEST_URL"
}

run_step() {
    if declare -F "test_$1" >/dev/null; then
        "test_$1"
    elif [[ -e tests/windows/$1.c ]]; then
        run_c_tests "tests/windows/$1.c"
    else
        run_c_tests "tests/c/$1.c"
    fi
}

steps=("$@")
if ((${#steps[@]} == 0)); then
    for source in "$root"/tests/c/*.c; do
        name=$(basename "$source" .c)
        if [[ $posix_programs != *" $name "* ]]; then steps+=("$name"); fi
    done
    steps+=(platform chaos lua msvc cmake dropin)
fi

rm -rf "$build/unpacked" "$WINEPREFIX"/drive_c/{chaos-*,users/*/AppData/Local/asyncpool}
mkdir -p "$build/runtime" "$WINEPREFIX"
unzip -q "$zip_file" -d "$build/unpacked"
"${cc[@]}" -shared tests/windows/bcryptprimitives.c -o "$build/runtime/bcryptprimitives.dll"
# It serves only this WINEPREFIX. Started here, Wine's processes do not inherit a program's pipe.
trap 'wineserver --kill' EXIT
wineserver --persistent >/dev/null 2>&1
run_quietly wineboot

status=0
for step in "${steps[@]}"; do
    echo "== $step"
    # A subshell that is no condition, so that `set -e` applies in it.
    (run_step "$step") &
    wait $! || { echo "FAILED: $step" && status=1; }
done
exit $status
