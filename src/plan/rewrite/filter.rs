//! A WHERE clause whose equalities become one IN list. That is all that a DELETE needs.

use std::{ops::Range, sync::Arc};

use super::{Rewrite, Row};
use crate::{
    plan::{
        catalog::{ColumnType, TableInfo},
        command::PlannedStatement,
        key::{Key, KeyValue},
        template::{find_column, find_slots},
    },
    sql::shape::{Operand, StatementShape},
};

pub struct KeyColumn {
    /// The reference to it in the template.
    pub range: Range<usize>,
    pub column_index: usize,
    pub data_type: ColumnType,
    slot: usize,
}

pub struct KeyFilter {
    /// The table that has the key columns.
    pub table_index: usize,
    pub columns: Vec<KeyColumn>,
    /// Those columns, and the ones that equal a literal.
    pub constant_columns: Vec<usize>,
    /// At most one row of the table matches each key.
    pub is_unique: bool,
    /// The range of all predicates.
    pub range: Range<usize>,
    /// The predicates in order, with `None` in place of the first of the key's and without its others.
    predicates: Vec<Option<Range<usize>>>,
    /// The placeholders of the other predicates.
    pub shared_slots: Vec<usize>,
}

impl KeyFilter {
    pub fn new(shape: &StatementShape, tables: &[Arc<TableInfo>]) -> Result<Self, &'static str> {
        let (mut columns, mut constants) = (Vec::<KeyColumn>::new(), Vec::new());
        let (mut table_index, mut predicates) = (None, Vec::new());
        for predicate in &shape.predicates {
            let equality = predicate.equality.as_ref().and_then(|(column, operand)| {
                let (table, column_index) = find_column(shape, tables, column)?;
                let data_type = tables[table].columns[column_index].data_type;
                data_type.can_be_key().then_some((
                    column.range.clone(),
                    operand,
                    table,
                    column_index,
                    data_type,
                ))
            });
            match equality {
                Some((range, &Operand::Slot(slot), table, column_index, data_type))
                    if *table_index.get_or_insert(table) == table =>
                {
                    predicates.extend(columns.is_empty().then_some(None));
                    columns.push(KeyColumn {
                        range,
                        column_index,
                        data_type,
                        slot,
                    });
                    constants.push((table, column_index));
                    continue;
                }
                // Compared with a number, many strings are equal.
                Some((_, Operand::Literal(_), table, column_index, ColumnType::Integer { .. })) => {
                    constants.push((table, column_index))
                }
                _ => {}
            }
            predicates.push(Some(predicate.range.clone()));
        }
        let table_index = table_index
            .ok_or("its WHERE clause compares no integer or string column with a value")?;
        let constant_columns: Vec<_> = constants
            .iter()
            .filter(|(table, _)| *table == table_index)
            .map(|(_, column)| *column)
            .collect();
        let mut unique_keys = tables[table_index]
            .indexes
            .iter()
            .filter(|index| index.is_unique && index.is_plain);
        Ok(Self {
            table_index,
            is_unique: unique_keys.any(|index| {
                index
                    .columns
                    .iter()
                    .all(|column| constant_columns.contains(column))
            }),
            range: shape.predicates[0].range.start
                ..shape.predicates[shape.predicates.len() - 1].range.end,
            shared_slots: predicates
                .iter()
                .flatten()
                .flat_map(|range| find_slots(&shape.slot_offsets, range))
                .collect(),
            columns,
            constant_columns,
            predicates,
        })
    }

    pub fn get_key<'a>(&self, planned: &PlannedStatement<'a>) -> Option<Key<'a>> {
        self.columns
            .iter()
            .map(|column| {
                planned
                    .get_argument(column.slot)?
                    .to_key_value(column.data_type)
            })
            .collect()
    }

    /// Writes the row's value for the key column at `index`.
    pub(super) fn push_value(&self, row: &Row, index: usize, out: &mut Rewrite) {
        match row.key[index] {
            KeyValue::Integer(value) => out.push_integer(value),
            KeyValue::Text(_) => out.push_argument(
                row.source
                    .planned
                    .get_argument(self.columns[index].slot)
                    .expect("it has a key"),
            ),
        }
    }

    pub(super) fn push_column(&self, row: &Row, index: usize, out: &mut Rewrite) {
        out.push_range(&row.source, self.columns[index].range.clone());
    }

    /// Writes the predicates that match the rows of all keys.
    pub(super) fn push_predicates(&self, rows: &[Row], out: &mut Rewrite) {
        out.push_list(
            &self.predicates,
            " AND ",
            |out, predicate| match predicate {
                Some(range) => out.push_range(&rows[0].source, range.clone()),
                None => self.push_key_list(rows, out),
            },
        );
    }

    fn push_key_list(&self, rows: &[Row], out: &mut Rewrite) {
        // The last column always stays in the list. So a list of row constructors has two distinct
        // items, without which MariaDB scans the whole table for a DELETE.
        let is_constant = |index: &usize| {
            rows.iter()
                .all(|row| row.key[*index] == rows[0].key[*index])
        };
        let first_varying = (0..self.columns.len() - 1).take_while(is_constant).count();
        for index in 0..first_varying {
            self.push_column(&rows[0], index, out);
            out.push_sql("=");
            self.push_value(&rows[0], index, out);
            out.push_sql(" AND ");
        }
        let indexes = first_varying..self.columns.len();
        let (open, close) = if indexes.len() > 1 {
            ("(", ")")
        } else {
            ("", "")
        };
        out.push_sql(open);
        out.push_list(indexes.clone(), ",", |out, index| {
            self.push_column(&rows[0], index, out)
        });
        out.push_sql(close);
        out.push_sql(" IN (");
        out.push_list(out.pad_rows(rows), ",", |out, row| {
            out.push_sql(open);
            out.push_list(indexes.clone(), ",", |out, index| {
                self.push_value(row, index, out)
            });
            out.push_sql(close);
        });
        out.push_sql(")");
    }

    pub(super) fn build_delete(&self, rows: &[Row], out: &mut Rewrite) {
        out.push_range(&rows[0].source, 0..self.range.start);
        out.push_sql(" ");
        self.push_predicates(rows, out);
    }
}
