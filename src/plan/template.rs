//! What all executions of one statement have in common, given the catalog: the rows that they
//! access and how they can be merged. Text SQL counts as the statement without its literals.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::{
    access::TableAccess,
    catalog::{Catalog, TableInfo, TableRequest},
    command::PlannedStatement,
    key::Argument,
    rewrite::MergeForm,
};
use crate::{
    result::Columns,
    sql::{
        analysis::{StatementInfo, StatementKind},
        shape::{ColumnRef, Operand, StatementShape},
    },
};

pub struct Template {
    pub sql: Box<[u8]>,
    pub slot_offsets: Vec<usize>,
    /// `None` if it may depend on anything.
    pub accesses: Option<Vec<TableAccess>>,
    /// The error says why it cannot be merged.
    pub merge_form: Result<MergeForm, &'static str>,
    /// A read's table that is not in the catalog. It is loaded only if the read is frequent.
    pub missing_table: Option<TableRequest>,
    /// Those of the first reply to the unchanged statement, or `None` if that was an error.
    pub result_columns: OnceLock<Option<Arc<Columns>>>,
}

impl Template {
    /// `sql` is `None` for text that is too long to be worth parsing. `targets` are the tables that
    /// it writes.
    pub fn new(
        sql: Option<&[u8]>,
        info: &StatementInfo,
        targets: &[Arc<TableInfo>],
        catalog: &mut Catalog,
    ) -> Self {
        let shape = sql.and_then(|sql| StatementShape::parse(sql, info.dialect));
        let mut template = Self {
            sql: Box::default(),
            slot_offsets: Vec::new(),
            accesses: None,
            merge_form: Err("its syntax, or a function in it, is not supported"),
            missing_table: None,
            result_columns: OnceLock::new(),
        };
        let mut tables = targets.to_vec();
        if let (Some(sql), Some(shape), true) = (sql, &shape, targets.is_empty()) {
            match shape
                .tables
                .iter()
                .map(|table| catalog.get_table(&sql[table.name.clone()], 0))
                .collect()
            {
                Ok(read_tables) => tables = read_tables,
                Err(request) => {
                    template.merge_form = Err("it has not been queued often enough");
                    template.missing_table = Some(request);
                }
            }
        }
        if tables.is_empty() || info.reads_other_tables {
            return template;
        }
        if tables
            .iter()
            .any(|table| !table.is_plain || table.check_id.is_none())
        {
            template.merge_form = Err(
                "it uses a view, or a table that has triggers or history or is not transactional",
            );
            return template;
        }
        let (Some(sql), Some(shape)) = (sql, shape) else {
            template.accesses = Some(
                tables
                    .into_iter()
                    .map(|table| TableAccess::new(table, true, catalog))
                    .collect(),
            );
            return template;
        };
        let is_replace = info.kind == StatementKind::Replace;
        let accesses = (0..tables.len())
            .map(|index| TableAccess::from_shape(&shape, is_replace, &tables, index, catalog));
        let accesses: Vec<_> = accesses.collect();
        Self {
            merge_form: MergeForm::new(sql, &shape, &tables, &accesses[0], catalog),
            accesses: Some(accesses),
            sql: sql.into(),
            slot_offsets: shape.slot_offsets,
            ..template
        }
    }

    pub fn get_argument<'a>(
        &'a self,
        planned: &PlannedStatement<'a>,
        operand: &Operand,
    ) -> Option<Argument<'a>> {
        match operand {
            Operand::Slot(index) => planned.get_argument(*index),
            Operand::Literal(range) => Some(Argument::Literal(&self.sql[range.clone()])),
            Operand::Expression => None,
        }
    }

    pub fn get_result_columns(&self) -> Option<&Arc<Columns>> {
        self.result_columns.get()?.as_ref()
    }

    /// Whether it is a read that could be merged after one more execution.
    pub fn needs_execution(&self) -> bool {
        self.missing_table.is_some()
            || (self.merge_form.is_ok() && self.result_columns.get().is_none())
    }

    pub fn get_tables(&self) -> impl Iterator<Item = &Arc<TableInfo>> {
        self.accesses.iter().flatten().map(|access| &access.table)
    }
}

/// The indexes of the placeholders in `range`.
pub fn find_slots(slot_offsets: &[usize], range: &Range<usize>) -> Range<usize> {
    let find = |offset: usize| slot_offsets.partition_point(|slot_offset| *slot_offset < offset);
    find(range.start)..find(range.end)
}

/// The index of the one table that has the column, and the column's index in it.
pub fn find_column(
    shape: &StatementShape,
    tables: &[Arc<TableInfo>],
    column: &ColumnRef,
) -> Option<(usize, usize)> {
    let mut matches = shape.tables.iter().zip(tables).enumerate().filter_map(
        |(table_index, (table_ref, table))| {
            let is_visible = column
                .qualifier
                .as_ref()
                .is_none_or(|name| *name == table_ref.qualifier_name);
            let column_index = table
                .columns
                .iter()
                .position(|other| other.name == column.name)?;
            is_visible.then_some((table_index, column_index))
        },
    );
    matches.next().filter(|_| matches.next().is_none())
}
