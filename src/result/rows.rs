//! The rows of a result set, in one buffer.
//!
//! Rows are stored as received, with one change: a NUL follows each length-prefixed cell, so that C
//! can use it without a copy. A text row consists of such cells, with 0xFB for NULL. A binary row
//! is a NULL bitmap and then the non-NULL cells, with numbers at their fixed width.

use std::sync::Arc;

use mysql_common::constants::ColumnFlags;
use parking_lot::Mutex;

use super::{
    columns::{Column, Columns},
    convert::RawCell,
};

pub struct RowSet {
    pub columns: Arc<Columns>,
    pub binary: bool,
    pub count: usize,
    /// The end of the rows that the host has taken from a preview, if there was one.
    pub(super) previewed: Option<Arc<Mutex<RowOffset>>>,
    bytes: Vec<u8>,
    column_bytes: usize,
}

/// A position in a set: the number of rows and of bytes before it.
#[derive(Clone, Copy, Default)]
pub struct RowOffset {
    pub rows: usize,
    pub(super) bytes: usize,
}

/// The location of a cell's value in the buffer.
#[derive(Clone, Copy, Default)]
pub struct CellLocation {
    /// 0 for NULL: a length or a bitmap always comes first.
    start: usize,
    length: usize,
}

const MAX_PREALLOCATED_BYTES: usize = 256 << 10;
const GROWTH_CHECK_BYTES: usize = 1 << 20;
const NULL_CELL: u8 = 0xFB;
/// The bitmap of a binary row starts with two unused bits.
const BITMAP_OFFSET: usize = 2;

/// Locates the cell whose length prefix is at `offset`.
#[inline(always)]
fn locate_prefixed(bytes: &[u8], offset: usize) -> Option<CellLocation> {
    let first = *bytes.get(offset)?;
    if first < NULL_CELL {
        return Some(CellLocation {
            start: offset + 1,
            length: first.into(),
        });
    }
    let size = match first {
        0xFC => 2,
        0xFD => 3,
        0xFE => 8,
        _ => return None,
    };
    let mut length = [0; 8];
    length[..size].copy_from_slice(bytes.get(offset + 1..offset + 1 + size)?);
    let length = u32::try_from(u64::from_le_bytes(length)).ok()?;
    Some(CellLocation {
        start: offset + 1 + size,
        length: length as usize,
    })
}

#[inline(always)]
fn is_null(bitmap: &[u8], column: usize) -> bool {
    let bit = column + BITMAP_OFFSET;
    bitmap[bit / 8] & (1 << (bit % 8)) != 0
}

impl RowSet {
    pub fn new(columns: Arc<Columns>, binary: bool) -> Self {
        Self {
            column_bytes: 0,
            columns,
            binary,
            count: 0,
            previewed: None,
            bytes: Vec::new(),
        }
    }

    /// Copies the rows after `position`, and advances it to the end.
    pub fn copy_since(&self, position: &mut RowOffset) -> Self {
        let RowOffset { rows, bytes } = *position;
        (position.rows, position.bytes) = (self.count, self.bytes.len());
        Self {
            columns: self.columns.clone(),
            count: self.count - rows,
            bytes: self.bytes[bytes..].to_vec(),
            binary: self.binary,
            previewed: None,
            column_bytes: 0,
        }
    }

    /// Moves the rows out, and preallocates for the next ones.
    pub fn take_rows(&mut self) -> Self {
        let next = Self {
            bytes: Vec::with_capacity(self.bytes.capacity().min(MAX_PREALLOCATED_BYTES)),
            ..Self::new(self.columns.clone(), self.binary)
        };
        std::mem::replace(self, next)
    }

    pub fn previewed(&self) -> RowOffset {
        self.previewed
            .as_ref()
            .map_or_else(RowOffset::default, |taken| *taken.lock())
    }

    /// Splits the rows into `part_count` sets without their last `key_count` cells, from which
    /// `find_part` selects each row's set. Returns `None` if that fails, or if the other cells are
    /// not as `columns` describes them.
    pub fn split_by_trailing_cells(
        &self,
        columns: &Arc<Columns>,
        key_count: usize,
        part_count: usize,
        mut find_part: impl FnMut(&[RawCell]) -> Option<usize>,
    ) -> Option<Vec<Arc<Self>>> {
        let (kept_count, own_columns) = (columns.list.len(), &self.columns.list);
        let describe = |column: &Column| {
            (
                column.mysql_type,
                column.kind,
                column.collation,
                column.encodings,
            )
        };
        if own_columns.len() != kept_count + key_count
            || !own_columns[..kept_count]
                .iter()
                .map(describe)
                .eq(columns.list.iter().map(describe))
        {
            return None;
        }
        let mut parts: Vec<_> = (0..part_count)
            .map(|_| Self::new(columns.clone(), self.binary))
            .collect();
        let bitmap_sizes = if self.binary {
            (self.bitmap_size(), parts.first()?.bitmap_size())
        } else {
            (0, 0)
        };
        let mut locations = vec![CellLocation::default(); own_columns.len()];
        let (mut offset, mut key) = (0, Vec::with_capacity(key_count));
        for _ in 0..self.count {
            let next_offset = self.locate(offset, &mut locations);
            // MariaDB reports NOT NULL for a LEFT JOIN in an execution that is certain to find a row.
            let violates_flags = |(column, location): (&Column, &CellLocation)| {
                column.flags.contains(ColumnFlags::NOT_NULL_FLAG)
                    && self.cell(column, *location).is_none()
            };
            if columns.list.iter().zip(&locations).any(violates_flags) {
                return None;
            }
            key.clear();
            for (column, location) in own_columns.iter().zip(&locations).skip(kept_count) {
                key.push(self.cell(column, *location)?);
            }
            // No key is NULL, so no bit of the shortened bitmap has to be cleared.
            let prefix_size = match locations[kept_count].length {
                _ if self.binary && own_columns[kept_count].width > 0 => 0,
                length if length < NULL_CELL.into() => 1,
                _ => return None,
            };
            let part = &mut parts[find_part(&key)?];
            part.bytes
                .extend_from_slice(&self.bytes[offset..offset + bitmap_sizes.1]);
            part.bytes.extend_from_slice(
                &self.bytes[offset + bitmap_sizes.0..locations[kept_count].start - prefix_size],
            );
            part.count += 1;
            offset = next_offset;
        }
        Some(parts.into_iter().map(Arc::new).collect())
    }

    fn bitmap_size(&self) -> usize {
        (self.columns.list.len() + BITMAP_OFFSET).div_ceil(8)
    }

    /// The maximum stored size of a row packet: each cell may gain a NUL.
    #[inline]
    fn stored_size(&self, packet_size: usize) -> usize {
        packet_size + self.columns.list.len()
    }

    #[inline]
    pub fn has_capacity(&self, packet_size: usize, limit: usize) -> bool {
        self.bytes.len() + self.stored_size(packet_size) <= limit
    }

    /// Reserves memory for a row packet, unless the set would exceed `limit`, the allocation fails,
    /// or `can_grow(size, additional)` returns false.
    #[inline]
    pub fn reserve(
        &mut self,
        packet_size: usize,
        limit: usize,
        can_grow: impl FnOnce(usize, usize) -> bool,
    ) -> bool {
        let (size, capacity) = (self.bytes.len(), self.bytes.capacity());
        let additional = self.stored_size(packet_size) + SHORT_COPY_BYTES;
        if !self.has_capacity(packet_size, limit) {
            return false;
        }
        if size + additional <= capacity {
            // A cgroup is charged when a page is written, not when it is allocated.
            let starts_new_step =
                size / GROWTH_CHECK_BYTES != (size + additional) / GROWTH_CHECK_BYTES;
            return !starts_new_step || can_grow(size, additional.max(GROWTH_CHECK_BYTES));
        }
        // The capacity at least doubles.
        can_grow(capacity, additional.max(capacity)) && self.bytes.try_reserve(additional).is_ok()
    }

    /// Appends a row packet, or returns `None` if it does not match the columns. Every later read
    /// relies on this validation.
    #[inline]
    pub fn push(&mut self, packet: &[u8]) -> Option<()> {
        if self.binary {
            self.push_binary(packet.strip_prefix(&[0])?)
        } else {
            self.push_text(packet)
        }?;
        self.count += 1;
        Some(())
    }

    fn push_text(&mut self, row: &[u8]) -> Option<()> {
        let mut offset = 0;
        for _ in 0..self.columns.list.len() {
            if *row.get(offset)? == NULL_CELL {
                self.bytes.push(NULL_CELL);
                offset += 1;
            } else {
                let cell = locate_prefixed(row, offset)?;
                append_terminated(&mut self.bytes, row, offset, cell.start + cell.length)?;
                offset = cell.start + cell.length;
            }
        }
        (offset == row.len()).then_some(())
    }

    fn push_binary(&mut self, row: &[u8]) -> Option<()> {
        let bitmap = row.get(..self.bitmap_size())?;
        let (mut copied, mut offset) = (0, bitmap.len());
        for (index, column) in self.columns.list.iter().enumerate() {
            if is_null(bitmap, index) {
                continue;
            }
            offset += usize::from(column.width);
            if column.width == 0 {
                let cell = locate_prefixed(row, offset)?;
                offset = cell.start + cell.length;
                append_terminated(&mut self.bytes, row, copied, offset)?;
                copied = offset;
            }
        }
        self.bytes.extend_from_slice(row.get(copied..)?);
        (offset == row.len()).then_some(())
    }

    /// Locates the cells of the row at `offset`, and returns the offset of the next row.
    #[inline]
    pub fn locate(&self, offset: usize, locations: &mut [CellLocation]) -> usize {
        self.visit_row(offset, locations, |_, _, _| {})
    }

    /// [`Self::locate`], which also calls `visit` for each cell.
    #[inline(always)]
    pub fn visit_row(
        &self,
        mut offset: usize,
        locations: &mut [CellLocation],
        mut visit: impl FnMut(usize, &Column, CellLocation),
    ) -> usize {
        let bytes = &self.bytes[..];
        let bitmap = &bytes[offset..][..if self.binary { self.bitmap_size() } else { 0 }];
        offset += bitmap.len();
        for (index, (location, column)) in locations.iter_mut().zip(&self.columns.list).enumerate()
        {
            (*location, offset) = match usize::from(column.width) {
                _ if self.binary && is_null(bitmap, index) => (CellLocation::default(), offset),
                length @ 1.. if self.binary => (
                    CellLocation {
                        start: offset,
                        length,
                    },
                    offset + length,
                ),
                _ => locate_prefixed(bytes, offset)
                    .map_or((CellLocation::default(), offset + 1), |cell| {
                        (cell, cell.start + cell.length + 1)
                    }),
            };
            visit(index, column, *location);
        }
        offset
    }

    /// A cell, or `None` for NULL.
    #[inline(always)]
    pub fn cell<'a>(&'a self, column: &'a Column, location: CellLocation) -> Option<RawCell<'a>> {
        let remaining = (location.start != 0).then(|| &self.bytes[location.start..])?;
        Some(RawCell {
            bytes: &remaining[..location.length],
            remaining,
            column,
            binary: self.binary,
        })
    }

    /// Adds the columns' memory to this set's size, unless another set has counted it.
    pub fn account_for_columns(&mut self) {
        self.column_bytes = self.columns.take_size();
    }

    pub fn heap_size(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + self.column_bytes
    }
}

const SHORT_COPY_BYTES: usize = 16;

#[inline(always)]
fn append_terminated(out: &mut Vec<u8>, row: &[u8], from: usize, to: usize) -> Option<()> {
    // Most cells are short, and a copy of fixed size needs no call to memcpy.
    match row[from..].first_chunk::<SHORT_COPY_BYTES>() {
        Some(chunk) if to - from <= SHORT_COPY_BYTES => {
            out.extend_from_slice(chunk);
            out.truncate(out.len() - (SHORT_COPY_BYTES - (to - from)));
        }
        _ => out.extend_from_slice(row.get(from..to)?),
    }
    out.push(0);
    Some(())
}
