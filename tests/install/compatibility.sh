#!/usr/bin/env bash
# Checks that programs built against the released API still compile, link and run. Runs under
# scripts/with-server.sh.
#
#   compatibility.sh LIBRARY_DIRECTORY BUILD_DIRECTORY
#
# Add each new function to exported-symbols.txt.
set -euo pipefail

script_directory=$(dirname "$0") lib=$1 build=$2
mkdir -p "$build"

# An unmodified copy of include/asyncpool.h of that release.
release=$script_directory/release-0.1.0
release_checksum=b607e1ee0dc7c5917a7f9b9a91fd9cb327c1719a36101d63c36bb2ae7a7d86e2
sha256sum --check --quiet <<<"$release_checksum  $release/asyncpool.h"
# The Python binding's internal declarations were in that header, but not in the manual.
internal_names='pickle|pool_pass_turn'

nm --dynamic --defined-only --format=just-symbols "$lib/libasyncpool.so" | LC_ALL=C sort |
    diff -u "$script_directory/exported-symbols.txt" -

dynamic=$(readelf --dynamic "$lib/libasyncpool.so")
grep -q 'SONAME.*\[libasyncpool.so.0\]' <<<"$dynamic"
if grep NEEDED <<<"$dynamic" | grep -Ev '\[(lib(c|m|dl|rt|pthread|gcc_s)\.so|ld-linux)'; then
    echo "FAILED: the library depends on more than the C runtime"
    exit 1
fi

link_flags=(-L"$lib" "-Wl,-rpath,$lib" -lasyncpool)
awk -v internal_names="$internal_names" -f "$script_directory/redeclare.awk" "$release/asyncpool.h" \
    >"$build/redeclared.c"
cc -std=c11 -Werror -Iinclude "$build/redeclared.c" "${link_flags[@]}" -o "$build/redeclared"

cc -std=c99 -I"$release" tests/c/core.c "${link_flags[@]}" -o "$build/core"
timeout 60 "$build/core" "$ASYNCPOOL_TEST_URL"
echo "compatibility: passed"
