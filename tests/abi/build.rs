//! Generates the checks of `src/ffi/types.rs` against the committed header.

const TYPES: &str = "../../src/ffi/types.rs";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={TYPES}");
    println!("cargo::rerun-if-changed=../../include/asyncpool.h");
    let mut generator = ctest::TestGenerator::new();
    generator
        .edition(2024)
        .include("../../include")
        .header("asyncpool.h")
        // C sees only a pointer to it.
        .skip_struct(|item| item.ident() == "asyncpool_result");
    generator.try_build_test(TYPES, "checks.rs")?;
    Ok(())
}
