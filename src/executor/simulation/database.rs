//! An in-memory model of InnoDB tables, for the few statements that the simulation generates.

use std::collections::BTreeMap;

use crate::{
    error::Error,
    result::{Reply, Summary},
};

/// `t` and `u` have the primary key `k`. `auto_unique` has a generated id and a unique `k`, and
/// `auto_log` only a generated id.
pub const TABLES: [&str; 4] = ["t", "u", "auto_unique", "auto_log"];
const AUTO_UNIQUE: usize = 2;
pub const AUTO_LOG: usize = 3;
/// Inserting it succeeds with a warning.
pub const WARNING_VALUE: u64 = 999;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Insert {
        table: usize,
        key: u64,
        value: u64,
    },
    Update {
        table: usize,
        key: u64,
        value: u64,
    },
    Delete {
        table: usize,
        key: u64,
    },
    /// Replies with the value as its row count.
    Select {
        table: usize,
        key: u64,
    },
    /// Reads a view that calls a function with a side effect.
    SelectView,
    /// Reads LAST_INSERT_ID() in a procedure.
    Call,
}

impl Operation {
    pub fn to_sql(self) -> String {
        match self {
            Self::Insert { table, key, value } => format!(
                "INSERT INTO {} (k, v) VALUES ({key}, {value})",
                TABLES[table]
            ),
            Self::Update { table, key, value } => format!(
                "UPDATE {} SET v = v * 3 + {value} WHERE k = {key}",
                TABLES[table]
            ),
            Self::Delete { table, key } => format!("DELETE FROM {} WHERE k = {key}", TABLES[table]),
            Self::Select { table, key } => {
                format!("SELECT v FROM {} WHERE k = {key}", TABLES[table])
            }
            Self::SelectView => "SELECT * FROM view".into(),
            Self::Call => "CALL p()".into(),
        }
    }
}

/// What a rollback restores. Each table maps `k` to the row's id and `v`.
pub type Tables = [BTreeMap<u64, (u64, u64)>; TABLES.len()];

#[derive(Default)]
pub struct Database {
    pub tables: Tables,
    last_ids: [u64; TABLES.len()],
    pub last_insert_id: u64,
    /// What each call read as LAST_INSERT_ID().
    pub observed_insert_ids: Vec<u64>,
}

impl Database {
    /// Executes the operations as one statement. `explicit_id` is for a single INSERT.
    pub fn execute(&mut self, operations: &[Operation], explicit_id: Option<u64>) -> Reply {
        let before = self.tables.clone();
        let mut summary = Summary::default();
        let mut next_id = explicit_id.unwrap_or(0);
        if let Operation::Insert {
            table: table @ AUTO_UNIQUE..,
            ..
        } = operations[0]
            && explicit_id.is_none()
        {
            // InnoDB reserves the ids of all rows first.
            next_id = self.last_ids[table] + 1;
            self.last_ids[table] += operations.len() as u64;
        }
        summary.insert_id = next_id;
        for operation in operations {
            summary.affected_rows += match *operation {
                Operation::Insert { table, key, value } => {
                    let is_duplicate = self.tables[table].insert(key, (next_id, value)).is_some();
                    if is_duplicate {
                        self.tables = before;
                        return Error::from_server(1062, "23000", "duplicate key").into();
                    }
                    next_id += u64::from(next_id != 0);
                    summary.warnings += u16::from(value == WARNING_VALUE);
                    1
                }
                Operation::Update { table, key, value } => {
                    let row = self.tables[table].get_mut(&key);
                    row.map(|(_, old)| *old = old.wrapping_mul(3).wrapping_add(value))
                        .is_some()
                        .into()
                }
                Operation::Delete { table, key } => {
                    self.tables[table].remove(&key).is_some().into()
                }
                Operation::Select { table, key } => {
                    self.tables[table].get(&key).map_or(0, |(_, value)| *value)
                }
                Operation::SelectView => 0,
                Operation::Call => {
                    self.observed_insert_ids.push(self.last_insert_id);
                    0
                }
            };
        }
        if summary.insert_id != 0 && explicit_id.is_none() {
            self.last_insert_id = summary.insert_id;
        }
        summary.into()
    }
}
