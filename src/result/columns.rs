//! Column metadata, parsed once for all results that have the same columns.

use std::{
    ffi::CString,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use lru::LruCache;
use mysql_common::{
    constants::{ColumnFlags, ColumnType},
    io::ParseBuf,
};

use crate::error::c_string;

/// The type of a cell as the host sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Null,
    Int,
    UInt,
    Float,
    Double,
    Decimal,
    Text,
    Blob,
    Date,
    DateTime,
    Time,
}

/// How a cell's bytes are decoded. Deciding that once per column leaves one branch per cell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// The bytes are the value.
    Bytes,
    /// A stored BIT column: big-endian bytes.
    Bits,
    /// An expression of type BIT, which has several encodings.
    BitExpression,
    SignedDigits,
    UnsignedDigits,
    FloatDigits,
    DoubleDigits,
    I8,
    I16,
    I32,
    U8,
    U16,
    U32,
    /// A signed or unsigned 64-bit integer.
    Int64,
    F32,
    F64,
    /// The fields of a date or a time.
    Temporal,
}

pub struct Column {
    pub name: CString,
    pub original_name: CString,
    pub table: CString,
    pub original_table: CString,
    pub database: CString,
    pub mysql_type: ColumnType,
    pub flags: ColumnFlags,
    pub collation: u16,
    pub length: u32,
    pub decimals: u8,
    pub kind: ValueType,
    /// The size of a cell in the binary protocol; 0 if cells are length-prefixed.
    pub width: u8,
    /// For the text protocol, then for the binary protocol.
    pub encodings: [Encoding; 2],
}

const BINARY_COLLATION: u16 = 63;

impl Column {
    fn new(definition: &mysql_common::packets::Column) -> Self {
        use ColumnType::*;
        let unsigned = definition.flags().contains(ColumnFlags::UNSIGNED_FLAG);
        let integer = if unsigned {
            ValueType::UInt
        } else {
            ValueType::Int
        };
        let (kind, width) = match definition.column_type() {
            MYSQL_TYPE_NULL => (ValueType::Null, 0),
            MYSQL_TYPE_TINY => (integer, 1),
            MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR => (integer, 2),
            MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 => (integer, 4),
            MYSQL_TYPE_LONGLONG => (integer, 8),
            MYSQL_TYPE_FLOAT => (ValueType::Float, 4),
            MYSQL_TYPE_DOUBLE => (ValueType::Double, 8),
            MYSQL_TYPE_BIT => (ValueType::UInt, 0),
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => (ValueType::Decimal, 0),
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => (ValueType::Date, 0),
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => (ValueType::DateTime, 0),
            MYSQL_TYPE_TIME => (ValueType::Time, 0),
            // MySQL labels JSON as binary, though it sends UTF-8.
            MYSQL_TYPE_JSON => (ValueType::Text, 0),
            _ if definition.character_set() == BINARY_COLLATION => (ValueType::Blob, 0),
            _ => (ValueType::Text, 0),
        };
        // A view's computed column has a table, but on MySQL no database. The columns of a temporary
        // table or a stored program have a name only.
        let has_table =
            !definition.schema_ref().is_empty() && !definition.org_table_ref().is_empty();
        let has_name_only =
            definition.table_ref().is_empty() && !definition.org_name_ref().is_empty();
        let is_expression =
            definition.flags().contains(ColumnFlags::BINARY_FLAG) || !(has_table || has_name_only);
        Self {
            name: c_string(&definition.name_str()),
            original_name: c_string(&definition.org_name_str()),
            table: c_string(&definition.table_str()),
            original_table: c_string(&definition.org_table_str()),
            database: c_string(&definition.schema_str()),
            mysql_type: definition.column_type(),
            flags: definition.flags(),
            collation: definition.character_set(),
            length: definition.column_length(),
            decimals: definition.decimals(),
            kind,
            width,
            encodings: get_encodings(kind, width, is_expression),
        }
    }
}

fn get_encodings(kind: ValueType, width: u8, is_expression: bool) -> [Encoding; 2] {
    use Encoding::*;
    match (kind, width) {
        (ValueType::Int, 1) => [SignedDigits, I8],
        (ValueType::Int, 2) => [SignedDigits, I16],
        (ValueType::Int, 4) => [SignedDigits, I32],
        (ValueType::Int, _) => [SignedDigits, Int64],
        (ValueType::UInt, 0) if is_expression => [BitExpression, BitExpression],
        (ValueType::UInt, 0) => [Bits, Bits],
        (ValueType::UInt, 1) => [UnsignedDigits, U8],
        (ValueType::UInt, 2) => [UnsignedDigits, U16],
        (ValueType::UInt, 4) => [UnsignedDigits, U32],
        (ValueType::UInt, _) => [UnsignedDigits, Int64],
        (ValueType::Float, _) => [FloatDigits, F32],
        (ValueType::Double, _) => [DoubleDigits, F64],
        (ValueType::Date | ValueType::DateTime | ValueType::Time, _) => [Bytes, Temporal],
        _ => [Bytes, Bytes],
    }
}

pub struct Columns {
    /// Unique in the process.
    pub id: u64,
    pub list: Vec<Column>,
    pub size: usize,
    pub(super) has_bit_expression: bool,
    pub(super) has_decimal_expression: bool,
    is_counted: AtomicBool,
}

impl Columns {
    /// Returns the size on the first call and 0 later, so that shared columns are counted once.
    pub fn take_size(&self) -> usize {
        self.size * usize::from(!self.is_counted.swap(true, Ordering::Relaxed))
    }
}

/// One connection's recent column lists, keyed by their definition packets. Text queries, and
/// prepared statements on MySQL, resend those with every result.
pub struct ColumnCache {
    lists: LruCache<Box<[u8]>, Arc<Columns>, foldhash::fast::RandomState>,
    definition_bytes: usize,
}

impl Default for ColumnCache {
    fn default() -> Self {
        Self {
            lists: LruCache::unbounded_with_hasher(Default::default()),
            definition_bytes: 0,
        }
    }
}

impl ColumnCache {
    const CAPACITY: usize = 256;
    const MAX_BYTES: usize = 2 << 20;

    /// `definitions` holds the column definition packets, each as a length-encoded string.
    pub fn columns(&mut self, definitions: &[u8]) -> Option<Arc<Columns>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if let Some(cached) = self.lists.get(definitions) {
            return Some(cached.clone());
        }
        let mut rest = ParseBuf(definitions);
        let mut list = Vec::new();
        while !rest.is_empty() {
            let definition = ParseBuf(rest.checked_eat_lenenc_str()?).parse(()).ok()?;
            list.push(Column::new(&definition));
        }
        let columns = Arc::new(Columns {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            size: size_of_val(&list[..]) + definitions.len(),
            has_bit_expression: list
                .iter()
                .any(|column| column.encodings[0] == Encoding::BitExpression),
            has_decimal_expression: list.iter().any(|column| {
                column.kind == ValueType::Decimal && column.flags.contains(ColumnFlags::BINARY_FLAG)
            }),
            is_counted: false.into(),
            list,
        });
        self.definition_bytes += definitions.len();
        while (self.lists.len() >= Self::CAPACITY || self.definition_bytes > Self::MAX_BYTES)
            && let Some((oldest, _)) = self.lists.pop_lru()
        {
            self.definition_bytes -= oldest.len();
        }
        self.lists.put(definitions.into(), columns.clone());
        Some(columns)
    }
}
