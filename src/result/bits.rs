//! Decodes BIT values.
//!
//! A stored BIT column is sent as big-endian bytes. An expression over one keeps the type BIT, but
//! its encoding depends on the function and on the query plan, and can differ between rows:
//!
//! | Encoding | MySQL | MariaDB (flags the column as binary) |
//! |---|---|---|
//! | decimal digits | COALESCE, IFNULL, GREATEST, LEAST | nearly all expressions |
//! | big-endian bytes | MAX, NULLIF, subqueries | window functions, UNION ALL, VALUES |
//! | those bytes, converted from latin1 to UTF-8 | IF, CASE | |
//!
//! The column definition does not say which, so a value is accepted only if all the encodings that
//! the server may have used, and that fit the bytes, agree on it.

use mysql_common::constants::ColumnFlags;

use super::{
    RowSet,
    columns::{Column, Encoding, ValueType},
    rows::CellLocation,
};
use crate::error::{Error, ErrorKind};

/// Decodes big-endian `bytes` of a column of `bit_count` bits.
pub(super) fn decode_bytes(bytes: &[u8], bit_count: u32) -> Option<u64> {
    let value = bytes
        .iter()
        .fold(0, |value, byte| value << 8 | u64::from(*byte));
    let fits = bytes.len() <= bit_count.min(64).div_ceil(8) as usize;
    (fits && value.unbounded_shr(bit_count) == 0).then_some(value)
}

fn decode_digits(bytes: &[u8], bit_count: u32) -> Option<u64> {
    let value: u64 = atoi_simd::parse_pos::<_, false>(bytes).ok()?;
    let has_leading_zero = bytes.len() > 1 && bytes[0] == b'0';
    (!has_leading_zero && value.unbounded_shr(bit_count) == 0).then_some(value)
}

fn decode_utf8(bytes: &[u8], bit_count: u32) -> Option<u64> {
    // MySQL's latin1 is Windows-1252.
    let (latin1, _, has_errors) = encoding_rs::WINDOWS_1252.encode(str::from_utf8(bytes).ok()?);
    decode_bytes(&latin1, bit_count).filter(|_| !has_errors)
}

/// Decodes the value of an expression, which [`check_bit_values`] must confirm.
pub(super) fn decode_expression(bytes: &[u8], column: &Column) -> Option<u64> {
    let from_digits = || decode_digits(bytes, column.length);
    let from_bytes = || decode_bytes(bytes, column.length);
    if column.flags.contains(ColumnFlags::BINARY_FLAG) {
        from_digits().or_else(from_bytes)
    } else {
        (from_bytes().or_else(from_digits)).or_else(|| decode_utf8(bytes, column.length))
    }
}

/// Whether MariaDB can answer `sql` with big-endian bytes in a column that it flags as binary.
fn may_return_flagged_bytes(sql: &[u8]) -> bool {
    const KEYWORDS: [&[u8]; 5] = [b"UNION", b"OVER", b"VALUES", b"CALL", b"EXECUTE"];
    sql.split(|byte| !byte.is_ascii_alphabetic() && *byte != b'_')
        .any(|word| {
            KEYWORDS
                .iter()
                .any(|keyword| word.eq_ignore_ascii_case(keyword))
        })
}

/// Fails if `set`, a result of `sql`, contains a BIT value that cannot be decoded with certainty.
#[inline]
pub fn check_bit_values(set: &RowSet, sql: &[u8], may_be_mysql: bool) -> Result<(), Error> {
    let columns = &set.columns;
    if columns.has_bit_expression || (may_be_mysql && columns.has_decimal_expression) {
        check_rows(set, sql, may_be_mysql)
    } else {
        Ok(())
    }
}

fn check_rows(set: &RowSet, sql: &[u8], may_be_mysql: bool) -> Result<(), Error> {
    let may_be_flagged_bytes = set.columns.has_bit_expression && may_return_flagged_bytes(sql);
    let is_certain = |column: &Column, bytes: &[u8]| {
        if column.encodings[0] != Encoding::BitExpression {
            // MySQL types `IF(condition, bit_column, 0)` as DECIMAL, but sends the column's bytes.
            let is_number = || {
                bytes
                    .iter()
                    .all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'))
            };
            return column.kind != ValueType::Decimal || is_number();
        }
        let bit_count = column.length;
        let alternatives = if column.flags.contains(ColumnFlags::BINARY_FLAG) {
            // MySQL 5.7 sets the flag with every encoding, and with negative numbers too.
            if may_be_mysql {
                return false;
            }
            // MariaDB pads bytes to the column's width.
            let may_be_bytes =
                may_be_flagged_bytes && bytes.len() == bit_count.div_ceil(8) as usize;
            [
                decode_bytes(bytes, bit_count).filter(|_| may_be_bytes),
                None,
            ]
        } else {
            [decode_digits, decode_utf8]
                .map(|decode| decode(bytes, bit_count).filter(|_| may_be_mysql))
        };
        decode_expression(bytes, column).is_some_and(|value| {
            alternatives
                .into_iter()
                .flatten()
                .all(|other| other == value)
        })
    };
    let mut locations = vec![CellLocation::default(); set.columns.list.len()];
    let mut offset = 0;
    for _ in 0..set.count {
        offset = set.locate(offset, &mut locations);
        for (column, location) in set.columns.list.iter().zip(&locations) {
            if set
                .cell(column, *location)
                .is_some_and(|cell| !is_certain(column, cell.bytes))
            {
                let name = column.name.to_string_lossy();
                let message = format!(
                    "column `{name}` is an expression over a BIT value, which the server sent in \
                     an ambiguous encoding; select `expression + 0` instead"
                );
                return Err(Error::new(ErrorKind::Range, message));
            }
        }
    }
    Ok(())
}
