//! `asyncpool_result`: columns, rows and cells of the current result set.

use std::{ffi::c_char, ptr};

use super::{
    call::*,
    result::{get_cursor, get_cursor_mut},
    types::*,
    value,
};
use crate::error::Error;

/// The number of rows in the current result set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_row_count(result: *const asyncpool_result) -> usize {
    return_value_or(0, || Ok(unsafe { get_cursor(result)? }.row_count()))
}

/// The number of columns in the current result set; 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_column_count(result: *const asyncpool_result) -> usize {
    return_value_or(0, || Ok(unsafe { get_cursor(result)? }.columns().len()))
}

/// Describes a column. Column indexes start at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_column(
    result: *const asyncpool_result,
    column: usize,
    description: *mut asyncpool_column,
) -> asyncpool_status {
    return_status(|| {
        let column = unsafe { get_cursor(result)? }.column(column)?;
        let c_column = asyncpool_column {
            name: column.name.as_ptr(),
            original_name: column.original_name.as_ptr(),
            table: column.table.as_ptr(),
            original_table: column.original_table.as_ptr(),
            database: column.database.as_ptr(),
            kind: value::to_c_type(column.kind),
            mysql_type: column.mysql_type as u32,
            flags: column.flags.bits().into(),
            collation: column.collation.into(),
            length: column.length,
            decimals: column.decimals.into(),
        };
        unsafe { write_output(description, c_column, "description") }
    })
}

/// Finds the first column with this name, ignoring ASCII case.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_column_index(
    result: *const asyncpool_result,
    name: *const c_char,
    column: *mut usize,
) -> asyncpool_status {
    return_status(|| unsafe {
        let index = get_cursor(result)?.column_index(read_bytes(name, NUL_TERMINATED, "name")?)?;
        write_output(column, index, "column")
    })
}

/// A cache key for column descriptions: result sets with the same id have the same columns. It is
/// below 2^53, and 0 if there is no result set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_columns_id(result: *const asyncpool_result) -> u64 {
    return_value_or(0, || Ok(unsafe { get_cursor(result)? }.columns_id()))
}

/// Moves to the next row, or returns false at the end. A result starts before its first row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_next_row(result: *mut asyncpool_result) -> bool {
    return_value_or(false, || Ok(unsafe { get_cursor_mut(result)? }.next_row()))
}

/// Whether a cell of the current row is SQL NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_is_null(result: *const asyncpool_result, column: usize) -> bool {
    return_value_or(false, || unsafe { get_cursor(result)? }.is_null(column))
}

/// Any cell of the current row as NUL-terminated text, which is valid as long as the result. Blobs
/// and BIT values are returned as raw bytes. `length` may be NULL.
///
/// Returns NULL for SQL NULL. For an invalid `column` it also returns NULL, and sets
/// pool_last_error().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_text(
    result: *mut asyncpool_result,
    column: usize,
    length: *mut usize,
) -> *const c_char {
    return_value_or(ptr::null(), || unsafe {
        write_optional_output(length, 0);
        let Some(text) = get_cursor_mut(result)?.text(column)? else {
            return Ok(ptr::null());
        };
        write_optional_output(length, text.len());
        Ok(text.as_ptr().cast())
    })
}

/// Reads a cell as a signed integer, on either protocol. Returns ASYNCPOOL_ERR_NULL for SQL NULL,
/// and ASYNCPOOL_ERR_RANGE for anything but an integer in range; `value` is then 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_int(
    result: *const asyncpool_result,
    column: usize,
    value: *mut i64,
) -> asyncpool_status {
    return_status(|| unsafe {
        write_output(value, 0, "value")?;
        write_output(value, get_cursor(result)?.int(column)?, "value")
    })
}

/// Like result_int(), for unsigned integers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_uint(
    result: *const asyncpool_result,
    column: usize,
    value: *mut u64,
) -> asyncpool_status {
    return_status(|| unsafe {
        write_output(value, 0, "value")?;
        write_output(value, get_cursor(result)?.uint(column)?, "value")
    })
}

/// Reads a cell as the nearest double. Returns ASYNCPOOL_ERR_NULL for SQL NULL, and
/// ASYNCPOOL_ERR_RANGE for a non-numeric value; `value` is then 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_double(
    result: *const asyncpool_result,
    column: usize,
    value: *mut f64,
) -> asyncpool_status {
    return_status(|| unsafe {
        write_output(value, 0.0, "value")?;
        write_output(value, get_cursor(result)?.double(column)?, "value")
    })
}

/// Advances by as many complete rows as fit in `capacity` cells, writes them to `cells` in
/// row-major order, and returns the row count; 0 at the end. The last row becomes the current row.
///
/// A cell's `kind` is that of its column, or ASYNCPOOL_TYPE_NULL. Its `data` is NUL-terminated and
/// valid as long as the result. On the text protocol numbers also have `data`: the text that the
/// server sent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn result_fetch(
    result: *mut asyncpool_result,
    cells: *mut asyncpool_value,
    capacity: usize,
) -> usize {
    return_value_or(0, || {
        let cursor = unsafe { get_cursor_mut(result)? };
        require(unsafe { cells.as_ref() }, "cells")?;
        let column_count = cursor.columns().len();
        if capacity < column_count {
            return Err(Error::argument(format!(
                "capacity is {capacity}, but a row has {column_count} cells"
            )));
        }
        let mut next_cell = cells;
        Ok(cursor.fetch(capacity / column_count.max(1), |cell| unsafe {
            next_cell.write(value::from_cell(cell));
            next_cell = next_cell.add(1);
        }))
    })
}
