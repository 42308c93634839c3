#!/usr/bin/env bash
# The RUSTC_WRAPPER with which cross-cargo.sh compiles code for the required Rust with an older one.
case ${CARGO_CRATE_NAME:-} in
asyncpool) exec "$@" '-Zcrate-attr=feature(int_format_into,result_option_map_or_default)' ;;
smallvec) [[ $CARGO_PKG_VERSION_MAJOR == 1 ]] || exec "${@/#*\/src\/lib.rs/$(dirname "$0")/smallvec.rs}" ;;
esac
exec "$@"
