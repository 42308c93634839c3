//! Estimates what statements cost, to bound the time for which a group holds its locks.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use foldhash::fast::RandomState;
use lru::LruCache;

use crate::{
    fault_injection::is_safeguard_disabled,
    result::{Reply, Summary},
};

/// A group holds its locks until it commits, so it is bounded in count, bytes and time.
pub const MAX_GROUP_STATEMENTS: usize = 4096;
const MAX_GROUP_BYTES: usize = 1 << 20;
const MAX_GROUP_TIME: Duration = Duration::from_millis(50);
/// The estimate for a statement that has never been executed.
const INITIAL_COST: Duration = Duration::from_millis(5);
/// A slower read gains nothing from merging, and would delay the results of those before it.
const MAX_REORDERED_READ_COST: Duration = Duration::from_millis(2);
/// Replies that arrive together seem to take no time.
const MIN_COST: Duration = Duration::from_micros(100);
/// The executions after which a read's tables are worth loading.
pub const FREQUENT_READ_COUNT: usize = 4;
const MAX_ENTRY_COUNT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// After its nth failed rewrite in a row, a statement is sent unchanged this many times 2^n.
const REWRITE_BACKOFF_BASE: usize = 8;
const MAX_BACKOFF_EXPONENT: u32 = 12;
/// After the nth recent failure of a group with locking reads, there is none for this time times 2^n.
const LOCKING_BACKOFF_BASE: Duration = Duration::from_millis(50);

/// A statement's fingerprint, and whether its result is observed, which can prevent merging.
pub type CostKey = (u64, bool);

pub struct CostModel {
    statement_limit: usize,
    /// Below this the limit doubles after each commit; above it, the limit grows by an eighth.
    slow_start_threshold: usize,
    entries: LruCache<CostKey, CostEntry, RandomState>,
    locking_failure_count: u32,
    locking_backoff_end: Option<Instant>,
}

#[derive(Default)]
struct CostEntry {
    /// Exponentially decaying sums, in which a merged command counts once for each source.
    seconds: f64,
    statement_count: f64,
    /// A minimum that doubles with each slower command. One stall of the machine does not raise it much.
    min_seconds: Option<f64>,
    command_count: usize,
    /// That of the latest reply that had no error, unless it had rows or warnings.
    summary: Option<Summary>,
    rewrite_failure_count: u32,
    /// The executions that remain before the statement may be rewritten again.
    rewrite_backoff: usize,
}

impl Default for CostModel {
    fn default() -> Self {
        Self {
            statement_limit: MAX_GROUP_STATEMENTS,
            slow_start_threshold: MAX_GROUP_STATEMENTS,
            entries: LruCache::with_hasher(MAX_ENTRY_COUNT, RandomState::default()),
            locking_failure_count: 0,
            locking_backoff_end: None,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct GroupSize {
    statement_count: usize,
    byte_count: usize,
    seconds: f64,
}

impl std::ops::AddAssign for GroupSize {
    fn add_assign(&mut self, other: Self) {
        self.statement_count += other.statement_count;
        self.byte_count += other.byte_count;
        self.seconds += other.seconds;
    }
}

impl CostModel {
    /// The size of one statement.
    pub fn estimate_size(&self, key: CostKey, byte_count: usize) -> GroupSize {
        GroupSize {
            statement_count: 1,
            byte_count,
            seconds: self.estimate_seconds(key),
        }
    }

    fn estimate_seconds(&self, key: CostKey) -> f64 {
        let entry = self
            .entries
            .peek(&key)
            .filter(|entry| entry.statement_count > 0.0);
        entry.map_or(INITIAL_COST.as_secs_f64(), |entry| {
            entry.seconds / entry.statement_count
        })
    }

    pub fn is_fast_read(&self, key: CostKey) -> bool {
        let seconds = self.entries.peek(&key).and_then(|entry| entry.min_seconds);
        seconds.is_some_and(|seconds| seconds <= MAX_REORDERED_READ_COST.as_secs_f64())
    }

    pub fn is_frequent_read(&self, key: CostKey) -> bool {
        self.entries
            .peek(&key)
            .is_some_and(|entry| entry.command_count >= FREQUENT_READ_COUNT)
    }

    /// The latest result of a write that is quick, and that returned neither rows nor warnings.
    pub fn get_predictable_result(&self, key: CostKey) -> Option<Summary> {
        let is_quick = self.estimate_seconds(key) <= MAX_GROUP_TIME.as_secs_f64();
        self.entries.peek(&key)?.summary.filter(|_| is_quick)
    }

    /// Call after [`Self::record_command`].
    pub fn record_result(&mut self, key: CostKey, reply: &Reply) {
        if let Some(entry) = self
            .entries
            .peek_mut(&key)
            .filter(|_| reply.error.is_none())
        {
            entry.summary = Some(reply.summary)
                .filter(|summary| summary.warnings == 0 && reply.sets.is_empty());
        }
    }

    pub fn is_within_limits(&self, size: GroupSize) -> bool {
        size.statement_count <= self.statement_limit
            && size.byte_count <= MAX_GROUP_BYTES
            && size.seconds <= MAX_GROUP_TIME.as_secs_f64()
    }

    pub fn allows_rewrite(&self, key: CostKey) -> bool {
        self.entries
            .peek(&key)
            .is_none_or(|entry| entry.rewrite_backoff == 0)
    }

    /// One command, which stood for `statement_count` statements, took `elapsed`.
    pub fn record_command(&mut self, key: CostKey, statement_count: usize, elapsed: Duration) {
        let elapsed = match is_safeguard_disabled("time_limits") {
            true => Duration::ZERO,
            false => elapsed,
        };
        let entry = self.entries.get_or_insert_mut(key, CostEntry::default);
        entry.seconds = entry.seconds * 0.75 + elapsed.as_secs_f64();
        entry.statement_count = entry.statement_count * 0.75 + statement_count as f64;
        let seconds = elapsed.max(MIN_COST).as_secs_f64() / statement_count as f64;
        entry.min_seconds = Some(
            entry
                .min_seconds
                .map_or(seconds, |min| seconds.min(2.0 * min)),
        );
        entry.command_count += 1;
        entry.rewrite_backoff = entry.rewrite_backoff.saturating_sub(1);
    }

    pub fn record_rewrite_success(&mut self, key: CostKey) {
        if let Some(entry) = self.entries.peek_mut(&key) {
            entry.rewrite_failure_count = entry.rewrite_failure_count.saturating_sub(1);
        }
    }

    /// Backs off, so that a statement that always fails or warns is not always executed twice. Its
    /// cost when merged says little about its cost from now on.
    pub fn record_rewrite_failure(&mut self, key: CostKey) {
        let entry = self.entries.get_or_insert_mut(key, CostEntry::default);
        let failure_count = (entry.rewrite_failure_count + 1).min(MAX_BACKOFF_EXPONENT);
        *entry = CostEntry {
            command_count: entry.command_count,
            rewrite_failure_count: failure_count,
            rewrite_backoff: REWRITE_BACKOFF_BASE << failure_count,
            ..CostEntry::default()
        };
    }

    pub fn allows_locking_reads(&self, now: Instant) -> bool {
        self.locking_backoff_end.is_none_or(|end| end <= now)
    }

    /// Call after each group with locking reads. They conflict with other writers, which plain
    /// reads do not, and each conflict wastes a group.
    pub fn record_locking_reads(&mut self, has_committed: bool, now: Instant) {
        let count = &mut self.locking_failure_count;
        if has_committed {
            *count = count.saturating_sub(1);
        } else {
            *count = (*count + 2).min(MAX_BACKOFF_EXPONENT);
            self.locking_backoff_end = Some(now + LOCKING_BACKOFF_BASE * (1 << *count));
        }
    }

    pub fn record_commit(&mut self) {
        let limit = self.statement_limit;
        let growth = if limit < self.slow_start_threshold {
            limit
        } else {
            limit / 8 + 1
        };
        self.statement_limit = (limit + growth).min(MAX_GROUP_STATEMENTS);
    }

    /// A group of `statement_count` statements must be replayed. Smaller groups waste less work,
    /// and hold fewer locks.
    pub fn record_replay(&mut self, statement_count: usize) {
        self.slow_start_threshold = (statement_count.min(self.statement_limit) / 2).max(1);
        self.statement_limit = (self.slow_start_threshold / 2).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: CostKey = (1, false);

    /// The size of the largest group of statements that alternate between `fingerprints`.
    fn get_group_size(costs: &CostModel, fingerprints: &[u64]) -> usize {
        let mut size = GroupSize::default();
        let fits = |fingerprint: &&u64| {
            size += costs.estimate_size((**fingerprint, false), 10);
            costs.is_within_limits(size)
        };
        fingerprints.iter().cycle().take_while(fits).count()
    }

    #[test]
    fn group_is_bounded_by_measured_time_and_shrinks_after_replay() {
        let mut costs = CostModel::default();
        assert_eq!(get_group_size(&costs, &[1]), 10);
        costs.record_command(KEY, 1, Duration::from_nanos(99_900));
        assert_eq!(get_group_size(&costs, &[1]), 500);
        costs.record_replay(500);
        assert_eq!(get_group_size(&costs, &[1]), 125);
        costs.record_commit();
        assert_eq!(get_group_size(&costs, &[1]), 250);
    }

    #[test]
    fn merged_statements_share_their_cost_until_merging_fails() {
        let mut costs = CostModel::default();
        for statement_count in [256, 256, 32, 1] {
            costs.record_command(KEY, statement_count, Duration::from_micros(999));
            costs.record_command((2, false), statement_count, Duration::from_micros(999));
        }
        assert_eq!(get_group_size(&costs, &[1, 2]), MAX_GROUP_STATEMENTS);
        costs.record_rewrite_failure(KEY);
        assert_eq!(get_group_size(&costs, &[1]), 10);
    }

    #[test]
    fn read_is_slow_only_after_several_slow_executions() {
        let mut costs = CostModel::default();
        costs.record_command(KEY, 1, Duration::ZERO);
        let is_fast = (0..6).map(|_| {
            costs.record_command(KEY, 1, Duration::from_secs(1));
            costs.is_fast_read(KEY)
        });
        assert_eq!(
            Vec::from_iter(is_fast),
            [true, true, true, true, false, false]
        );
    }

    #[test]
    fn rewrite_backoff_doubles_with_each_failure() {
        let mut costs = CostModel::default();
        for expected_count in [16, 32, 64] {
            costs.record_rewrite_failure(KEY);
            let mut count = 0;
            while !costs.allows_rewrite(KEY) {
                costs.record_command(KEY, 1, Duration::ZERO);
                count += 1;
            }
            assert_eq!(count, expected_count);
        }
    }
}
