//! The committed headers are the ones that `build.rs` generates.

use std::{env, fs, path::Path};

#[test]
fn committed_headers_are_current() {
    for (directory, name) in [
        ("include", "asyncpool.h"),
        ("bindings/python", "asyncpool_python.h"),
    ] {
        let generated = fs::read_to_string(Path::new(env!("OUT_DIR")).join(name)).unwrap();
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(directory)
            .join(name);
        if env::var_os("ASYNCPOOL_BLESS").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        assert!(
            fs::read_to_string(&path).unwrap() == generated,
            "{directory}/{name} differs from what src/ffi generates; run `make header`"
        );
    }
}
