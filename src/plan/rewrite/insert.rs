//! INSERT, REPLACE and upserts become one statement with many rows, which the server stores in order.

use std::ops::Range;

use super::{Mergeable, Rewrite, Row};
use crate::{
    plan::{ServerProfile, auto_increment::RowId, catalog::TableInfo, template::find_slots},
    sql::{
        analysis::StatementKind,
        shape::{Clauses, Operand, StatementShape},
    },
};

/// Each row count is a prepared statement of its own, so above this only powers of two are used.
const MAX_EXACT_ROW_COUNT: usize = 16;

pub struct InsertForm {
    row: Range<usize>,
    end: usize,
    pub is_upsert: bool,
    /// Those of ON DUPLICATE KEY UPDATE.
    pub shared_slots: Vec<usize>,
}

impl InsertForm {
    pub fn new(shape: &StatementShape, table: &TableInfo) -> Result<Self, &'static str> {
        let Clauses::Insert {
            columns,
            values,
            row,
            assignments,
        } = &shape.clauses
        else {
            unreachable!("the caller matched an INSERT");
        };
        // The rows of one statement all get the same time, so they could replace one another.
        let is_unique_column = |index: usize| {
            let name = columns.as_ref().and_then(|names| names.get(index));
            table.has_derived_index
                || table
                    .indexes
                    .iter()
                    .filter(|key| key.is_unique)
                    .flat_map(|key| &key.columns)
                    .any(|column| match name {
                        Some(name) => table.columns[*column].name == *name,
                        None => *column == index || values.len() != table.columns.len(),
                    })
        };
        let has_computed_key = (0..values.len())
            .any(|index| values[index] == Operand::Expression && is_unique_column(index));
        if has_computed_key || table.is_keyed_by_clock {
            return Err("a unique key of its table depends on an expression or on the clock");
        } else if table.has_hidden_ids {
            return Err("a sequence, or a trigger that the account cannot see, may assign its ids");
        }
        Ok(Self {
            row: row.clone(),
            end: shape.end,
            is_upsert: !assignments.is_empty(),
            shared_slots: find_slots(&shape.slot_offsets, &(row.end..shape.end)).collect(),
        })
    }

    pub(super) fn allows_merging(source: &Mergeable, server: &ServerProfile) -> bool {
        let classified = source.planned.classified;
        let has_predictable_ids = classified.info.kind == StatementKind::Insert
            && server.auto_increment_step.is_some()
            && classified.tables[0]
                .auto_increment
                .as_ref()
                .is_some_and(|column| column.allows_merging);
        source.row_id != RowId::Generated || has_predictable_ids
    }

    /// The most that one source can count, if that is known.
    pub(super) fn get_max_row_count(&self, source: &Mergeable) -> Option<u64> {
        let classified = source.planned.classified;
        (classified.info.kind == StatementKind::Replace
            && !classified.tables[0].has_secondary_unique_key())
        .then_some(2)
    }

    pub(super) fn build(&self, rows: &[Row], out: &mut Rewrite) {
        out.push_range(&rows[0].source, 0..self.row.start);
        out.push_list(rows, ",", |out, row| {
            out.push_range(&row.source, self.row.clone())
        });
        out.push_range(&rows[0].source, self.row.end..self.end);
    }
}

pub fn round_row_count(row_count: usize) -> usize {
    if row_count > MAX_EXACT_ROW_COUNT {
        1 << row_count.ilog2()
    } else {
        row_count
    }
}
