//! Tracks which reads are consistently fast. With several workers those are batched, since the
//! extra round trips of spreading them would cost more than the parallelism gains.

use std::{hash::BuildHasher, num::NonZero, time::Duration};

use foldhash::fast::{FixedState, RandomState};
use lru::LruCache;

use crate::{job::Job, sql::analysis::QueueClass};

/// A worker takes up to this many fast reads, even if that exceeds its share of the queue.
pub const FAST_READ_BATCH_SIZE: usize = 64;
/// A partial batch waits at most this long for a worker that is running other fast reads.
pub const MAX_FAST_READ_DELAY: Duration = Duration::from_micros(500);

const FAST_READ_TIME: Duration = Duration::from_micros(300);
/// The score from which a read counts as fast. Each fast execution adds 1.
const MIN_FAST_SCORE: u32 = 100;
const MAX_SCORE: u32 = 1000;
const SLOW_READ_PENALTY: u32 = 10;
const MAX_SQL_BYTES: usize = 1024;
const MAX_TRACKED_READS: NonZero<usize> = NonZero::new(4096).unwrap();

/// The hash of a read's SQL.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReadId(u64);

impl ReadId {
    pub fn from_job(job: &Job, class: QueueClass) -> Option<Self> {
        let sql = job.statement(0).sql;
        // A job with its own timeout must not spend it waiting behind other jobs.
        (class == QueueClass::Reads
            && job.len() == 1
            && job.timeout.is_none()
            && sql.len() <= MAX_SQL_BYTES)
            .then(|| Self(FixedState::default().hash_one(sql)))
    }
}

pub struct FastReadTracker {
    scores: LruCache<ReadId, u32, RandomState>,
}

impl Default for FastReadTracker {
    fn default() -> Self {
        Self {
            scores: LruCache::with_hasher(MAX_TRACKED_READS, RandomState::default()),
        }
    }
}

impl FastReadTracker {
    pub fn is_fast(&self, read_id: ReadId) -> bool {
        self.scores
            .peek(&read_id)
            .is_some_and(|score| *score >= MIN_FAST_SCORE)
    }

    /// Scores the reads of a batch that ran while `busy_worker_count` workers were busy.
    pub fn record_batch(
        &mut self,
        reads: impl Iterator<Item = ReadId>,
        time_per_job: Duration,
        busy_worker_count: usize,
    ) {
        // A delay that contention for the CPU can explain is not penalized.
        let tolerated_micros = FAST_READ_TIME.as_micros() * busy_worker_count.max(1) as u128;
        let slowness = (time_per_job.as_micros() / tolerated_micros).min(MAX_SCORE.into()) as u32;
        for read_id in reads {
            let score = self.scores.get_or_insert_mut(read_id, || 0);
            *score = if time_per_job < FAST_READ_TIME {
                MAX_SCORE.min(*score + 1)
            } else {
                score.saturating_sub(slowness * SLOW_READ_PENALTY)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::{
        config::Options,
        job::Param,
        pool::{Sink, queue::Queue},
    };

    const WORKER_COUNT: usize = 4;

    fn create_job(sql: &str) -> Job {
        let mut job = Job::default();
        job.add(sql.as_bytes(), &[], |()| Ok(Param::Null), false)
            .unwrap();
        job
    }

    fn push(queue: &Queue, sql: &str, count: usize) {
        for _ in 0..count {
            queue
                .push(&mut create_job(sql), Sink::Discard, None, 0)
                .unwrap();
        }
    }

    /// Takes the worker's next batch, records `time_per_job` for it, and returns its size.
    fn run_batch(queue: &Queue, worker: usize, time_per_job: Duration) -> usize {
        let batch = queue.take(worker, &[], Instant::now()).unwrap();
        let size = batch.entries.len();
        queue.finish_batch(worker, batch, time_per_job * size as u32, true);
        size
    }

    fn create_queue_with_history(sql: &str) -> Queue {
        let mut options = Options::default();
        options
            .parse(&format!("mysql://game@?workers={WORKER_COUNT}"))
            .unwrap();
        let queue = Queue::new(&options.build().unwrap());
        for _ in 0..MIN_FAST_SCORE {
            push(&queue, sql, 1);
            run_batch(&queue, 0, Duration::ZERO);
        }
        queue
    }

    #[test]
    fn only_fast_reads_exceed_a_workers_share() {
        for (known, next, size) in [
            ("SELECT 1", "SELECT 1", 2 * WORKER_COUNT),
            ("SELECT 1", "SELECT 2", 2),
            ("DELETE FROM t", "DELETE FROM t", 2),
        ] {
            let queue = create_queue_with_history(known);
            push(&queue, next, 2 * WORKER_COUNT);
            assert_eq!(run_batch(&queue, 0, Duration::ZERO), size, "{next}");
        }
    }

    #[test]
    fn a_read_with_a_timeout_is_not_tracked() {
        let mut job = create_job("SELECT 1");
        assert!(ReadId::from_job(&job, QueueClass::Reads).is_some());
        job.timeout = Some(Duration::from_secs(1));
        assert!(ReadId::from_job(&job, QueueClass::Reads).is_none());
    }

    #[test]
    fn a_delay_under_contention_leaves_the_score_unchanged() {
        let read_id = ReadId(1);
        let mut reads = FastReadTracker::default();
        let mut is_fast_after = |time_per_job, busy_worker_count| {
            reads.record_batch(
                std::iter::repeat_n(read_id, MIN_FAST_SCORE as usize),
                time_per_job,
                busy_worker_count,
            );
            reads.is_fast(read_id)
        };
        assert!(!is_fast_after(2 * FAST_READ_TIME, 10));
        assert!(is_fast_after(FAST_READ_TIME / 2, 10));
        assert!(is_fast_after(2 * FAST_READ_TIME, 10));
        assert!(!is_fast_after(2 * FAST_READ_TIME, 1));
    }

    #[test]
    fn a_frequent_read_keeps_its_score_among_many_distinct_reads() {
        let mut tracker = FastReadTracker::default();
        for index in 1..=MAX_TRACKED_READS.get() as u64 + 1 {
            tracker.record_batch([ReadId(0), ReadId(index)].into_iter(), Duration::ZERO, 1);
        }
        assert!(tracker.is_fast(ReadId(0)));
    }

    #[test]
    fn one_very_slow_execution_resets_the_score() {
        let queue = create_queue_with_history("SELECT 1");
        push(&queue, "SELECT 1", 1);
        run_batch(&queue, 0, Duration::from_millis(100));
        push(&queue, "SELECT 1", WORKER_COUNT);
        assert_eq!(run_batch(&queue, 0, Duration::ZERO), 1);
    }

    #[test]
    fn a_fast_read_waits_for_a_busy_worker_until_the_maximum_delay() {
        let queue = create_queue_with_history("SELECT 1");
        push(&queue, "SELECT 1", 1);
        let _running_batch = queue.take(0, &[], Instant::now());
        let started = Instant::now();
        push(&queue, "SELECT 1", 1);
        assert_eq!(run_batch(&queue, 1, Duration::ZERO), 1);
        assert!(started.elapsed() >= MAX_FAST_READ_DELAY);
    }
}
