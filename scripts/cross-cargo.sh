#!/usr/bin/env bash
# Runs a cargo command for another platform.
#
#   cross-cargo.sh TARGET COMMAND [ARGUMENT...]
#
# It uses the installed Rust if that has the target (rustup target add TARGET). Otherwise it uses the
# newest Rust of conda-forge, which is older than the one that the crate requires, and builds the
# standard library from source.
set -euo pipefail

target=$1 command=$2
shift 2
options=(--target "$target" --locked)

if [[ ! -d $(rustc --print target-libdir --target "$target") ]]; then
    version=1.96.0
    toolchain=$("$(dirname "$0")/conda-env.sh" --no-deps {rust,rust-src,rust-std-x86_64-unknown-linux-gnu}=$version)
    export PATH=$toolchain/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO=cargo
    export RUSTC_WRAPPER=$PWD/scripts/older-rust/rustc-wrapper.sh
    options+=(--ignore-rust-version '-Zbuild-std=std,panic_unwind')
fi

# A check links nothing, so it needs no C compiler for the target. Settings under a crate's `links`
# name make cargo skip its build script.
if [[ $command == check ]]; then
    ring=$("${CARGO:-cargo}" pkgid ring)
    ring=${ring##*@}
    options+=(--config "target.$target.ring_core_${ring//./_}_.rustc-cfg=[]")
fi
exec "${CARGO:-cargo}" "$command" "${options[@]}" "$@"
