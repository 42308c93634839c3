//! The input as a server's replies to a query, a prepare and an execute.
#![no_main]

mod framing;

use asyncpool::fuzzing::read_replies;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|data: &[u8]| {
    read_replies(data);
    read_replies(&framing::encode_replies(data).concat());
});
