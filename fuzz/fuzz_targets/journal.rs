//! The input as a journal segment, and as a sequence of records.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| asyncpool::fuzzing::read_journal(bytes));
