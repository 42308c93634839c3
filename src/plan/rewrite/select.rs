//! SELECTs become one query for all their keys. It also selects the key, by which its rows are split.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Mergeable, Rewrite, Row, filter::KeyFilter};
use crate::{
    fault_injection::is_safeguard_disabled,
    job::Param,
    plan::{
        catalog::{ColumnType, Index, TableInfo},
        key::{Argument, Key},
        template::find_column,
    },
    result::{Reply, RowSet},
    sql::{
        shape::{Clauses, StatementShape},
        text::quote_identifier,
    },
};

const UNCERTAIN_ORDER: &str =
    "the index that it uses, and so the order of its rows, is not certain";

pub struct SelectForm {
    pub filter: KeyFilter,
    list_end: usize,
    /// The end of the reference to the key's table, and the index hint that goes there.
    index_hint: (usize, String),
    /// The items of ORDER BY, which include the statement's own.
    order: Vec<u8>,
    limit: Option<usize>,
}

impl SelectForm {
    pub fn new(
        sql: &[u8],
        shape: &StatementShape,
        tables: &[Arc<TableInfo>],
    ) -> Result<Self, &'static str> {
        let Clauses::Select {
            list_end,
            combines_rows,
            order,
            limit,
        } = &shape.clauses
        else {
            unreachable!("the caller matched a SELECT");
        };
        if *combines_rows {
            return Err("it has an aggregate, DISTINCT or GROUP BY");
        }
        let filter = KeyFilter::new(shape, tables)?;
        let (table, table_ref) = (
            &tables[filter.table_index],
            &shape.tables[filter.table_index],
        );
        if shape
            .slot_offsets
            .iter()
            .any(|offset| !filter.range.contains(offset))
        {
            return Err("it has a placeholder outside its WHERE clause");
        } else if tables.iter().any(|table| table.has_unordered_results) {
            return Err("its table is partitioned, or the session has an sql_select_limit");
        }
        let index = select_index(shape, table, &filter)?;
        let repeating_join = find_repeating_join(shape, tables, filter.table_index)?;

        // Rows that ORDER BY does not distinguish come in the order of the indexes that find them.
        let is_descending = order
            .as_ref()
            .is_some_and(|(_, is_descending)| *is_descending);
        let direction = if is_descending { " DESC" } else { "" };
        let format_item = |table_index: usize, column: usize, direction: &str| {
            let qualifier = &sql[shape.tables[table_index].qualifier.clone()];
            let name = quote_identifier(&tables[table_index].columns[column].name);
            [qualifier, b".", name.as_bytes(), direction.as_bytes()].concat()
        };
        let is_join = tables.len() > 1;
        let mut order_items = Vec::new();
        let mut columns = match index {
            Some(index) if !filter.is_unique => get_order_columns(table, index, is_join)?,
            Some(index) if is_join => index.columns.clone(),
            _ => Vec::new(),
        };
        if is_safeguard_disabled("read_order") {
            columns.clear();
        }
        let constant_count = columns
            .iter()
            .take_while(|column| filter.constant_columns.contains(column))
            .count();
        let format_key_item = |column| format_item(filter.table_index, column, direction);
        order_items.extend(columns.drain(..constant_count).map(format_key_item));
        order_items.extend(order.as_ref().map(|(range, _)| sql[range.clone()].to_vec()));
        if order.is_none() || repeating_join.is_some() {
            order_items.extend(columns.into_iter().map(format_key_item));
        }
        // For many keys, the server may join in another order, or with a hash table.
        if let Some((table_index, index)) = repeating_join {
            let columns = get_order_columns(&tables[table_index], index, true)?;
            order_items.extend(
                columns
                    .into_iter()
                    .map(|column| format_item(table_index, column, "")),
            );
        }
        let hint = index
            .map_or_default(|index| format!(" FORCE INDEX ({})", quote_identifier(&index.name)));
        Ok(Self {
            list_end: *list_end,
            index_hint: (table_ref.qualifier.end, hint),
            order: order_items.join(&b','),
            limit: *limit,
            filter,
        })
    }

    pub(super) fn build(&self, rows: &[Row], out: &mut Rewrite) {
        let (first, (hint_offset, hint)) = (&rows[0], &self.index_hint);
        out.push_range(&first.source, 0..self.list_end);
        for index in 0..self.filter.columns.len() {
            out.push_sql(",");
            self.filter.push_column(first, index, out);
            out.push_sql(format!(" AS asyncpool_key{index} "));
        }
        out.push_range(&first.source, self.list_end..*hint_offset);
        out.push_sql(hint);
        out.push_range(&first.source, *hint_offset..self.filter.range.start);
        out.push_sql(" ");
        self.filter.push_predicates(rows, out);
        if !self.order.is_empty() {
            out.push_sql(" ORDER BY ");
            out.push_sql(&self.order);
        }
        // If this cuts the result, some key has more rows than its own limit, and the split fails.
        if let Some(limit) = self.limit {
            out.push_sql(format!(" LIMIT {}", limit * out.pad_rows(rows).count() + 1));
        }
    }

    pub(super) fn split_rows(&self, sources: &[Mergeable], merged: &RowSet) -> Option<Vec<Reply>> {
        let mut part_indexes: HashMap<Key, usize> =
            HashMap::with_capacity_and_hasher(sources.len(), Default::default());
        let source_parts = sources.iter().map(|source| {
            let next_index = part_indexes.len();
            Some(
                *part_indexes
                    .entry(self.filter.get_key(source.planned)?)
                    .or_insert(next_index),
            )
        });
        let source_parts: Vec<_> = source_parts.collect::<Option<_>>()?;
        let columns = sources[0].template.get_result_columns()?;
        let parts = merged.split_by_trailing_cells(
            columns,
            self.filter.columns.len(),
            part_indexes.len(),
            |cells| {
                let key = cells
                    .iter()
                    .zip(&self.filter.columns)
                    .map(|(cell, column)| {
                        let param = match column.data_type {
                            ColumnType::Integer { .. } => {
                                Param::Int(cell.to_integer()?.try_into().ok()?)
                            }
                            _ => Param::Text(cell.bytes),
                        };
                        Argument::Param(param).to_key_value(column.data_type)
                    });
                part_indexes.get(&key.collect::<Option<Key>>()?).copied()
            },
        )?;
        if self
            .limit
            .is_some_and(|limit| parts.iter().any(|part| part.count > limit))
            && !is_safeguard_disabled("read_limit")
        {
            return None;
        }
        Some(
            source_parts
                .into_iter()
                .map(|index| parts[index].clone().into())
                .collect(),
        )
    }
}

/// The index that the unchanged statement uses, or `None` if it scans the table.
fn select_index<'a>(
    shape: &StatementShape,
    table: &'a TableInfo,
    filter: &KeyFilter,
) -> Result<Option<&'a Index>, &'static str> {
    let is_constant = |column: &usize| filter.constant_columns.contains(column);
    let is_unique_lookup =
        |index: &&Index| index.is_unique && index.is_plain && index.columns.iter().all(is_constant);
    if let Some(index) = table.indexes.iter().find(is_unique_lookup) {
        return Ok(Some(index));
    }
    let is_candidate = |index: &&Index| {
        index
            .columns
            .first()
            .is_none_or(|column| shape.where_names.contains(&table.columns[*column].name))
    };
    match table
        .indexes
        .iter()
        .filter(is_candidate)
        .collect::<Vec<_>>()[..]
    {
        [] if shape.tables.len() == 1 => Ok(None),
        [index] if index.is_plain && is_constant(&index.columns[0]) => Ok(Some(index)),
        _ => Err(UNCERTAIN_ORDER),
    }
}

/// The columns by which the entries of `index` are sorted. Without a primary key the last is a
/// hidden row id, whose order a scan of the index keeps and the sort of a join does not.
fn get_order_columns(
    table: &TableInfo,
    index: &Index,
    is_join: bool,
) -> Result<Vec<usize>, &'static str> {
    let primary_key = table.indexes.iter().find(|index| index.is_primary);
    if !index.is_plain || primary_key.map_or(is_join, |key| !key.is_plain) {
        return Err(UNCERTAIN_ORDER);
    }
    let suffix = primary_key
        .into_iter()
        .flat_map(|key| &key.columns)
        .filter(|column| !index.columns.contains(column));
    Ok(index.columns.iter().chain(suffix).copied().collect())
}

/// The joined table that can have several rows for one row of the table at `first_index`, and the
/// index that finds them. With two such tables, the server decides which is the outer loop.
fn find_repeating_join<'a>(
    shape: &StatementShape,
    tables: &'a [Arc<TableInfo>],
    first_index: usize,
) -> Result<Option<(usize, &'a Index)>, &'static str> {
    let equalities = shape.join_columns.iter().filter_map(|[left, right]| {
        find_column(shape, tables, left).zip(find_column(shape, tables, right))
    });
    let equalities: Vec<_> = equalities
        .flat_map(|(left, right)| [(left, right), (right, left)])
        .collect();
    let mut remaining: Vec<_> = (0..tables.len())
        .filter(|index| *index != first_index)
        .collect();
    let mut repeating_join = None;
    while !remaining.is_empty() {
        let is_bound = |table_index: usize, column: &usize| {
            equalities.iter().any(|(own, (other_index, _))| {
                *own == (table_index, *column) && !remaining.contains(other_index)
            })
        };
        let indexes = remaining.iter().flat_map(|table_index| {
            tables[*table_index]
                .indexes
                .iter()
                .map(|index| (*table_index, index))
        });
        let candidates: Vec<_> = indexes
            .filter(|(table_index, index)| {
                index
                    .columns
                    .first()
                    .is_some_and(|column| is_bound(*table_index, column))
            })
            .collect();
        let unique_lookup = candidates.iter().find(|(table_index, index)| {
            index.is_unique
                && index.is_plain
                && index
                    .columns
                    .iter()
                    .all(|column| is_bound(*table_index, column))
        });
        let (joined_index, _) = match (unique_lookup, &candidates[..]) {
            (Some(lookup), _) => *lookup,
            (None, [only]) if repeating_join.is_none() => *repeating_join.insert(*only),
            _ => return Err(UNCERTAIN_ORDER),
        };
        remaining.retain(|table_index| *table_index != joined_index);
    }
    Ok(repeating_join)
}
