//! Attributes time to the statements of a pipeline as their replies arrive, and records it.

use std::time::{Duration, Instant};

use crate::{
    context::Context,
    fault_injection,
    job::Job,
    observe::{Counter, Event, Level},
    session::Session,
    sql::{lexer::Dialect, text},
    time::to_optional_timeout,
};

/// Replies are received in bursts, so the first of a burst appears to have cost what all did. A gap
/// longer than any such burst is attributed to one statement, and a shorter one is spread.
const MAX_BURST_TIME: Duration = Duration::from_millis(2);
const MAX_BURST_LENGTH: usize = 64;

pub struct StatementTimer<'a> {
    context: &'a Context,
    dialect: Dialect,
    pub last_reply_time: Instant,
    unattributed_time: Duration,
    pending_count: usize,
}

impl<'a> StatementTimer<'a> {
    pub fn start(context: &'a Context, session: &Session, command_count: usize) -> Self {
        Self {
            context,
            dialect: session.server_info.dialect,
            last_reply_time: Instant::now(),
            unattributed_time: Duration::ZERO,
            pending_count: if session.is_pipelined() {
                command_count
            } else {
                1
            },
        }
    }

    /// Returns the time to attribute to the command whose reply has just arrived.
    pub fn measure_reply(&mut self) -> Duration {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut self.last_reply_time, now);
        let own_time = if gap > MAX_BURST_TIME {
            gap
        } else {
            Duration::ZERO
        };
        self.unattributed_time += gap - own_time;
        let share = self.unattributed_time / self.pending_count.clamp(1, MAX_BURST_LENGTH) as u32;
        self.unattributed_time -= share;
        self.pending_count = self.pending_count.saturating_sub(1);
        own_time + share
    }

    /// Records `count` submitted statements with the fingerprint of `sql`, which took `elapsed` in all.
    pub fn record_statements(
        &self,
        sql: &[u8],
        fingerprint: u64,
        count: usize,
        elapsed: Duration,
        has_failed: bool,
        unmerged_reason: Option<&'static str>,
    ) {
        fault_injection::panic_if_requested(sql);
        let context = self.context;
        context.stats.add(Counter::Statements, count);
        context.stats.add(Counter::StatementsSent, 1);
        context.statement_stats.record(
            fingerprint,
            count,
            elapsed,
            has_failed,
            unmerged_reason,
            || text::redact_sql(sql, self.dialect),
        );
    }

    pub fn log_if_slow(&self, job: &Job, sql: &[u8], elapsed: Duration) {
        let context = self.context;
        if to_optional_timeout(context.config.slow_query_time)
            .is_some_and(|threshold| elapsed >= threshold)
        {
            let sql = format_sql_for_log(context, sql, self.dialect);
            context.log.write_entry(
                Level::Warning,
                Event::SlowQuery,
                format!(
                    "slow query{}, {elapsed:.1?}: {sql}",
                    format_label_for_log(job)
                ),
            );
        }
    }
}

/// Quoted and escaped, so that a label cannot imitate the rest of an entry.
pub fn format_label_for_log(job: &Job) -> String {
    match job.get_label() {
        "" => String::new(),
        label => format!(" with the label {label:?}"),
    }
}

/// Redacts the values in `sql`, unless `log_values` is on.
pub fn format_sql_for_log(context: &Context, sql: &[u8], dialect: Dialect) -> String {
    if context.config.log_values {
        text::truncate_text(sql)
    } else {
        text::redact_sql(sql, dialect)
    }
}
