//! The input as a SQL script to split into statements.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|script: &[u8]| asyncpool::fuzzing::split_script(script));
