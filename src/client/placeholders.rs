//! When a MySQL prepared statement may be reused for other parameter values. No I/O.
//!
//! MySQL gives each placeholder a type when it prepares the statement, and converts every value to
//! that type before it executes (`Item_param::convert_value`). When it prepares the statement again
//! by itself, as after `ALTER TABLE`, it takes the new types from those converted values, and from
//! the tables only for a NULL. So a placeholder keeps the type of an earlier value or of an earlier
//! column definition: '007' is stored in a VARCHAR as '7'. MariaDB does not convert values this way.

use mysql_common::constants::ColumnType;

use crate::{
    job::{
        Param, Params,
        param::{self, WireType, are_types_compatible},
    },
    result::Column,
};

const BINARY_COLLATION: u16 = 63;
/// The prepare reply gives the connection's character set, not the placeholder's. But a VARCHAR
/// placeholder holds 65,535 bytes, so this length in utf8mb4 implies 4 bytes per character, and
/// each such character set covers all of Unicode.
const UNICODE_VARCHAR_LENGTH: u32 = 65_535 / 4 * 4;

/// The values that the server converts for a placeholder.
#[derive(Clone, Copy, PartialEq)]
enum Conversion {
    /// None: the type is binary, JSON or Unicode text.
    Lossless,
    /// Text is converted to a character set that may be narrower than Unicode.
    CharacterSet,
    /// Strings are parsed as numbers.
    Numeric,
    /// Strings and numbers are parsed as dates or times.
    Temporal,
}

impl Conversion {
    fn from_definition(definition: &Column) -> Self {
        use ColumnType::*;
        match definition.mysql_type {
            MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => {
                Self::Temporal
            }
            MYSQL_TYPE_BIT => Self::Numeric,
            mysql_type if mysql_type.is_numeric_type() => Self::Numeric,
            MYSQL_TYPE_JSON => Self::Lossless,
            MYSQL_TYPE_VAR_STRING if definition.length == UNICODE_VARCHAR_LENGTH => Self::Lossless,
            _ if definition.collation == BINARY_COLLATION => Self::Lossless,
            _ => Self::CharacterSet,
        }
    }
}

/// The placeholders of one server-side statement.
#[derive(Default)]
pub struct Placeholders {
    /// The type of each placeholder's values; NULL until it has had another.
    wire_types: Vec<WireType>,
    /// A placeholder that has been NULL may have taken the type of a later column definition.
    has_been_null: Vec<bool>,
    conversions: Vec<Conversion>,
}

impl Placeholders {
    pub fn new(wire_types: &[WireType]) -> Self {
        Self {
            wire_types: wire_types.to_vec(),
            has_been_null: wire_types
                .iter()
                .map(|wire_type| *wire_type == param::NULL)
                .collect(),
            conversions: Vec::new(),
        }
    }

    /// `definitions` are those of the prepare reply.
    pub fn set_definitions(&mut self, definitions: &[Column]) {
        self.conversions = definitions
            .iter()
            .map(Conversion::from_definition)
            .collect();
    }

    /// Records `wire_types`, or returns false if a placeholder has had a value of another type.
    pub fn try_bind(&mut self, wire_types: &[WireType]) -> bool {
        if self.wire_types == wire_types {
            return true;
        }
        if !are_types_compatible(&self.wire_types, wire_types) {
            return false;
        }
        for (index, &wire_type) in wire_types.iter().enumerate() {
            match wire_type {
                param::NULL => self.has_been_null[index] = true,
                _ => self.wire_types[index] = wire_type,
            }
        }
        true
    }

    /// Whether the server may convert one of `params` by a column definition that can be out of
    /// date. Only a statement that was just prepared is then safe.
    pub fn may_convert(&self, params: Params) -> bool {
        // A NULL would keep the type of an earlier number, and turn a string comparison into a numeric one.
        let mut types = params
            .types
            .iter()
            .zip(&self.wire_types)
            .zip(&self.conversions);
        if types.any(|((current, earlier), conversion)| {
            *current == param::NULL && is_numeric(*earlier) && *conversion != Conversion::Numeric
        }) {
            return true;
        }
        let placeholders = self.conversions.iter().zip(&self.has_been_null);
        params
            .iter()
            .zip(placeholders)
            .any(
                |(param, (&conversion, &has_been_null))| match (param, conversion) {
                    (Param::Null, _) => false,
                    (_, Conversion::Temporal)
                    | (Param::Text(_) | Param::Blob(_), Conversion::Numeric) => true,
                    (Param::Text(bytes) | Param::Blob(bytes), _)
                        if has_been_null && has_numeric_prefix(bytes) =>
                    {
                        true
                    }
                    (Param::Text(text), _) => {
                        (has_been_null || conversion == Conversion::CharacterSet)
                            && !text.is_ascii()
                    }
                    _ => false,
                },
            )
    }
}

fn is_numeric([mysql_type, _]: WireType) -> bool {
    ColumnType::try_from(mysql_type).is_ok_and(|mysql_type| mysql_type.is_numeric_type())
}

/// True of every string that the server can parse as a number, a date or a time.
fn has_numeric_prefix(bytes: &[u8]) -> bool {
    matches!(
        bytes.iter().find(|byte| **byte > b' '),
        Some(b'0'..=b'9' | b'+' | b'-' | b'.')
    )
}
