//! A position in an outcome: statement, result set and row.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Outcome, Summary,
    columns::{Column, Encoding, ValueType},
    convert::{Cell, Number, RawCell},
    rows::{CellLocation, RowSet},
};
use crate::error::{Error, ErrorKind, Result};

/// All text that it returns is NUL-terminated, and stays valid until the cursor is dropped.
pub struct Cursor {
    outcome: Arc<Outcome>,
    /// `None` until `seek_statement` is called: the error is then the job's, and the rows are the
    /// first statement's.
    statement: Option<usize>,
    set_index: usize,
    set: Option<Arc<RowSet>>,
    remaining_row_count: usize,
    next_row_offset: usize,
    /// The cells of the current row; empty while there is none.
    locations: SmallVec<CellLocation, 8>,
    text_arena: TextArena,
}

impl Cursor {
    pub fn new(outcome: Outcome) -> Self {
        Self::from_shared(Arc::new(outcome))
    }

    fn from_shared(outcome: Arc<Outcome>) -> Self {
        let (
            statement,
            set_index,
            set,
            remaining_row_count,
            next_row_offset,
            locations,
            text_arena,
        ) = Default::default();
        let mut cursor = Self {
            outcome,
            statement,
            set_index,
            set,
            remaining_row_count,
            next_row_offset,
            locations,
            text_arena,
        };
        cursor.enter_set(0);
        cursor
    }

    pub fn clone_rewound(&self) -> Self {
        Self::from_shared(self.outcome.clone())
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    fn reply(&self) -> &super::Reply {
        &self.outcome.replies[self.statement.unwrap_or(0)]
    }

    pub fn error(&self) -> Option<&Error> {
        if self.statement.is_some() {
            &self.reply().error
        } else {
            &self.outcome.error
        }
        .as_ref()
    }

    pub fn summary(&self) -> Summary {
        self.reply().summary
    }

    pub fn seek_statement(&mut self, index: usize) -> Result<()> {
        if index >= self.outcome.replies.len() {
            return Err(Error::out_of_bounds(
                "statement",
                index,
                self.outcome.replies.len(),
            ));
        }
        self.statement = Some(index);
        self.enter_set(0);
        Ok(())
    }

    pub fn set_count(&self) -> usize {
        self.reply().sets.len()
    }

    pub fn next_set(&mut self) -> bool {
        let has_next = self.set_index + 1 < self.set_count();
        if has_next {
            self.enter_set(self.set_index + 1);
        }
        has_next
    }

    fn enter_set(&mut self, index: usize) {
        self.set = self.reply().sets.get(index).cloned();
        self.set_index = index;
        self.remaining_row_count = self.row_count();
        self.next_row_offset = 0;
        self.locations.clear();
    }

    pub fn row_count(&self) -> usize {
        self.set.as_ref().map_or(0, |set| set.count)
    }

    pub fn columns(&self) -> &[Column] {
        self.set.as_ref().map_or(&[], |set| &set.columns.list)
    }

    pub fn columns_id(&self) -> u64 {
        self.set.as_ref().map_or(0, |set| set.columns.id)
    }

    pub fn column(&self, index: usize) -> Result<&Column> {
        self.columns()
            .get(index)
            .ok_or_else(|| Error::out_of_bounds("column", index, self.columns().len()))
    }

    pub fn column_index(&self, name: &[u8]) -> Result<usize> {
        let found = self
            .columns()
            .iter()
            .position(|column| column.name.as_bytes().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            Error::argument(format!(
                "there is no column named `{}`",
                String::from_utf8_lossy(name)
            ))
        })
    }

    #[inline]
    pub fn next_row(&mut self) -> bool {
        let Some(set) = self.set.as_ref().filter(|_| self.remaining_row_count > 0) else {
            self.locations.clear();
            return false;
        };
        if self.locations.is_empty() {
            self.locations
                .resize(set.columns.list.len(), CellLocation::default());
        }
        self.next_row_offset = set.locate(self.next_row_offset, &mut self.locations);
        self.remaining_row_count -= 1;
        true
    }

    #[inline(always)]
    fn get_cell(&self, index: usize) -> Result<Option<RawCell<'_>>> {
        match (&self.set, self.locations.get(index)) {
            (Some(set), Some(location)) => Ok(set.cell(&set.columns.list[index], *location)),
            _ => Err(self.make_missing_cell_error(index)),
        }
    }

    #[cold]
    fn make_missing_cell_error(&self, index: usize) -> Error {
        self.column(index).err().unwrap_or_else(|| {
            Error::new(
                ErrorKind::Misuse,
                "the result is not on a row: result_next_row() must return true first",
            )
        })
    }

    pub fn is_null(&self, column: usize) -> Result<bool> {
        Ok(self.get_cell(column)?.is_none())
    }

    #[inline(always)]
    fn number<T>(
        &self,
        column: usize,
        name: &str,
        convert: impl FnOnce(RawCell) -> Option<T>,
    ) -> Result<T> {
        let raw = self.get_cell(column)?.ok_or_else(Error::null)?;
        convert(raw).ok_or_else(|| make_range_error(raw.column, name))
    }

    #[inline(always)]
    pub fn int(&self, column: usize) -> Result<i64> {
        self.number(column, "a signed 64-bit integer", |raw| {
            raw.to_integer()?.try_into().ok()
        })
    }

    #[inline(always)]
    pub fn uint(&self, column: usize) -> Result<u64> {
        self.number(column, "an unsigned 64-bit integer", |raw| {
            raw.to_integer()?.try_into().ok()
        })
    }

    #[inline(always)]
    pub fn double(&self, column: usize) -> Result<f64> {
        self.number(column, "a double", |raw| raw.to_real())
    }

    #[inline(always)]
    pub fn text(&mut self, column: usize) -> Result<Option<&[u8]>> {
        let (Some(set), Some(location)) = (&self.set, self.locations.get(column)) else {
            return Err(self.make_missing_cell_error(column));
        };
        let raw = set.cell(&set.columns.list[column], *location);
        Ok(raw.map(|raw| {
            if raw.is_text() {
                raw.bytes
            } else {
                self.text_arena.format_cell(raw, column)
            }
        }))
    }

    /// Passes every cell of the next `max_rows` rows to `visit`, and returns the number of rows.
    #[inline]
    pub fn fetch(&mut self, max_rows: usize, mut visit: impl FnMut(Cell)) -> usize {
        let (Some(set), rows @ 1..) = (self.set.as_deref(), max_rows.min(self.remaining_row_count))
        else {
            return 0;
        };
        self.locations
            .resize(set.columns.list.len(), CellLocation::default());
        for _ in 0..rows {
            self.next_row_offset = set.visit_row(
                self.next_row_offset,
                &mut self.locations,
                #[inline(always)]
                |index, column, location| {
                    visit(match set.cell(column, location) {
                        None => Cell {
                            kind: ValueType::Null,
                            number: Number::None,
                            text: None,
                        },
                        Some(raw) => {
                            let text = match raw.encoding() {
                                _ if raw.is_text() => Some(raw.bytes),
                                Encoding::Temporal | Encoding::BitExpression => {
                                    Some(self.text_arena.format_cell(raw, index))
                                }
                                _ => None,
                            };
                            Cell {
                                kind: column.kind,
                                number: raw.number(),
                                text,
                            }
                        }
                    });
                },
            );
        }
        self.remaining_row_count -= rows;
        rows
    }
}

#[cold]
fn make_range_error(column: &Column, name: &str) -> Error {
    let column = column.name.to_string_lossy();
    Error::new(
        ErrorKind::Range,
        format!("the value of column `{column}` does not fit {name}"),
    )
}

/// Text formatted from binary cells, in blocks that are never reallocated.
#[derive(Default)]
struct TextArena {
    blocks: Vec<Vec<u8>>,
    /// The last formatted cell of each column, so that a repeated read allocates nothing.
    latest: Vec<TextLocation>,
}

#[derive(Clone, Copy, Default)]
struct TextLocation {
    cell_address: usize,
    block: usize,
    start: usize,
    end: usize,
}

impl TextArena {
    /// More than the longest cell: a double of 309 digits, 30 decimals and a sign.
    const MAX_CELL_BYTES: usize = 384;

    fn format_cell(&mut self, raw: RawCell, column: usize) -> &[u8] {
        if self.latest.len() <= column {
            self.latest.resize(column + 1, TextLocation::default());
        }
        let cell_address = raw.bytes.as_ptr().addr();
        if self.latest[column].cell_address != cell_address {
            if self
                .blocks
                .last()
                .is_none_or(|block| block.capacity() - block.len() < Self::MAX_CELL_BYTES)
            {
                self.blocks
                    .push(Vec::with_capacity(512 << self.blocks.len().min(7)));
            }
            let block = self.blocks.len() - 1;
            let bytes = &mut self.blocks[block];
            let start = bytes.len();
            raw.write_text(bytes);
            self.latest[column] = TextLocation {
                cell_address,
                block,
                start,
                end: bytes.len(),
            };
            bytes.push(0);
        }
        let TextLocation {
            block, start, end, ..
        } = self.latest[column];
        &self.blocks[block][start..end]
    }
}
