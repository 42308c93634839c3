//! Decides what a statement's argument means for a column, where that is certain.
//!
//! `7`, `'7'` and `'7x'` can name one row, and so can `'a'`, `'A'`, `'á'` and `'a '`. So a value has
//! a [`KeyValue`] only if two values with different ones are unequal, and two with the same are equal.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::catalog::ColumnType;
use crate::job::Param;

/// Compared with an integer column, a string is converted to a double, which holds this many digits.
const MAX_EXACT_DIGITS: usize = 15;

/// What a statement has in a placeholder of its template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argument<'a> {
    Param(Param<'a>),
    /// As written in text SQL.
    Literal(&'a [u8]),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeyValue<'a> {
    Integer(i64),
    /// In lower case if the collation ignores case.
    Text(Cow<'a, [u8]>),
}

pub type Key<'a> = SmallVec<KeyValue<'a>, 2>;

fn parse_integer(digits: &[u8]) -> Option<i64> {
    let is_canonical = matches!(digits, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    str::from_utf8(digits)
        .ok()
        .filter(|_| is_canonical)?
        .parse()
        .ok()
}

impl<'a> Argument<'a> {
    pub fn is_null(self) -> bool {
        match self {
            Self::Param(param) => param == Param::Null,
            Self::Literal(text) => text.eq_ignore_ascii_case(b"NULL"),
        }
    }

    /// The value, if it is a number without a fraction.
    pub fn to_integer(self) -> Option<i64> {
        match self {
            Self::Param(Param::Int(value)) => Some(value),
            Self::Param(Param::UInt(value)) => value.try_into().ok(),
            Self::Literal(digits) => parse_integer(digits),
            Self::Param(_) => None,
        }
    }

    /// The characters of a string without escapes.
    fn to_text(self) -> Option<&'a [u8]> {
        match self {
            Self::Param(Param::Text(text)) => Some(text),
            Self::Literal([quote @ (b'\'' | b'"'), text @ .., _])
                if !text.contains(quote) && !text.contains(&b'\\') =>
            {
                Some(text)
            }
            _ => None,
        }
    }

    /// The value, if it is an integer or a string that spells one exactly.
    pub fn parse_integer(self) -> Option<i64> {
        let digits = || {
            self.to_text()
                .filter(|digits| digits.len() <= MAX_EXACT_DIGITS)
        };
        self.to_integer().or_else(|| parse_integer(digits()?))
    }

    /// A value that the column cannot hold has no key: an INSERT could truncate it to another.
    pub fn to_key_value(self, column_type: ColumnType) -> Option<KeyValue<'a>> {
        match column_type {
            ColumnType::Integer { min, max } => self
                .parse_integer()
                .filter(|value| (min..=max).contains(value))
                .map(KeyValue::Integer),
            ColumnType::Text {
                max_length,
                ignores_case: Some(ignores_case),
            } => {
                // The known collations give each printable ASCII character a weight of its own.
                let text = self.to_text().filter(|text| {
                    (1..=max_length).contains(&text.len())
                        && text.iter().all(|byte| matches!(byte, b' '..=b'~'))
                        && !text.ends_with(b" ")
                })?;
                let needs_folding = ignores_case && text.iter().any(u8::is_ascii_uppercase);
                Some(KeyValue::Text(if needs_folding {
                    text.to_ascii_lowercase().into()
                } else {
                    text.into()
                }))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unambiguous_values_are_keys() {
        let integer = ColumnType::Integer {
            min: -128,
            max: 127,
        };
        let text = ColumnType::Text {
            max_length: 3,
            ignores_case: Some(true),
        };
        let get_key = |literal: &'static str, column_type| {
            Argument::Literal(literal.as_bytes()).to_key_value(column_type)
        };
        assert_eq!(get_key("'-7'", integer), Some(KeyValue::Integer(-7)));
        assert_eq!(get_key("'Ab'", text), get_key("\"aB\"", text));
        assert_ne!(get_key("'a b'", text), get_key("'ab'", text));
        for literal in ["'7x'", "'07'", "' 7'", "7.0", "0x7", "128", "NULL", "'+7'"] {
            assert_eq!(get_key(literal, integer), None, "{literal}");
        }
        for literal in ["7", "'á'", "'a '", "''", "'abcd'", r"'\a'", "''''", "'\t'"] {
            assert_eq!(get_key(literal, text), None, "{literal}");
        }
    }
}
