//! Sizes, alignments, offsets, signedness and constants, as C and Rust each see them.

#![allow(clippy::all, reason = "ctest writes the code")]

#[path = "../../src/ffi/types.rs"]
mod types;
use types::*;

include!(concat!(env!("OUT_DIR"), "/checks.rs"));
