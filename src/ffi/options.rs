//! `asyncpool_options`.

use std::{ffi::c_char, path::Path};

use super::{call::*, types::*};
use crate::config::Options;

/// Options for pool_open(), collected from any combination of strings, files and single settings. A
/// later setting overrides an earlier one. docs/options.md lists all options.
pub struct asyncpool_options(pub(super) Options);

/// Creates an options object with the default values. Free it with pool_options_free().
#[unsafe(no_mangle)]
pub extern "C" fn pool_options_new() -> *mut asyncpool_options {
    box_handle(asyncpool_options(Options::default()))
}

/// Sets one option. `value` is used verbatim, with no quoting or escaping.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_options_set(
    options: Option<&mut asyncpool_options>,
    name: *const c_char,
    value: *const c_char,
) -> asyncpool_status {
    return_status(|| {
        let (name, value) = unsafe { (read_text(name, "name")?, read_text(value, "value")?) };
        Ok(require(options, "options")?.0.set(name, value)?)
    })
}

/// Parses a connection string in any format that pool_init() accepts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_options_parse(
    options: Option<&mut asyncpool_options>,
    string: *const c_char,
) -> asyncpool_status {
    return_status(|| {
        let string = unsafe { read_text(string, "string")? };
        Ok(require(options, "options")?.0.parse(string)?)
    })
}

/// Reads an INI file: a my.cnf with a [client] section, or a flat mysql.cnf.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_options_read_file(
    options: Option<&mut asyncpool_options>,
    path: *const c_char,
) -> asyncpool_status {
    return_status(|| {
        let path = Path::new(unsafe { read_text(path, "path")? });
        Ok(require(options, "options")?.0.read_file(path)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_options_free(options: *mut asyncpool_options) {
    unsafe { free_handle(options) }
}
