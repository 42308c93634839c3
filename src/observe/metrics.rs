//! The statistics in Prometheus's text format.

use std::{collections::BTreeMap, fmt::Write};

use super::{PoolState, Snapshot, StatementStats, stats::COUNTERS};

/// A series: its labels other than `pool`, and its value.
type Series = (String, f64);

pub fn format_prometheus(
    pool: &str,
    state: PoolState,
    snapshot: &Snapshot,
    statement_stats: &[StatementStats],
) -> String {
    let mut output = String::new();
    let pool = format_label("pool", pool);
    let mut write_family = |name: &str, kind: &str, help: &str, series: &[Series]| {
        let _ = writeln!(
            output,
            "# HELP asyncpool_{name} {help}\n# TYPE asyncpool_{name} {kind}"
        );
        for (labels, value) in series {
            let comma = if labels.is_empty() { "" } else { "," };
            let _ = writeln!(output, "asyncpool_{name}{{{pool}{comma}{labels}}} {value}");
        }
    };
    let unlabeled = |value: f64| [(String::new(), value)];
    let by_state = |counts: [(&str, u64); 3]| {
        counts.map(|(state, count)| (format_label("state", state), count as f64))
    };

    let gauges = &snapshot.gauges;
    for (name, help, value) in [
        (
            "up",
            "1 if the server is available, otherwise 0.",
            f64::from(state == PoolState::Up),
        ),
        (
            "queue_depth",
            "Jobs accepted and not finished.",
            gauges.queue_depth as f64,
        ),
        (
            "queue_bytes",
            "Memory used by unfinished jobs in bytes.",
            gauges.queue_bytes as f64,
        ),
        (
            "queue_oldest_seconds",
            "Age of the oldest unfinished job in seconds.",
            gauges.queue_oldest.as_secs_f64(),
        ),
        (
            "undelivered_bytes",
            "Memory used by undelivered results in bytes.",
            gauges.undelivered_bytes as f64,
        ),
        (
            "connections_pipelined",
            "Open connections in pipelined mode.",
            gauges.connections_pipelined as f64,
        ),
        (
            "journal_up",
            "1 if queued writes are recorded in the journal, otherwise 0.",
            f64::from(gauges.is_journal_recording),
        ),
        (
            "journal_bytes",
            "Size of the journal in bytes.",
            gauges.journal_bytes as f64,
        ),
    ] {
        write_family(name, "gauge", help, &unlabeled(value));
    }
    let workers = [
        ("busy", gauges.workers_busy),
        ("idle", gauges.workers_idle),
        ("disconnected", gauges.workers_disconnected),
    ];
    write_family("workers", "gauge", "Workers by state.", &by_state(workers));
    let connections = [
        ("busy", gauges.connections_busy),
        ("idle", gauges.connections_idle),
        ("waiting", gauges.connections_waiting),
    ];
    write_family(
        "connections",
        "gauge",
        "Connections for blocking calls, and callers waiting for one.",
        &by_state(connections),
    );

    for ((name, help), count) in COUNTERS.iter().zip(snapshot.counts) {
        write_family(
            &format!("{name}_total"),
            "counter",
            help,
            &unlabeled(count as f64),
        );
    }
    for (name, help, percentiles, unit) in [
        (
            "wait_seconds",
            "Time from submission until a worker takes the job, in seconds.",
            snapshot.wait_us,
            1e6,
        ),
        (
            "run_seconds",
            "Time from when a worker takes the job until it completes, in seconds.",
            snapshot.run_us,
            1e6,
        ),
        ("batch_jobs", "Jobs per worker batch.", snapshot.batch, 1.0),
    ] {
        let quantiles = [
            ("0.5", percentiles.p50),
            ("0.99", percentiles.p99),
            ("1", percentiles.max),
        ];
        write_family(
            name,
            "summary",
            help,
            &quantiles
                .map(|(quantile, value)| (format_label("quantile", quantile), value as f64 / unit)),
        );
    }

    let by_sql = |value: fn(&StatementStats) -> f64| {
        // Long statements may be truncated to the same text, and each series must appear once.
        let mut series = BTreeMap::new();
        for stats in statement_stats {
            *series.entry(format_label("sql", &stats.sql)).or_default() += value(stats);
        }
        series.into_iter().collect::<Vec<Series>>()
    };
    write_family(
        "statement_runs_total",
        "counter",
        "Execution count of the top statements by time and by count.",
        &by_sql(|stats| stats.count as f64),
    );
    write_family(
        "statement_errors_total",
        "counter",
        "Statement error count.",
        &by_sql(|stats| stats.errors as f64),
    );
    write_family(
        "statement_seconds_total",
        "counter",
        "Total statement execution time in seconds.",
        &by_sql(|stats| stats.total.as_secs_f64()),
    );
    output
}

fn format_label(name: &str, value: &str) -> String {
    let value = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("{name}=\"{}\"", value.replace(char::is_control, " "))
}
