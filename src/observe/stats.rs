//! Counters and histograms.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use hdrhistogram::Histogram;
use parking_lot::Mutex;

macro_rules! counters {
    ($($counter:ident $name:literal $help:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter { $($counter,)* }

        /// Each counter's name and help text, in the order of [`Counter`].
        pub const COUNTERS: &[(&str, &str)] = &[$(($name, $help),)*];
    };
}

counters! {
    JobsCompleted "jobs_completed" "Jobs completed, with any status.",
    JobsFailed "jobs_failed" "Jobs completed with an error.",
    JobsUnknown "jobs_unknown" "Jobs completed with an unknown outcome.",
    JobsRejected "jobs_refused" "Jobs rejected at submission.",
    JobsRecovered "jobs_recovered" "Jobs executed or reported from the journal of an earlier pool.",
    Statements "statements" "Statements for which a reply was received.",
    StatementsMerged "statements_merged" "Statements that were merged with others.",
    StatementsSent "statements_sent" "Statements for which a reply was received, counting each merged one once.",
    Commits "commits" "Write groups committed.",
    Retries "retries" "Retries after a deadlock or a stale prepared statement.",
    Replays "replays" "Replays after a lost connection or a failure in a write group.",
    CommitsResolved "settled" "In-doubt commits resolved with the marker table.",
    Timeouts "timeouts" "Jobs that timed out.",
    Connects "connects" "Connections opened.",
    Reconnects "reconnects" "Connections opened to replace a lost connection.",
    ConnectErrors "connect_errors" "Failed connection attempts.",
}

pub struct Stats {
    counters: [AtomicU64; COUNTERS.len()],
    pub wait_us: Distribution,
    pub run_us: Distribution,
    pub batch: Distribution,
}

/// A histogram with two significant digits.
pub struct Distribution(Mutex<Histogram<u64>>);

#[derive(Clone, Copy)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

impl Distribution {
    fn new() -> Self {
        Self(Mutex::new(
            Histogram::new(2).expect("two digits are supported"),
        ))
    }

    pub fn record(&self, values: impl IntoIterator<Item = u64>) {
        let mut histogram = self.0.lock();
        for value in values {
            // Cannot fail, since the histogram resizes itself.
            let _ = histogram.record(value);
        }
    }

    fn percentiles(&self) -> Percentiles {
        let histogram = self.0.lock();
        Percentiles {
            p50: histogram.value_at_quantile(0.5),
            p99: histogram.value_at_quantile(0.99),
            max: histogram.max(),
        }
    }
}

/// Current values, as opposed to counters.
#[derive(Default)]
pub struct Gauges {
    pub queue_depth: u64,
    pub queue_bytes: u64,
    pub queue_oldest: Duration,
    pub undelivered_bytes: u64,
    pub workers_busy: u64,
    pub workers_idle: u64,
    pub workers_disconnected: u64,
    pub connections_busy: u64,
    pub connections_idle: u64,
    pub connections_waiting: u64,
    pub connections_pipelined: u64,
    pub is_journal_recording: bool,
    pub journal_bytes: u64,
}

pub struct Snapshot {
    pub gauges: Gauges,
    pub counts: [u64; COUNTERS.len()],
    pub wait_us: Percentiles,
    pub run_us: Percentiles,
    pub batch: Percentiles,
}

impl Snapshot {
    pub fn count(&self, counter: Counter) -> u64 {
        self.counts[counter as usize]
    }
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            counters: Default::default(),
            wait_us: Distribution::new(),
            run_us: Distribution::new(),
            batch: Distribution::new(),
        }
    }
}

impl Stats {
    pub fn increment(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub fn add(&self, counter: Counter, amount: usize) {
        self.counters[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn snapshot(&self, gauges: Gauges) -> Snapshot {
        Snapshot {
            gauges,
            counts: self
                .counters
                .each_ref()
                .map(|counter| counter.load(Ordering::Relaxed)),
            wait_us: self.wait_us.percentiles(),
            run_us: self.run_us.percentiles(),
            batch: self.batch.percentiles(),
        }
    }
}
