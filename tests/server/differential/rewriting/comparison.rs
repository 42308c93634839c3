//! Runs the same jobs through a default pool and through one with `batching=off`.

use std::cell::Cell;

use mysql::{consts::ColumnFlags, prelude::Queryable};

use crate::support::*;

pub const MISMATCH_MESSAGE: &str = "differs from the serial run";

#[derive(Clone, Debug)]
pub struct Submission {
    pub job: Job,
    pub has_callback: bool,
}

impl Submission {
    pub fn with_callback(job: Job) -> Self {
        Self {
            job,
            has_callback: true,
        }
    }

    pub fn without_callback(job: Job) -> Self {
        Self {
            job,
            has_callback: false,
        }
    }

    fn submit(&self, pool: &Pool) {
        if self.has_callback {
            pool.try_submit(&self.job).unwrap();
        } else {
            pool.fire_and_forget(&self.job).unwrap();
        }
    }
}

pub struct Comparison {
    /// The optimized run, then the serial run.
    runs: [(Pool, Database); 2],
    /// The schema and `sql_mode`, for failure messages.
    description: String,
    pub job_count: Cell<usize>,
}

impl Comparison {
    pub fn new(mode: PipelineMode, schema: &str, sql_mode: &str) -> Self {
        Self::with_found_rows(mode, schema, sql_mode, false)
    }

    pub fn with_found_rows(
        mode: PipelineMode,
        schema: &str,
        sql_mode: &str,
        found_rows: bool,
    ) -> Self {
        let runs = ["on", "off"].map(|batching| {
            let db = Database::new(mode, schema);
            let options =
                format!("workers=1&batching={batching}&found_rows={found_rows}&init_sql=SET%20sql_mode='{sql_mode}'");
            (db.open_pool(&options), db)
        });
        Self {
            runs,
            description: format!("sql_mode='{sql_mode}' found_rows={found_rows}\n{schema}"),
            job_count: Cell::new(0),
        }
    }

    pub fn get_optimized_pool(&self) -> &Pool {
        &self.runs[0].0
    }

    /// Executes `sql` in both databases, without the pools.
    pub fn execute(&self, sql: &str) {
        self.runs.iter().for_each(|(_, db)| db.execute(sql));
    }

    /// A status variable of the optimized pool's session.
    pub fn get_session_status(&self, name: &str) -> usize {
        let outcome = self
            .get_optimized_pool()
            .run(sql!(format!("SHOW SESSION STATUS LIKE '{name}'")));
        let value = outcome.expect_ok().sets[0].rows[0][1].as_ref().unwrap();
        str::from_utf8(value).unwrap().parse().unwrap()
    }

    /// Runs `submission` in a batch of its own, and discards its outcome.
    pub fn run_individually(&self, submission: &Submission) {
        for (pool, _) in &self.runs {
            submission.submit(pool);
            pool.submit(sql!("SELECT 1"));
            pool.drain();
            pool.take_failure_reports();
        }
    }

    /// Runs `submissions` as one batch, and compares the outcomes, failure reports and tables.
    pub fn compare_batch(&self, submissions: &[Submission]) {
        self.job_count.update(|count| count + submissions.len());
        self.get_optimized_pool().block_worker();
        for (pool, _) in &self.runs {
            submissions
                .iter()
                .for_each(|submission| submission.submit(pool));
            // Its callback shows that the jobs without one have completed.
            pool.submit(sql!("SELECT 1"));
        }
        let [actual, expected] = self
            .runs
            .each_ref()
            .map(|(pool, db)| collect_observations(pool, db, submissions));
        if let Some((actual, expected)) = actual
            .iter()
            .zip(&expected)
            .find(|(actual, expected)| actual != expected)
        {
            for (index, Submission { job, has_callback }) in submissions.iter().enumerate() {
                let is_transaction = job.is_transaction();
                println!(
                    "job {index}: has_callback={has_callback} is_transaction={is_transaction} {:?}",
                    job.statements
                );
            }
            panic!(
                "the batch {MISMATCH_MESSAGE}\n  actual: {actual}\nexpected: {expected}\n{}",
                self.description
            );
        }
    }
}

impl Drop for Comparison {
    fn drop(&mut self) {
        for (pool, db) in self.runs.iter().filter(|_| !std::thread::panicking()) {
            pool.close(2000);
            db.execute(&format!("DROP DATABASE {}", db.name));
        }
    }
}

/// Waits for the batch, and returns one line for each outcome, failure report and table row.
fn collect_observations(pool: &Pool, db: &Database, submissions: &[Submission]) -> Vec<String> {
    let outcomes = pool.drain();
    assert!(outcomes.is_sorted_by_key(|outcome| outcome.index));
    let mut connection = db.connect();
    let version: String = connection.query_first("SELECT VERSION()").unwrap().unwrap();
    let is_mariadb = version.contains("MariaDB");
    let job_indexes = (0..submissions.len()).filter(|index| submissions[*index].has_callback);
    let format_job = |(index, mut outcome): (usize, Outcome)| {
        let statements = &submissions[index].job.statements;
        for (statement, reply) in statements.iter().zip(&mut outcome.replies) {
            // MySQL's conversion warnings for an unchanged statement vary with its earlier executions.
            if !is_mariadb && !statement.params.is_empty() && statement.sql.contains(" WHERE ") {
                reply.warnings = 0;
            }
            if statement.sql.contains(" JOIN ") {
                reply.sets.iter_mut().for_each(clear_plan_dependent_flags);
                // A conversion warns for each examined row, and the join order follows the statistics.
                reply.warnings = 0;
            }
        }
        format!("job {index}: {}", format_outcome(outcome, db))
    };
    let mut lines: Vec<_> = job_indexes.zip(outcomes).map(format_job).collect();
    let reports = pool.take_failure_reports().into_iter();
    lines.extend(reports.map(|report| format!("failure report: {}", format_outcome(report, db))));
    for table in connection.query::<String, _>("SHOW TABLES").unwrap() {
        if !table.starts_with("asyncpool") {
            // Without ORDER BY, a table that has no primary key shows the order of its INSERTs.
            let rows: Vec<mysql::Row> = connection
                .query(format!("SELECT * FROM {table} USE INDEX ()"))
                .unwrap();
            let format_row = |row: mysql::Row| {
                Vec::from_iter(row.unwrap().iter().map(|value| value.as_sql(false)))
            };
            lines.extend(
                rows.into_iter()
                    .map(|row| format!("row of {table}: {:?}", format_row(row))),
            );
        }
    }
    lines.push("end of tables".into());
    lines
}

fn format_outcome(mut outcome: Outcome, db: &Database) -> String {
    outcome.index = 0;
    // The row number counts the examined rows, which depend on the server's index statistics.
    let message = outcome.message.split(" at row ").next().unwrap_or_default();
    outcome.message = message.split(&db.name).next().unwrap_or_default().into();
    let sets = outcome.replies.iter_mut().flat_map(|reply| &mut reply.sets);
    let format_row = |row: Row| {
        Vec::from_iter(
            row.into_iter()
                .map(|cell| Some(cell?.escape_ascii().to_string())),
        )
    };
    let rows: Vec<Vec<_>> = sets
        .map(|set| set.rows.drain(..).map(format_row).collect())
        .collect();
    format!("{rows:?} {outcome:?}")
}

/// The server's column flags for a join vary between executions: with whether its plan for that key
/// has a temporary table, and on MariaDB with whether a LEFT JOIN finds a row.
fn clear_plan_dependent_flags(set: &mut ResultSet) {
    for (index, [_, _, flags, ..]) in set.types.iter_mut().enumerate() {
        let mut kept_flags = ColumnFlags::UNSIGNED_FLAG | ColumnFlags::ZEROFILL_FLAG;
        let has_null = set.rows.iter().any(|row| row[index].is_none());
        kept_flags.set(ColumnFlags::NOT_NULL_FLAG, has_null);
        *flags &= u32::from(kept_flags.bits());
    }
}
