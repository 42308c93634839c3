//! Runs many executions of one statement on a checked-out connection, as PEP 249's `executemany`.

use std::ops::Range;

use super::Checkout;
use crate::{
    error::Result,
    job::{Job, MAX_PARAMS, Statement},
    result::Outcome,
    sql::{analysis::StatementInfo, lexer::Dialect},
};

const MAX_ROW_COUNT: usize = 256;
/// Far below the default `max_allowed_packet`.
const MAX_STATEMENT_BYTES: usize = 128 << 10;

/// A single-row INSERT or REPLACE whose row can be repeated.
struct InsertTemplate<'a> {
    sql: &'a [u8],
    row: Range<usize>,
    param_count: usize,
}

impl<'a> InsertTemplate<'a> {
    /// The session's `sql_mode` may have changed, so the text must have one meaning in all modes.
    fn parse(sql: &'a [u8]) -> Option<Self> {
        let [first, others @ ..] = Dialect::ALL.map(|dialect| {
            let info = StatementInfo::from_sql(sql, dialect);
            let row = info.values_row.filter(|_| !info.has_unknown_effects)?;
            Some((row.range, info.placeholder_count))
        });
        let (row, param_count) =
            (first.clone()).filter(|_| others.iter().all(|it| *it == first))?;
        Some(Self {
            sql,
            row,
            param_count,
        })
    }

    /// How many of `statements` to merge. Each row count is another prepared statement, so it is a
    /// power of two.
    fn count_rows<'job>(
        &self,
        statements: impl Iterator<Item = Statement<'job>>,
        max_bytes: usize,
    ) -> usize {
        let mut size = self.sql.len();
        let row_count = statements
            .take(MAX_ROW_COUNT.min(MAX_PARAMS / self.param_count.max(1)))
            .take_while(|statement| {
                size += statement.size() - statement.sql.len() + self.row.len() + 1;
                size <= max_bytes
                    && statement.sql == self.sql
                    && statement.params.len() == self.param_count
            })
            .count();
        1 << row_count.max(1).ilog2()
    }

    fn build_sql(&self, row_count: usize) -> Vec<u8> {
        let rows = vec![&self.sql[self.row.clone()]; row_count].join(&b',');
        [
            &self.sql[..self.row.start],
            &rows,
            &self.sql[self.row.end..],
        ]
        .concat()
    }
}

impl Checkout {
    /// Runs the job's statements until one fails, and merges the rows of an INSERT or REPLACE. The
    /// last statement is not merged, so that `LAST_INSERT_ID()` is its id.
    ///
    /// Returns the outcome of the last statement that was run, with the affected rows of all.
    pub fn run_many(&mut self, job: &mut Job) -> Result<Outcome> {
        job.check(self.max_statement_bytes())?;
        let max_bytes = MAX_STATEMENT_BYTES.min(self.max_statement_bytes());
        // Each statement runs in `job`, since an interrupt finds the call by that address.
        let input = std::mem::take(job);
        let last_index = input.len() - 1;
        let template = (last_index > 1).then(|| InsertTemplate::parse(input.statement(0).sql));
        let (mut index, mut affected_rows, mut params) = (0, 0, Vec::new());
        loop {
            let get_statements = |range: Range<usize>| range.map(|index| input.statement(index));
            let first = input.statement(index);
            let merged = (template.iter().flatten())
                .map(|it| {
                    (
                        it,
                        it.count_rows(get_statements(index..last_index), max_bytes),
                    )
                })
                .find(|(_, row_count)| *row_count > 1)
                .map(|(it, row_count)| (it.build_sql(row_count), row_count));
            let (sql, row_count) = match &merged {
                Some((sql, row_count)) => (&sql[..], *row_count),
                None => (first.sql, 1),
            };
            params.clear();
            for statement in get_statements(index..index + row_count) {
                params.extend(statement.params.iter());
            }
            job.add(sql, &params, |param| Ok(*param), first.prepared)?;
            let mut outcome = self.run(job)?;
            let reply = &mut outcome.replies[0];
            // The row count of a statement with a result set, such as INSERT ... RETURNING.
            let returned_rows = reply.sets.first().map(|set| set.count as u64);
            affected_rows += returned_rows.unwrap_or(reply.summary.affected_rows);
            index += row_count;
            if index > last_index || outcome.error.is_some() {
                reply.summary.affected_rows = affected_rows;
                return Ok(outcome);
            }
        }
    }
}
