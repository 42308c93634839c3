#!/usr/bin/env bash
# Builds a manylinux wheel into OUTPUT_DIRECTORY/dist, from the root of the repository.
#
#   build-manylinux.sh STATIC_LIBRARY TOOL_DIRECTORY OUTPUT_DIRECTORY
#
# Rust's standard library supports glibc 2.17, and the versions of glibc's symbols are chosen only at
# link time. So this links the static library again, against conda-forge's copy of that glibc.
set -euo pipefail

static_library=$1 tools=$2 output=$3
machine=$(uname -m)
platform=manylinux_2_17_$machine
prefix=$(scripts/conda-env.sh "sysroot_linux-${machine/x86_/}=2.17")
sysroot=$prefix/$machine-conda-linux-gnu/sysroot

rm -rf "$output"
mkdir -p "$output"
mapfile -t symbols <tests/install/exported-symbols.txt
echo "{ global: ${symbols[*]/%/;} local: *; };" >"$output/exports.map"
"${CC:-cc}" -shared -o "$output/libasyncpool.so" --sysroot="$sysroot" -B"$sysroot/usr/lib64" \
    -Wl,--version-script="$output/exports.map",--gc-sections,--strip-debug,--as-needed \
    -Wl,-z,defs,-z,nodelete,-z,relro,-z,now,-z,noexecstack "${symbols[@]/#/-Wl,--require-defined=}" \
    "$static_library" -lgcc_s -lutil -lrt -lpthread -lm -ldl
"$tools/python" scripts/notices.py "${CARGO:-cargo}" >"$output/THIRD-PARTY-LICENSES"

ASYNCPOOL_LIBRARY=$output/libasyncpool.so ASYNCPOOL_WHEEL_PLATFORM=$platform \
    "$tools/hatchling" build -t wheel -d "$output/dist"
report=$("$tools/auditwheel" show "$output"/dist/*.whl)
echo "$report"
tr '\n' ' ' <<<"$report" | grep -q "consistent with the following platform tag: \"$platform\""
