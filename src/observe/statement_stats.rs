//! Execution statistics per statement fingerprint.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;

/// At this many fingerprints, the half with the least total time is evicted. LRU eviction would
/// lose the rare, slow statements that the ranking exists to show.
const MAX_FINGERPRINTS: usize = 2000;

#[derive(Clone, Default)]
pub struct StatementStats {
    /// The SQL with its literals replaced by `?`.
    pub sql: String,
    pub count: u64,
    pub errors: u64,
    pub merged_count: u64,
    /// Why its latest execution could not be merged, however many like it were queued.
    pub unmerged_reason: Option<&'static str>,
    pub total: Duration,
    pub max: Duration,
}

#[derive(Clone, Copy)]
pub enum Ranking {
    Time,
    Count,
}

#[derive(Default)]
pub struct StatementStatsTable(Mutex<HashMap<u64, StatementStats>>);

impl StatementStatsTable {
    /// Records one command, which stood for `count` executions of a fingerprint and took `time`.
    pub fn record(
        &self,
        fingerprint: u64,
        count: usize,
        time: Duration,
        failed: bool,
        unmerged_reason: Option<&'static str>,
        sql: impl FnOnce() -> String,
    ) {
        let mut table = self.0.lock();
        if table.len() >= MAX_FINGERPRINTS {
            let mut entries: Vec<_> = table.drain().collect();
            entries.sort_unstable_by_key(|(_, stats)| Reverse(stats.total));
            table.extend(entries.into_iter().take(MAX_FINGERPRINTS / 2));
        }
        let stats = table.entry(fingerprint).or_insert_with(|| StatementStats {
            sql: sql(),
            ..StatementStats::default()
        });
        stats.count += count as u64;
        stats.errors += u64::from(failed);
        stats.merged_count += if count > 1 { count as u64 } else { 0 };
        stats.unmerged_reason = unmerged_reason;
        stats.total += time;
        stats.max = stats.max.max(time / count as u32);
    }

    pub fn top(&self, ranking: Ranking, max_count: usize) -> Vec<StatementStats> {
        let table = self.0.lock();
        let mut entries: Vec<_> = table.values().collect();
        match ranking {
            Ranking::Time => entries.sort_unstable_by_key(|stats| Reverse(stats.total)),
            Ranking::Count => entries.sort_unstable_by_key(|stats| Reverse(stats.count)),
        }
        entries.into_iter().take(max_count).cloned().collect()
    }
}
