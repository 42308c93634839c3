//! The rows that a statement may read and write, and which earlier statements it conflicts with.
//! Statements that do not conflict have the same results and errors in either order.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::FixedState};
use smallvec::SmallVec;

use super::{
    catalog::{Catalog, ColumnType, Index, TableInfo},
    command::PlannedStatement,
    template::{Template, find_column},
};
use crate::{
    fault_injection::is_safeguard_disabled,
    sql::shape::{Assignment, Clauses, Operand, StatementShape},
};

/// Stands for the rows of all tables that have or are the target of a foreign key.
const FOREIGN_KEYS: u64 = 0;

/// How a statement accesses one table.
pub struct TableAccess {
    pub table: Arc<TableInfo>,
    table_hash: u64,
    is_write: bool,
    /// The leading columns of the primary key, as far as all accessed rows agree on them.
    key_prefix: Vec<(Operand, ColumnType)>,
    /// It changes a secondary unique key, where it can collide with rows of any primary key.
    pub changes_unique_key: bool,
    /// It can satisfy, violate or cascade through a foreign key.
    pub changes_foreign_key: bool,
}

impl TableAccess {
    /// For a statement of which nothing is known but its table.
    pub fn new(table: Arc<TableInfo>, is_write: bool, catalog: &Catalog) -> Self {
        Self {
            table_hash: FixedState::default().hash_one(&table.canonical_name),
            is_write,
            key_prefix: Vec::new(),
            changes_unique_key: is_write && table.has_secondary_unique_key(),
            changes_foreign_key: is_write
                && (catalog.is_referenced(&table) || !table.parent_names.is_empty()),
            table,
        }
    }

    /// The access to the table at `table_index` of `tables`, which are those of `shape`.
    pub fn from_shape(
        shape: &StatementShape,
        is_replace: bool,
        tables: &[Arc<TableInfo>],
        table_index: usize,
        catalog: &Catalog,
    ) -> Self {
        let is_write = !matches!(shape.clauses, Clauses::Select { .. });
        let mut access = Self::new(tables[table_index].clone(), is_write, catalog);
        let table = &tables[table_index];
        let assigns_key = |assignments: &[Assignment], is_selected: fn(&&Index) -> bool| {
            let mut indexes = table.indexes.iter().filter(is_selected);
            let is_assigned = |column: &usize| {
                assignments
                    .iter()
                    .any(|one| one.column.name == table.columns[*column].name)
            };
            // Such as `_rowid`, which is an alias of a key column.
            let is_unknown = |one: &Assignment| find_column(shape, tables, &one.column).is_none();
            !assignments.is_empty()
                && (table.has_derived_index
                    || assignments.iter().any(is_unknown)
                    || indexes.any(|index| index.columns.iter().any(is_assigned)))
        };
        let may_leave_key = match &shape.clauses {
            Clauses::Update { assignments } => {
                access.changes_unique_key &=
                    assigns_key(assignments, |index| index.is_unique && !index.is_primary);
                // Both sides of a foreign key are indexed.
                access.changes_foreign_key &= assigns_key(assignments, |_| true);
                assigns_key(assignments, |index| index.is_primary)
            }
            // These delete or update whichever row has the same secondary key.
            Clauses::Insert { assignments, .. } => {
                (access.changes_unique_key && (is_replace || !assignments.is_empty()))
                    || assigns_key(assignments, |index| index.is_primary)
            }
            _ => false,
        };
        let find_operand = |column_index: usize| match &shape.clauses {
            // The table generates an id in place of some values.
            Clauses::Insert { .. } if table.columns[column_index].is_generated => None,
            Clauses::Insert {
                columns: Some(names),
                values,
                ..
            } => values.get(
                names
                    .iter()
                    .position(|name| *name == table.columns[column_index].name)?,
            ),
            Clauses::Insert { values, .. } => values
                .get(column_index)
                .filter(|_| values.len() == table.columns.len()),
            _ => shape.predicates.iter().find_map(|predicate| {
                let (column, operand) = predicate.equality.as_ref()?;
                (find_column(shape, tables, column)? == (table_index, column_index))
                    .then_some(operand)
            }),
        };
        let primary_key = table
            .indexes
            .iter()
            .find(|index| index.is_primary && index.is_plain);
        if let Some(index) =
            primary_key.filter(|_| !may_leave_key || is_safeguard_disabled("key_change"))
        {
            let parts = index.columns.iter().map_while(|column| {
                Some((
                    find_operand(*column)?.clone(),
                    table.columns[*column].data_type,
                ))
            });
            access.key_prefix = parts.collect();
        }
        access
    }
}

/// A node in a tree of rows: a table, the rows with one key prefix, or a constraint.
#[derive(Clone, Copy)]
struct Resource {
    /// A collision only adds a conflict.
    hash: u64,
    is_write: bool,
    /// The statement accesses the whole subtree. Otherwise a later resource is a child of this one.
    is_leaf: bool,
}

pub struct AccessSet(SmallVec<Resource, 6>);

impl AccessSet {
    /// Returns `None` for a statement that conflicts with every other.
    pub fn new(planned: &PlannedStatement) -> Option<Self> {
        let template: &Template = planned
            .classified
            .template
            .as_deref()
            .filter(|_| planned.may_reorder)?;
        let mut resources = SmallVec::new();
        for access in template.accesses.as_ref()? {
            let (mut hash, is_write) = (access.table_hash, access.is_write);
            for (operand, column_type) in &access.key_prefix {
                let argument = template.get_argument(planned, operand);
                let Some(value) = argument.and_then(|argument| argument.to_key_value(*column_type))
                else {
                    break;
                };
                resources.push(Resource {
                    hash,
                    is_write,
                    is_leaf: false,
                });
                hash = FixedState::with_seed(hash).hash_one(value);
            }
            resources.push(Resource {
                hash,
                is_write,
                is_leaf: true,
            });
            if access.changes_unique_key && !is_safeguard_disabled("unique_key_order") {
                resources.push(Resource {
                    hash: !access.table_hash,
                    is_write,
                    is_leaf: true,
                });
            }
            // A cascade can change any row of a table that has a foreign key.
            if (access.changes_foreign_key || !access.table.parent_names.is_empty())
                && !is_safeguard_disabled("foreign_key_order")
            {
                resources.push(Resource {
                    hash: FOREIGN_KEYS,
                    is_write: access.changes_foreign_key,
                    is_leaf: true,
                });
            }
        }
        Some(Self(resources))
    }
}

/// The last position at which a node was accessed: by any statement, and by a write.
#[derive(Clone, Copy, Default)]
struct Positions {
    any: usize,
    write: usize,
}

/// Finds conflicts in constant time per statement. Positions start at 1.
#[derive(Default)]
pub struct ConflictTracker {
    /// For each node: accesses to its whole subtree, and accesses to any part of that.
    nodes: HashMap<u64, [Positions; 2]>,
}

impl ConflictTracker {
    /// The last position of a statement that conflicts with `accesses`, or 0.
    pub fn find_last_conflict(&self, accesses: &AccessSet) -> usize {
        let positions = accesses.0.iter().filter_map(|resource| {
            let positions = self.nodes.get(&resource.hash)?[usize::from(resource.is_leaf)];
            Some(if resource.is_write {
                positions.any
            } else {
                positions.write
            })
        });
        positions.max().unwrap_or(0)
    }

    pub fn insert(&mut self, accesses: &AccessSet, position: usize) {
        for resource in &accesses.0 {
            let [whole, part] = self.nodes.entry(resource.hash).or_default();
            for positions in [resource.is_leaf.then_some(whole), Some(part)]
                .into_iter()
                .flatten()
            {
                positions.any = positions.any.max(position);
                positions.write = positions
                    .write
                    .max(if resource.is_write { position } else { 0 });
            }
        }
    }
}
