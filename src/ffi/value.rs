//! Conversions between `asyncpool_value` and the core's parameters and cells.

use std::ptr;

use super::{call::read_bytes, types::*};
use crate::{
    error::{Error, Result},
    job::Param,
    result::{Cell, Number, ValueType},
};

#[inline(always)]
pub(super) unsafe fn to_param(value: &asyncpool_value) -> Result<Param<'_>> {
    let data = || unsafe { read_bytes(value.data, value.length, "`data`") };
    Ok(match value.kind {
        _ if value.reserved != 0 => return Err(Error::argument("`reserved` must be 0")),
        ASYNCPOOL_TYPE_NULL => Param::Null,
        ASYNCPOOL_TYPE_INT => Param::Int(value.integer),
        ASYNCPOOL_TYPE_UINT => Param::UInt(value.integer as u64),
        ASYNCPOOL_TYPE_DOUBLE => Param::Double(value.real),
        ASYNCPOOL_TYPE_FLOAT => Param::Float(value.real as f32),
        ASYNCPOOL_TYPE_BLOB => Param::Blob(data()?),
        ASYNCPOOL_TYPE_TEXT | ASYNCPOOL_TYPE_DECIMAL..=ASYNCPOOL_TYPE_TIME
            if value.data.is_null() =>
        {
            Param::Null
        }
        ASYNCPOOL_TYPE_DECIMAL => Param::Decimal(data()?),
        ASYNCPOOL_TYPE_TEXT | ASYNCPOOL_TYPE_DATE..=ASYNCPOOL_TYPE_TIME => Param::Text(data()?),
        other => {
            return Err(Error::argument(format!(
                "kind {other} is not an ASYNCPOOL_TYPE_* value"
            )));
        }
    })
}

pub(super) fn from_param(param: Param<'_>) -> asyncpool_value {
    let (kind, number, text) = match param {
        Param::Null => (ValueType::Null, Number::None, None),
        Param::Int(i) => (ValueType::Int, Number::Integer(i), None),
        Param::UInt(u) => (ValueType::UInt, Number::Integer(u as i64), None),
        Param::Double(d) => (ValueType::Double, Number::Real(d), None),
        Param::Float(f) => (ValueType::Float, Number::Real(f.into()), None),
        Param::Text(text) => (ValueType::Text, Number::None, Some(text)),
        Param::Blob(blob) => (ValueType::Blob, Number::None, Some(blob)),
        Param::Decimal(digits) => (ValueType::Decimal, Number::None, Some(digits)),
    };
    from_cell(Cell { kind, number, text })
}

#[inline(always)]
pub(super) fn from_cell(cell: Cell<'_>) -> asyncpool_value {
    let (integer, real) = match cell.number {
        Number::None => (0, 0.0),
        Number::Integer(integer) => (integer, 0.0),
        Number::Real(real) => (0, real),
    };
    asyncpool_value {
        kind: to_c_type(cell.kind),
        reserved: 0,
        integer,
        real,
        data: cell.text.map_or(ptr::null(), |text| text.as_ptr().cast()),
        length: cell.text.map_or(0, <[u8]>::len),
    }
}

#[inline(always)]
pub(super) fn to_c_type(kind: ValueType) -> asyncpool_type {
    match kind {
        ValueType::Null => ASYNCPOOL_TYPE_NULL,
        ValueType::Int => ASYNCPOOL_TYPE_INT,
        ValueType::UInt => ASYNCPOOL_TYPE_UINT,
        ValueType::Double => ASYNCPOOL_TYPE_DOUBLE,
        ValueType::Text => ASYNCPOOL_TYPE_TEXT,
        ValueType::Blob => ASYNCPOOL_TYPE_BLOB,
        ValueType::Float => ASYNCPOOL_TYPE_FLOAT,
        ValueType::Decimal => ASYNCPOOL_TYPE_DECIMAL,
        ValueType::Date => ASYNCPOOL_TYPE_DATE,
        ValueType::DateTime => ASYNCPOOL_TYPE_DATETIME,
        ValueType::Time => ASYNCPOOL_TYPE_TIME,
    }
}
