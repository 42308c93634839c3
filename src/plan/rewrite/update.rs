//! UPDATEs of distinct keys become one statement, in which a CASE over the key selects each value.

use std::sync::Arc;

use super::{Rewrite, Row, filter::KeyFilter};
use crate::{
    fault_injection::is_safeguard_disabled,
    job::Param,
    plan::{
        access::TableAccess,
        catalog::{ColumnType, TableInfo},
        command::PlannedStatement,
        key::Argument,
        template::{find_column, find_slots},
    },
    sql::shape::{Assignment, StatementShape},
};

/// The server evaluates a CASE branch by branch, so a row's cost grows with the rows times the
/// compared columns. This bounds that product.
const MAX_COMPARISON_COUNT: usize = 256;
const MAX_ROW_COUNT: usize = 64;
/// With fewer rows, the merged statement costs the server more than its sources.
const MIN_ROW_COUNT: usize = 8;
/// Up to this length, numeric literals have a common DECIMAL type that holds each exactly.
const MAX_DECIMAL_LENGTH: usize = 20;

struct CaseValue {
    slot: usize,
    data_type: ColumnType,
    /// It is added to or subtracted from the column.
    is_relative: bool,
}

pub struct UpdateForm {
    pub filter: KeyFilter,
    values: Vec<CaseValue>,
    pub shared_slots: Vec<usize>,
    /// One row's change can decide whether another's violates a constraint.
    needs_order: bool,
    pub max_row_count: usize,
}

impl UpdateForm {
    pub fn new(
        shape: &StatementShape,
        assignments: &[Assignment],
        tables: &[Arc<TableInfo>],
        access: &TableAccess,
    ) -> Result<Self, &'static str> {
        let filter = KeyFilter::new(shape, tables)?;
        let table = &tables[0];
        let mut values = Vec::new();
        for Assignment {
            column,
            slot,
            is_relative,
        } in assignments
        {
            let (_, column_index) =
                find_column(shape, tables, column).ok_or("it assigns an unknown column")?;
            let is_primary = table
                .indexes
                .iter()
                .any(|index| index.is_primary && index.columns.contains(&column_index));
            if is_primary || filter.constant_columns.contains(&column_index) {
                return Err("it assigns a column of its key");
            }
            let data_type = table.columns[column_index].data_type;
            values.extend(
                slot.filter(|_| data_type != ColumnType::Other)
                    .map(|slot| CaseValue {
                        slot,
                        data_type,
                        is_relative: *is_relative,
                    }),
            );
        }
        let needs_order = access.changes_unique_key || access.changes_foreign_key;
        let has_derived_key = table.has_derived_index
            || filter
                .columns
                .iter()
                .any(|key| table.columns[key.column_index].is_derived);
        // A cascade can change the key of another row of the same table.
        let may_cascade = access.changes_foreign_key && !table.parent_names.is_empty();
        if has_derived_key || may_cascade || (needs_order && !filter.is_unique) {
            return Err("its change to one row can affect another");
        }
        let comparison_count = (values.len() + usize::from(needs_order)) * filter.columns.len();
        let max_row_count = MAX_COMPARISON_COUNT
            .checked_div(comparison_count)
            .map_or(usize::MAX, |count| count.min(MAX_ROW_COUNT));
        if max_row_count < MIN_ROW_COUNT {
            return Err("it assigns so many columns that merging would be slower");
        }
        let set_slots = find_slots(&shape.slot_offsets, &(0..filter.range.start));
        let shared_slots = set_slots.filter(|slot| values.iter().all(|value| value.slot != *slot));
        Ok(Self {
            shared_slots: shared_slots
                .chain(filter.shared_slots.iter().copied())
                .collect(),
            filter,
            values,
            needs_order,
            max_row_count,
        })
    }

    /// Whether the column stores each value the same from a CASE, whose type is that of all branches.
    pub(super) fn accepts_values(&self, planned: &PlannedStatement) -> bool {
        let mut arguments = planned.get_arguments().enumerate();
        self.values.iter().all(|value| {
            let Some((_, argument)) = arguments.find(|(slot, _)| *slot == value.slot) else {
                return false;
            };
            let is_decimal_literal = matches!(argument, Argument::Literal(text)
                if text.len() <= MAX_DECIMAL_LENGTH && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')));
            match (value.data_type, argument) {
                _ if argument.is_null() => !value.is_relative,
                (ColumnType::Integer { .. }, _) if value.is_relative => argument.to_integer().is_some(),
                (ColumnType::Integer { .. }, _) => argument.parse_integer().is_some(),
                (ColumnType::Float, Argument::Param(Param::Double(_) | Param::Float(_))) => true,
                (ColumnType::Float | ColumnType::Decimal, _) => is_decimal_literal || matches!(argument, Argument::Param(Param::Int(_))),
                (_, Argument::Param(Param::Text(_)) | Argument::Literal([b'\'' | b'"', ..])) => !value.is_relative,
                (ColumnType::Binary, Argument::Param(Param::Blob(_))) => !value.is_relative,
                _ => false,
            }
        })
    }

    pub(super) fn build(&self, rows: &[Row], out: &mut Rewrite) {
        let (first, padded_rows) = (&rows[0].source, out.pad_rows(rows));
        let mut arguments: Vec<_> = padded_rows
            .clone()
            .map(|row| row.source.planned.get_arguments().enumerate())
            .collect();
        let mut start = 0;
        for value in &self.values {
            let offset = first.template.slot_offsets[value.slot];
            out.push_range(first, start..offset);
            self.push_case(rows, out, |out, row_index| {
                let (_, argument) = arguments[row_index]
                    .find(|(slot, _)| *slot == value.slot)
                    .expect("it was accepted");
                match (value.data_type, argument.parse_integer()) {
                    // A quoted number would make the whole CASE a string.
                    (ColumnType::Integer { .. }, Some(integer)) if !value.is_relative => {
                        out.push_integer(integer)
                    }
                    _ => out.push_argument(argument),
                }
            });
            start = offset + 1;
        }
        out.push_range(first, start..self.filter.range.start);
        out.push_sql(" ");
        self.filter.push_predicates(rows, out);
        if self.needs_order && !is_safeguard_disabled("update_order") {
            out.push_sql(" ORDER BY");
            self.push_case(rows, out, |out, row_index| {
                out.push_sql(row_index.to_string())
            });
        }
    }

    fn push_case(
        &self,
        rows: &[Row],
        out: &mut Rewrite,
        mut push_result: impl FnMut(&mut Rewrite, usize),
    ) {
        let is_composite = self.filter.columns.len() > 1;
        out.push_sql(" CASE ");
        if !is_composite {
            self.filter.push_column(&rows[0], 0, out);
        }
        for (row_index, row) in out.pad_rows(rows).enumerate() {
            out.push_sql(" WHEN ");
            out.push_list(0..row.key.len(), " AND ", |out, index| {
                if is_composite {
                    self.filter.push_column(row, index, out);
                    out.push_sql("=");
                }
                self.filter.push_value(row, index, out);
            });
            out.push_sql(" THEN ");
            push_result(out, row_index);
        }
        out.push_sql(" END ");
    }
}
