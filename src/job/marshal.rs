//! Reads statements and their parameters from version 2 of Python's `marshal` format, which the
//! interpreter writes much faster than Python code could fill an array of C values.

use mysql_common::io::ParseBuf;

use super::Param;
use crate::error::{Error, ErrorKind, Result};

/// The type codes of CPython's `Python/marshal.c`.
mod code {
    pub const NONE: u8 = b'N';
    pub const FALSE: u8 = b'F';
    pub const TRUE: u8 = b'T';
    pub const INT: u8 = b'i';
    pub const LONG: u8 = b'l';
    pub const BINARY_FLOAT: u8 = b'g';
    pub const BYTES: u8 = b's';
    pub const UNICODE: u8 = b'u';
    pub const TUPLE: u8 = b'(';
    pub const LIST: u8 = b'[';
    pub const DICT: u8 = b'{';
    pub const DICT_END: u8 = b'0';
    pub const SET: u8 = b'<';
}

const LONG_DIGIT_BITS: u32 = 15;
const MAX_DECIMAL_DIGITS: usize = 65;
/// Bounds the recursion. A valid parameter is at most a list of rows.
const MAX_LIST_DEPTH: usize = 8;

/// One of the concatenated objects of the input.
pub enum Item<'a> {
    /// A `bytes` object: the SQL of the statements that follow.
    Sql(&'a [u8]),
    /// `True`: that SQL is prepared even without parameters.
    Prepared,
    /// A tuple, a list or a dict: the parameters of one statement.
    Statement { is_named: bool },
    /// An `int`: the row count that the last statement must have.
    ExpectedRows(u64),
}

pub enum Value<'a> {
    Param(Param<'a>),
    /// A `str`, which may contain lone surrogates.
    Text(&'a [u8]),
    /// The decimal text of an `int` beyond 64 bits; `None` if a DECIMAL cannot hold it.
    BigInt(Option<Box<[u8]>>),
    List(Vec<Self>),
    /// The dict key of the next value.
    Name(&'a [u8]),
}

impl Value<'_> {
    #[inline(always)]
    pub fn to_param(&self) -> Result<Param<'_>> {
        match self {
            Self::Param(param) => Ok(*param),
            Self::Text(text) if text.is_ascii() || str::from_utf8(text).is_ok() => {
                Ok(Param::Text(text))
            }
            Self::Text(_) => Err(Error::argument("the text contains a lone surrogate")),
            Self::List(_) | Self::Name(_) => Err(make_format_error()),
            Self::BigInt(Some(digits)) => Ok(Param::Decimal(digits)),
            Self::BigInt(None) => Err(Error::new(
                ErrorKind::TooLarge,
                format!("the number needs more than DECIMAL's {MAX_DECIMAL_DIGITS} digits"),
            )),
        }
    }
}

pub struct Reader<'a>(ParseBuf<'a>);

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self(ParseBuf(data))
    }

    /// Returns `None` at the end of the input. A statement's parameters replace those in `values`.
    pub fn read_item(&mut self, values: &mut Vec<Value<'a>>) -> Result<Option<Item<'a>>> {
        let Some(code) = self.0.checked_eat_u8() else {
            return Ok(None);
        };
        values.clear();
        let item = match code {
            code::BYTES => self.read_bytes().map(Item::Sql),
            code::TRUE => Some(Item::Prepared),
            code::INT => (self.read_length()).map(|count| Item::ExpectedRows(count as u64)),
            code::TUPLE | code::LIST => {
                (self.read_list(values, 0)).map(|()| Item::Statement { is_named: false })
            }
            code::DICT => (self.read_dict(values)).map(|()| Item::Statement { is_named: true }),
            _ => None,
        };
        item.map(Some).ok_or_else(make_format_error)
    }

    fn read_list(&mut self, values: &mut Vec<Value<'a>>, depth: usize) -> Option<()> {
        for _ in 0..self.read_length()? {
            values.push(self.read_value(depth)?);
        }
        Some(())
    }

    fn read_dict(&mut self, values: &mut Vec<Value<'a>>) -> Option<()> {
        loop {
            match self.0.checked_eat_u8()? {
                code::DICT_END => return Some(()),
                code::UNICODE => {
                    values.extend([Value::Name(self.read_bytes()?), self.read_value(0)?])
                }
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn read_value(&mut self, depth: usize) -> Option<Value<'a>> {
        Some(Value::Param(match self.0.checked_eat_u8()? {
            code::NONE => Param::Null,
            code::FALSE => Param::Int(0),
            code::TRUE => Param::Int(1),
            code::INT => Param::Int(self.0.checked_eat_i32_le()?.into()),
            code::LONG => return self.read_long(),
            // NaN is the missing value of NumPy and pandas.
            code::BINARY_FLOAT => match self.0.checked_eat_f64_le()? {
                real if real.is_nan() => Param::Null,
                real => Param::Double(real),
            },
            code::BYTES => Param::Blob(self.read_bytes()?),
            code::UNICODE => return self.read_bytes().map(Value::Text),
            code::TUPLE | code::LIST if depth < MAX_LIST_DEPTH => {
                let mut items = Vec::new();
                return self
                    .read_list(&mut items, depth + 1)
                    .map(|()| Value::List(items));
            }
            // The format has no decimal type, so the package writes a set of one `str`.
            code::SET if (self.read_length()?, self.0.checked_eat_u8()?) == (1, code::UNICODE) => {
                Param::Decimal(self.read_bytes()?)
            }
            _ => return None,
        }))
    }

    fn read_length(&mut self) -> Option<usize> {
        self.0.checked_eat_i32_le()?.try_into().ok()
    }

    fn read_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.read_length()?;
        self.0.checked_eat(length)
    }

    fn read_long(&mut self) -> Option<Value<'a>> {
        let signed_count = self.0.checked_eat_i32_le()?;
        let bytes = self
            .0
            .checked_eat(2 * signed_count.unsigned_abs() as usize)?;
        let digits = (bytes.as_chunks().0.iter().rev()).map(|digit| u16::from_le_bytes(*digit));
        let sign = i128::from(signed_count.signum());
        let value = digits.clone().try_fold(0_i128, |value, digit| {
            (value.checked_mul(1 << LONG_DIGIT_BITS))?.checked_add(sign * i128::from(digit))
        });
        let param = value.and_then(|value| {
            let signed = i64::try_from(value).map(Param::Int);
            signed.or(u64::try_from(value).map(Param::UInt)).ok()
        });
        Some(param.map_or_else(
            || Value::BigInt(format_long(sign < 0, digits)),
            Value::Param,
        ))
    }
}

/// `digits` start with the most significant. Returns `None` if a DECIMAL cannot hold the number.
fn format_long(is_negative: bool, digits: impl Iterator<Item = u16>) -> Option<Box<[u8]>> {
    let mut decimal = [0_u8; MAX_DECIMAL_DIGITS];
    for digit in digits {
        let mut carry = u32::from(digit);
        for decimal_digit in decimal.iter_mut().rev() {
            carry += u32::from(*decimal_digit) << LONG_DIGIT_BITS;
            (*decimal_digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        if carry != 0 {
            return None;
        }
    }
    let text = (decimal.iter().skip_while(|digit| **digit == 0)).map(|digit| b'0' + digit);
    Some(
        is_negative
            .then_some(b'-')
            .into_iter()
            .chain(text)
            .collect(),
    )
}

#[cold]
fn make_format_error() -> Error {
    Error::argument("`data` is not a sequence of marshalled statements")
}
