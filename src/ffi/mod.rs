//! The C ABI: one file per C object, each a thin wrapper around the safe core.
//!
//! The doc comments of the exported functions become the header, which is the API reference. The
//! requirements on pointers that all functions share are stated once, in the header's preamble
//! (`cbindgen.toml`). The header follows the order of the modules below.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod types;

mod call;

mod pool;

mod options;

mod credentials;

mod job;

mod script;

mod submit;

mod poll;

mod future;

mod transaction;

mod blocking;

mod stream;

mod result;

mod rows;

mod observe;

/// cbindgen:ignore
mod python;

mod parameters;

mod value;

pub use {
    blocking::*, call::*, credentials::*, future::*, job::*, observe::*, options::*, poll::*,
    pool::*, result::*, rows::*, script::*, stream::*, submit::*, transaction::*, types::*,
};
