//! Shared test support: servers, a fault proxy, mocked replies and a safe wrapper of the C API.

mod database;
mod fault_proxy;
mod job;
pub mod login;
pub mod mock;
mod outcome;
mod pool;
pub mod process;
mod server;
mod tls;
mod transaction;

use std::time::{Duration, Instant};

pub use ::asyncpool::ffi::*;
pub use {database::*, fault_proxy::*, job::*, outcome::*, pool::*, server::*, transaction::*};

/// The maximum wait for an expected event. It detects hangs, and is not a performance requirement.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PipelineMode {
    Pipelined,
    NonPipelined,
}

/// Defines one test per [`PipelineMode`] for each function that takes the mode as its parameter.
macro_rules! for_each_pipeline_mode {
    ($($(#[$attribute:meta])* $test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            $(#[$attribute])*
            fn pipelined() {
                super::$test(super::PipelineMode::Pipelined);
            }

            #[test]
            $(#[$attribute])*
            fn non_pipelined() {
                super::$test(super::PipelineMode::NonPipelined);
            }
        }
    )+};
}
pub(crate) use for_each_pipeline_mode;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(ms(milliseconds));
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < TEST_TIMEOUT,
            "timed out waiting until {description}"
        );
        sleep_ms(20);
    }
}

/// Returns the seed of the randomized tests: ASYNCPOOL_TEST_SEED, or 1 if that is not set.
pub fn get_seed() -> u64 {
    let seed = std::env::var("ASYNCPOOL_TEST_SEED").map_or(1, |text| text.parse().unwrap());
    println!("ASYNCPOOL_TEST_SEED={seed}");
    seed
}
