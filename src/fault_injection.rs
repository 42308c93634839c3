//! Switches that let the fault tests show that they detect a missing safeguard. Without the
//! `fault-injection` feature they compile to nothing.

use std::{env, sync::LazyLock};

#[cfg(test)]
thread_local!(static DISABLED_ON_THREAD: std::cell::Cell<&'static str> = const { std::cell::Cell::new("") });

/// For a unit test, on its own thread.
#[cfg(test)]
pub fn disable_safeguard(safeguard: &'static str) {
    DISABLED_ON_THREAD.set(safeguard);
}

/// Whether `ASYNCPOOL_DISABLE_SAFEGUARD`, a comma-separated list, names this safeguard.
pub fn is_safeguard_disabled(safeguard: &str) -> bool {
    static DISABLED_SAFEGUARDS: LazyLock<String> =
        LazyLock::new(|| env::var("ASYNCPOOL_DISABLE_SAFEGUARD").unwrap_or_default());
    #[cfg(test)]
    if DISABLED_ON_THREAD.get() == safeguard {
        return true;
    }
    cfg!(feature = "fault-injection")
        && DISABLED_SAFEGUARDS.split(',').any(|name| name == safeguard)
}

pub fn panic_if_requested(sql: &[u8]) {
    if cfg!(feature = "fault-injection")
        && memchr::memmem::find(sql, b"fault-injection:panic").is_some()
    {
        panic!("panic requested by the statement");
    }
}
