//! Observability: the log, the statistics and the server's availability.

mod health;
mod log;
mod metrics;
mod notifier;
mod statement_stats;
mod stats;

pub use health::{Health, PoolState};
pub use log::{Event, Level, Log, LogEntry, LogHook, reject_in_log_hook};
pub use metrics::format_prometheus;
pub use notifier::Notifier;
pub use statement_stats::{Ranking, StatementStats, StatementStatsTable};
pub use stats::{Counter, Gauges, Snapshot, Stats};
