//! Builds jobs from Python's values and placeholder styles.

use std::ffi::c_char;

use super::{EMPTY, asyncpool_pickle, into_c_pickle};
use crate::{
    error::Result,
    ffi::{call::*, job::asyncpool_job, parameters::add_with_arguments, types::*},
    job::{
        Job, Param,
        marshal::{Item, Reader, Value},
    },
    result::Pickler,
    sql::{
        format_style::convert_format_style,
        parameters::{Argument, ToArgument, replace_names},
    },
};

impl ToArgument for Value<'_> {
    fn to_argument(&self) -> Result<Argument<'_, Self>> {
        match self {
            Self::List(items) => Ok(Argument::List(items)),
            Self::Name(name) => Ok(Argument::Name(name)),
            _ => self.to_param().map(Argument::Value),
        }
    }
}

fn add_statement(job: &mut Job, sql: &[u8], values: &[Value], is_prepared: bool) -> Result<()> {
    if (values.iter()).any(|value| matches!(value, Value::List(_) | Value::Name(_))) {
        add_with_arguments(job, sql, values, is_prepared)
    } else {
        job.add(sql, values, Value::to_param, is_prepared)
    }
}

/// Like pool_job_add(), for any number of statements. `data` is a concatenation of objects in
/// version 2 of Python's marshal format:
///
/// ```text
/// bytes:         the SQL of the statements that follow
/// True:          that SQL is prepared even without parameters
/// tuple or list: the parameters of one statement
/// dict:          the same, by name
/// int:           the row count that the last statement must have
/// ```
///
/// A parameter is None, a bool, an int, a float, a str, bytes, a set of one str for a DECIMAL, or a
/// tuple or list of parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_job_add_marshalled(
    job: Option<&mut asyncpool_job>,
    data: *const c_char,
    length: usize,
) -> asyncpool_status {
    return_status(|| {
        require(job, "job")?.0.record_build_error(|job| {
            let mut reader = Reader::new(unsafe { read_bytes(data, length, "data")? });
            let (mut sql, mut is_prepared, mut values) = (&[][..], false, Vec::new());
            while let Some(item) = reader.read_item(&mut values)? {
                match item {
                    Item::Sql(text) => (sql, is_prepared) = (text, false),
                    Item::Prepared => is_prepared = true,
                    Item::ExpectedRows(row_count) => job.expect_rows(row_count)?,
                    Item::Statement { is_named } => {
                        // An unused name selects binding by name, whose error names the placeholder.
                        if is_named && values.is_empty() && replace_names(sql) != sql {
                            values.extend([Value::Name(b""), Value::Param(Param::Null)]);
                        }
                        add_statement(job, sql, &values, is_prepared)?;
                    }
                }
            }
            Ok(())
        })
    })
}

/// Converts `%s` and `%(name)s` placeholders to `?`, and writes `[(sql, (name or None, ...))]`. If
/// `sql` has `?` placeholders, or `:name` placeholders and `is_named`, the pickle's length is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pool_convert_format_style(
    sql: *const c_char,
    sql_length: usize,
    is_named: bool,
    pickle: *mut asyncpool_pickle,
) -> asyncpool_status {
    return_status(|| {
        unsafe { write_output(pickle, EMPTY, "pickle")? };
        let sql = unsafe { read_bytes(sql, sql_length, "sql")? };
        if is_named && replace_names(sql) != sql {
            return Ok(());
        }
        if let Some(converted) = convert_format_style(sql)? {
            let bytes = Pickler::pickle(|pickler| {
                pickler.list([converted], |pickler, converted| {
                    pickler.tuple(|pickler| {
                        pickler.text(&converted.sql);
                        pickler.tuple_from_iter(converted.names, |pickler, name| {
                            pickler.optional(name, Pickler::text)
                        });
                    })
                })
            });
            unsafe { pickle.write(into_c_pickle(bytes)) };
        }
        Ok(())
    })
}
