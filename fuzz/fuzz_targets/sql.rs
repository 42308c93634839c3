//! The input as a statement to analyze, classify, parse and redact.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|sql: &[u8]| asyncpool::fuzzing::scan_sql(sql));
