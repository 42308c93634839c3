//! Parameters, stored in the wire format of the binary protocol.

use mysql_common::io::{BufMutExt, ParseBuf};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Param<'a> {
    Null,
    Int(i64),
    UInt(u64),
    Float(f32),
    Double(f64),
    Text(&'a [u8]),
    Blob(&'a [u8]),
    Decimal(&'a [u8]),
}

/// A parameter's type as the protocol writes it: `MYSQL_TYPE_*`, then the unsigned flag.
pub type WireType = [u8; 2];

pub const NULL: WireType = [6, 0];
const INT: WireType = [8, 0];
const UINT: WireType = [8, 0x80];
const FLOAT: WireType = [4, 0];
const DOUBLE: WireType = [5, 0];
const TEXT: WireType = [253, 0];
pub const BLOB: WireType = [252, 0];
pub const DECIMAL: WireType = [246, 0];

impl Param<'_> {
    /// Fails if SQL cannot represent the value. Returns its length, unless it is a number or NULL.
    #[inline(always)]
    pub fn checked_length(self) -> Result<Option<usize>> {
        match self {
            Self::Null | Self::Int(_) | Self::UInt(_) => Ok(None),
            Self::Float(real) if real.is_finite() => Ok(None),
            Self::Double(real) if real.is_finite() => Ok(None),
            Self::Float(real) if !real.is_nan() => Err(Error::argument(
                "the value is too large for a FLOAT, and SQL has no infinity",
            )),
            Self::Float(_) | Self::Double(_) => Err(Error::argument("SQL has no NaN or infinity")),
            // The server would silently truncate at the first invalid byte.
            Self::Decimal(digits) if !is_decimal(digits) => {
                Err(Error::argument("the value is not a DECIMAL number"))
            }
            Self::Text(bytes) | Self::Blob(bytes) | Self::Decimal(bytes) => Ok(Some(bytes.len())),
        }
    }

    #[inline(always)]
    pub fn write_value(self, out: &mut Vec<u8>) -> WireType {
        match self {
            Self::Null => {}
            Self::Int(value) => out.extend_from_slice(&value.to_le_bytes()),
            Self::UInt(value) => out.extend_from_slice(&value.to_le_bytes()),
            Self::Float(value) => out.extend_from_slice(&value.to_le_bytes()),
            Self::Double(value) => out.extend_from_slice(&value.to_le_bytes()),
            Self::Text(bytes) | Self::Blob(bytes) | Self::Decimal(bytes) => {
                out.put_lenenc_str(bytes)
            }
        }
        match self {
            Self::Null => NULL,
            Self::Int(_) => INT,
            Self::UInt(_) => UINT,
            Self::Float(_) => FLOAT,
            Self::Double(_) => DOUBLE,
            Self::Text(_) => TEXT,
            Self::Blob(_) => BLOB,
            Self::Decimal(_) => DECIMAL,
        }
    }
}

fn is_decimal(digits: &[u8]) -> bool {
    fast_float2::parse::<f64, _>(digits).is_ok_and(f64::is_finite)
}

/// The parameters of one statement.
#[derive(Clone, Copy, Default)]
pub struct Params<'a> {
    pub types: &'a [WireType],
    /// The non-NULL values, concatenated.
    pub values: &'a [u8],
}

impl<'a> Params<'a> {
    pub fn len(self) -> usize {
        self.types.len()
    }

    pub fn iter(self) -> impl Iterator<Item = Param<'a>> {
        let mut values = ParseBuf(self.values);
        self.types.iter().map_while(move |&wire_type| {
            Some(match wire_type {
                NULL => Param::Null,
                INT => Param::Int(values.checked_eat_i64_le()?),
                UINT => Param::UInt(values.checked_eat_u64_le()?),
                FLOAT => Param::Float(values.checked_eat_f32_le()?),
                DOUBLE => Param::Double(values.checked_eat_f64_le()?),
                TEXT => Param::Text(values.checked_eat_lenenc_str()?),
                BLOB => Param::Blob(values.checked_eat_lenenc_str()?),
                _ => Param::Decimal(values.checked_eat_lenenc_str()?),
            })
        })
    }
}

/// Whether each placeholder has the same type in `a` and `b`. NULL matches every type.
pub fn are_types_compatible(a: &[WireType], b: &[WireType]) -> bool {
    a == b
        || a.len() == b.len()
            && a.iter()
                .zip(b)
                .all(|(a, b)| a == b || *a == NULL || *b == NULL)
}
