//! The input as an option string, as `name=value` for the setter, and as an option file.
#![no_main]

use std::io::Write;
use std::time::Duration;

use asyncpool::fuzzing::Options;
use libfuzzer_sys::fuzz_target;
use tempfile::NamedTempFile;

const YEAR: Duration = Duration::from_secs(366 * 24 * 60 * 60);

fuzz_target!(|data: &[u8]| {
    if references_another_file(data) {
        return;
    }
    if let Ok(text) = str::from_utf8(data) {
        check_invariants(|options| options.parse(text));
        if let Some((name, value)) = text.split_once('=') {
            check_invariants(|options| options.set(name, value));
        }
    }
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(data).unwrap();
    check_invariants(|options| options.read_file(file.path()));
});

/// Keeps the fuzzer from opening a generated path, such as a terminal device.
fn references_another_file(data: &[u8]) -> bool {
    let letters = data.iter().filter(|byte| byte.is_ascii_alphabetic());
    let letters: String = letters.map(|b| b.to_ascii_lowercase() as char).collect();
    letters.contains("include") || letters.contains("defaultsfile")
}

fn check_invariants<E: ToString>(apply_input: impl FnOnce(&mut Options) -> Result<(), E>) {
    let mut options = Options::default();
    options.set("user", "game").unwrap();
    if let Err(error) = apply_input(&mut options) {
        let message = error.to_string();
        assert!(!message.contains(char::is_control), "{message:?}");
        assert_eq!(options.build().unwrap().user, "game");
    }
    if let Ok(config) = options.build() {
        assert!(!config.endpoints.is_empty());
        assert!(!config.name.is_empty() && !config.name.contains(char::is_control));
        assert!(!config.user.contains('\0') && !config.password.contains('\0'));
        assert!(!config.marker_table.1.contains('`'));
        assert!(config.initial_connections <= config.max_connections);
        assert!(config.max_queue_bytes > 0 && !config.connect_timeout.is_zero());
        assert!(config.job_timeout <= YEAR && config.checkout_timeout <= YEAR);
    }
}
