//! Converts a cell to a number or to text, with the same result for both protocols.

use std::io::Write;

use mysql_common::constants::ColumnFlags;

use super::{
    bits,
    columns::{Column, Encoding, ValueType},
    digits::Digits,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    None,
    /// For an unsigned column, the bits of a `u64`.
    Integer(i64),
    Real(f64),
}

/// A cell converted according to its column's type.
pub struct Cell<'a> {
    pub kind: ValueType,
    pub number: Number,
    pub text: Option<&'a [u8]>,
}

/// A non-NULL cell as stored.
#[derive(Clone, Copy)]
pub struct RawCell<'a> {
    pub bytes: &'a [u8],
    /// The buffer from the start of `bytes` to its end.
    pub remaining: &'a [u8],
    pub column: &'a Column,
    pub binary: bool,
}

impl RawCell<'_> {
    #[inline(always)]
    pub fn encoding(self) -> Encoding {
        self.column.encodings[usize::from(self.binary)]
    }

    /// The value, if the column is of an integer or a floating-point type.
    #[inline(always)]
    pub fn number(self) -> Number {
        let digits = Digits {
            remaining: self.remaining,
            length: self.bytes.len(),
        };
        let integer = |value: Option<i64>| value.map_or(Number::None, Number::Integer);
        let real = |value: Option<f64>| value.map_or(Number::None, Number::Real);
        match self.encoding() {
            Encoding::Bytes | Encoding::Temporal => Number::None,
            Encoding::Bits => integer(bits::decode_bytes(self.bytes, 64).map(u64::cast_signed)),
            Encoding::BitExpression => {
                integer(bits::decode_expression(self.bytes, self.column).map(u64::cast_signed))
            }
            Encoding::SignedDigits => integer(digits.signed()),
            Encoding::UnsignedDigits => integer(digits.unsigned().map(u64::cast_signed)),
            Encoding::FloatDigits => real(digits.real::<f32>().map(f64::from)),
            Encoding::DoubleDigits => real(digits.real()),
            Encoding::I8 => integer(self.read_fixed(i8::from_le_bytes)),
            Encoding::I16 => integer(self.read_fixed(i16::from_le_bytes)),
            Encoding::I32 => integer(self.read_fixed(i32::from_le_bytes)),
            Encoding::U8 => integer(self.read_fixed(u8::from_le_bytes)),
            Encoding::U16 => integer(self.read_fixed(u16::from_le_bytes)),
            Encoding::U32 => integer(self.read_fixed(u32::from_le_bytes)),
            Encoding::Int64 => integer(self.read_fixed(i64::from_le_bytes)),
            Encoding::F32 => real(self.read_fixed(f32::from_le_bytes)),
            Encoding::F64 => real(self.read_fixed(f64::from_le_bytes)),
        }
    }

    #[inline(always)]
    fn read_fixed<const N: usize, T: Into<Wide>, Wide>(
        self,
        read: fn([u8; N]) -> T,
    ) -> Option<Wide> {
        self.bytes.first_chunk().map(|bytes| read(*bytes).into())
    }

    /// The value, if it is an integer.
    #[inline(always)]
    pub fn to_integer(self) -> Option<i128> {
        match self.number() {
            Number::Integer(bits) if self.column.kind == ValueType::UInt => {
                Some((bits as u64).into())
            }
            Number::Integer(value) => Some(value.into()),
            Number::Real(real) => (real.fract() == 0.0).then_some(real as i128),
            Number::None if self.is_temporal() => None,
            Number::None => parse_integral_decimal(self.bytes),
        }
    }

    #[inline(always)]
    pub fn to_real(self) -> Option<f64> {
        match self.number() {
            Number::Integer(bits) if self.column.kind == ValueType::UInt => {
                Some(bits as u64 as f64)
            }
            Number::Integer(value) => Some(value as f64),
            Number::Real(real) => Some(real),
            Number::None if self.is_temporal() => None,
            Number::None => fast_float2::parse(self.bytes)
                .ok()
                .filter(|real: &f64| real.is_finite()),
        }
    }

    fn is_temporal(self) -> bool {
        matches!(
            self.column.kind,
            ValueType::Date | ValueType::DateTime | ValueType::Time
        )
    }

    /// Whether the stored bytes are the cell's text. If not, [`Self::write_text`] makes it.
    #[inline(always)]
    pub fn is_text(self) -> bool {
        match self.encoding() {
            Encoding::Bytes | Encoding::Bits => true,
            Encoding::BitExpression => false,
            _ => !self.binary,
        }
    }

    /// Writes the cell as the text protocol would send it, except that a FLOAT keeps the digits
    /// that the server rounds off.
    pub fn write_text(self, out: &mut Vec<u8>) {
        if self.is_text() {
            return out.extend_from_slice(self.bytes);
        }
        if self.is_temporal() {
            return self.write_temporal(out);
        }
        if self.encoding() == Encoding::BitExpression {
            // The same bytes as for a stored column.
            let value = bits::decode_expression(self.bytes, self.column).unwrap_or_default();
            let byte_count = self.column.length.min(64).div_ceil(8) as usize;
            return out.extend_from_slice(&value.to_be_bytes()[8 - byte_count..]);
        }
        let decimals = usize::from(self.column.decimals);
        let text = match self.number() {
            Number::Real(real) if decimals < NOT_FIXED_DEC => format!("{real:.decimals$}"),
            Number::Real(real) if self.column.kind == ValueType::Float => {
                format_shortest(real as f32)
            }
            Number::Real(real) => format_shortest(real),
            _ => self.to_integer().unwrap_or_default().to_string(),
        };
        if self.column.flags.contains(ColumnFlags::ZEROFILL_FLAG) {
            let padding = (self.column.length.min(255) as usize).saturating_sub(text.len());
            out.resize(out.len() + padding, b'0');
        }
        out.extend_from_slice(text.as_bytes());
    }

    fn write_temporal(self, out: &mut Vec<u8>) {
        // The server omits trailing fields that are zero.
        let mut fields = [0; 12];
        let length = self.bytes.len().min(fields.len());
        fields[..length].copy_from_slice(&self.bytes[..length]);
        let micros = if self.column.kind == ValueType::Time {
            let sign = if fields[0] == 0 { "" } else { "-" };
            let hours = read_little_endian(&fields[1..5]) * 24 + u64::from(fields[5]);
            let _ = write!(out, "{sign}{hours:02}:{:02}:{:02}", fields[6], fields[7]);
            read_little_endian(&fields[8..12])
        } else {
            let year = read_little_endian(&fields[..2]);
            let _ = write!(out, "{year:04}-{:02}-{:02}", fields[2], fields[3]);
            if self.column.kind == ValueType::Date {
                return;
            }
            let _ = write!(out, " {:02}:{:02}:{:02}", fields[4], fields[5], fields[6]);
            read_little_endian(&fields[7..11])
        };
        let digits = match usize::from(self.column.decimals) {
            scale @ 0..=6 => scale,
            _ if micros == 0 => 0,
            _ => 6,
        };
        if digits > 0 {
            out.extend_from_slice(&format!(".{micros:06}").as_bytes()[..=digits]);
        }
    }
}

/// A floating-point column with at least this `decimals` has no fixed scale.
const NOT_FIXED_DEC: usize = 31;

fn read_little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rfold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// Accepts "12" and "12.00", but not "12.5".
fn parse_integral_decimal(text: &[u8]) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    let (integer, fraction) = text.split_once('.').unwrap_or((text, ""));
    fraction
        .bytes()
        .all(|digit| digit == b'0')
        .then(|| integer.parse().ok())?
}

/// The shortest text that round-trips to `real`, with an exponent where the server would use one.
fn format_shortest(real: impl std::fmt::Display + std::fmt::LowerExp) -> String {
    let (plain, scientific) = (real.to_string(), format!("{real:e}"));
    let exponent = scientific
        .rsplit_once('e')
        .and_then(|(_, exponent)| exponent.parse().ok());
    match exponent.unwrap_or(0) {
        -15..15 => plain,
        15.. if plain.contains('.') => plain,
        _ => scientific,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_formatted_as_by_the_servers() {
        for text in [
            "1e15",
            "100000000000000",
            "1.2345678901234568e17",
            "0.00001",
            "1e-16",
        ] {
            assert_eq!(format_shortest(text.parse::<f64>().unwrap()), text);
        }
        assert_eq!(format_shortest(1.5e-15), "0.0000000000000015");
        assert_eq!(format_shortest(1234567890123456.5), "1234567890123456.5");
    }

    #[test]
    fn only_integral_decimals_are_integers() {
        assert_eq!(parse_integral_decimal(b"-12.000"), Some(-12));
        assert_eq!(parse_integral_decimal(b"12.001"), None);
        assert_eq!(parse_integral_decimal(b""), None);
    }
}
