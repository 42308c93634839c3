//! The reference: the `mysql` crate runs the jobs one at a time, with autocommit.

use mysql::prelude::{Protocol, Queryable};
use mysql::{Conn, QueryResult, Value};

use crate::support::*;

/// The part of a statement's outcome that batching must not change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatementResult {
    pub errno: u32,
    pub affected_rows: u64,
    pub insert_id: u64,
    pub warnings: WarningCount,
    pub rows: Vec<Vec<Option<String>>>,
}

/// After a MyISAM write that fails or changes nothing, MySQL 9 warns the next InnoDB write about
/// combining engines, unless a COMMIT or ROLLBACK comes first. The pool may have sent one.
#[derive(Clone, Copy, Debug, Default)]
pub struct WarningCount {
    count: u32,
    has_optional_warning: bool,
}

impl From<u32> for WarningCount {
    fn from(count: u32) -> Self {
        Self {
            count,
            has_optional_warning: false,
        }
    }
}

impl PartialEq for WarningCount {
    fn eq(&self, other: &Self) -> bool {
        let includes = |left: &Self, right: &Self| {
            left.count == right.count
                || (left.has_optional_warning && left.count == right.count + 1)
        };
        includes(self, other) || includes(other, self)
    }
}

impl StatementResult {
    pub fn from_outcome(job: &Job, outcome: &Outcome) -> Vec<Self> {
        if !job.is_transaction() || outcome.is_ok() {
            return outcome.replies.iter().map(Self::from_reply).collect();
        }
        let mut results = vec![Self::default(); outcome.replies.len()];
        results[outcome.failed_statement.expect(&outcome.message)] =
            Self::from_errno(outcome.errno);
        results
    }

    fn from_reply(reply: &Reply) -> Self {
        if reply.status != ASYNCPOOL_OK {
            assert_ne!(reply.errno, 0, "expected a server error: {reply:?}");
            return Self::from_errno(reply.errno);
        }
        let text = |cell: &Option<Vec<u8>>| Some(String::from_utf8_lossy(cell.as_ref()?).into());
        let rows = reply.sets.iter().flat_map(|set| &set.rows);
        Self {
            errno: 0,
            affected_rows: reply.affected_rows,
            insert_id: reply.insert_id,
            warnings: reply.warnings.into(),
            rows: rows.map(|row| row.iter().map(text).collect()).collect(),
        }
    }

    fn from_errno(errno: u32) -> Self {
        Self {
            // MySQL 8.0 names a foreign key only to an account with more privileges, under another number.
            errno: match errno {
                1216 => 1452,
                1217 => 1451,
                errno => errno,
            },
            ..Self::default()
        }
    }
}

pub fn run_job(connection: &mut Conn, job: &Job) -> Vec<StatementResult> {
    if !job.is_transaction() {
        return job
            .statements
            .iter()
            .map(|statement| run_statement(connection, statement))
            .collect();
    }
    execute(connection, "START TRANSACTION");
    let mut results = vec![StatementResult::default(); job.statements.len()];
    for (index, statement) in job.statements.iter().enumerate() {
        let statement_result = run_statement(connection, statement);
        if statement_result.errno != 0 {
            execute(connection, "ROLLBACK");
            results.fill(StatementResult::default());
            results[index] = statement_result;
            return results;
        }
        results[index] = statement_result;
    }
    execute(connection, "COMMIT");
    results
}

fn run_statement(connection: &mut Conn, statement: &Statement) -> StatementResult {
    let statement_result = if statement.params.is_empty() {
        connection.query_iter(&statement.sql).and_then(read_result)
    } else {
        // Prepared for each execution, because MySQL retains the parameter types of earlier ones.
        connection.prep(&statement.sql).and_then(|prepared| {
            let values: Vec<_> = statement.params.iter().map(to_value).collect();
            let statement_result = connection
                .exec_iter(&prepared, values)
                .and_then(read_result);
            connection.close(prepared)?;
            statement_result
        })
    };
    match statement_result {
        Ok(mut statement_result) => {
            const COMBINED_ENGINES: u32 = 6414;
            if statement_result.warnings.count > 0 && connection.server_version().0 == 9 {
                let warnings: Vec<(String, u32, Vec<u8>)> =
                    connection.query("SHOW WARNINGS").unwrap();
                statement_result.warnings.has_optional_warning =
                    warnings.iter().any(|warning| warning.1 == COMBINED_ENGINES);
            }
            statement_result
        }
        Err(mysql::Error::MySqlError(error)) => StatementResult::from_errno(error.code.into()),
        Err(other) => panic!("{statement:?}: {other}"),
    }
}

fn read_result<P: Protocol>(mut result: QueryResult<P>) -> mysql::Result<StatementResult> {
    let mut statement_result = StatementResult {
        affected_rows: result.affected_rows(),
        insert_id: result.last_insert_id().unwrap_or(0),
        warnings: u32::from(result.warnings()).into(),
        ..StatementResult::default()
    };
    while let Some(set) = result.iter() {
        for row in set {
            statement_result
                .rows
                .push(row?.unwrap().iter().map(to_text).collect());
        }
    }
    Ok(statement_result)
}

fn to_value(param: &Param) -> Value {
    match param {
        Param::Null => Value::NULL,
        Param::Int(number) => number.into(),
        Param::Double(number) => number.into(),
        Param::Text(text) => text.into(),
        Param::Blob(bytes) => bytes.into(),
    }
}

fn to_text(value: &Value) -> Option<String> {
    match value {
        Value::NULL => None,
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into()),
        number => Some(number.as_sql(false)),
    }
}
