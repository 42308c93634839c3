//! Decides which queued jobs may start, given their ordering keys. Uses no locks and no clock.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
    time::Instant,
};

use foldhash::HashMap;

use super::{
    Sink,
    fast_reads::{FAST_READ_BATCH_SIZE, ReadId},
};
use crate::{
    job::Job, os::memory::Reservation, plan::cost::MAX_GROUP_STATEMENTS, sql::analysis::QueueClass,
};

pub const MAX_BATCH_BYTES: usize = 4 << 20;
/// Keeps the time to take a batch proportional to its size.
const MAX_SKIPPED_PER_JOB: usize = 32;

pub struct Entry {
    pub id: u64,
    pub job: Job,
    pub sink: Sink,
    /// Set if the job is in the journal.
    pub position: Option<u64>,
    pub accepted: Instant,
    /// The bytes that count against `max_queue_bytes`.
    pub size: usize,
    pub reservation: Reservation,
    pub class: QueueClass,
    /// Its ordering keys; 0 is no key.
    pub keys: [u64; 2],
    pub read_id: Option<ReadId>,
    /// Whether its statement was a known fast read when it was accepted.
    pub is_fast_read: bool,
}

impl Entry {
    pub fn deadline(&self) -> Option<Instant> {
        self.job.timeout.map(|timeout| self.accepted + timeout)
    }

    /// The deadlines of jobs that may be batched with this one. The jobs of a batch wait for each
    /// other, so none may have a much later deadline.
    fn get_compatible_deadlines(&self) -> RangeInclusive<Option<Instant>> {
        self.deadline()
            ..=self
                .job
                .timeout
                .map(|timeout| self.accepted + timeout + timeout / 8)
    }

    fn keys(&self) -> impl Iterator<Item = u64> + use<> {
        self.keys.into_iter().filter(|key| *key != 0)
    }
}

/// Boxed, so that growing or draining the queue moves little while its lock is held.
pub type BoxedEntry = Box<Entry>;

/// The waiting jobs of one ordering key.
#[derive(Default)]
struct KeyQueue {
    waiting: VecDeque<u64>,
    /// The worker whose current batch holds the key.
    holder: Option<usize>,
}

#[derive(Default)]
pub struct KeyScheduler {
    /// Jobs that are first in the queue of each of their keys, none of which is held.
    ready: VecDeque<BoxedEntry>,
    blocked: BTreeMap<u64, BoxedEntry>,
    key_queues: HashMap<u64, KeyQueue>,
}

impl KeyScheduler {
    /// Returns whether the job is ready.
    pub fn push(&mut self, entry: BoxedEntry) -> bool {
        for key in entry.keys() {
            self.key_queues
                .entry(key)
                .or_default()
                .waiting
                .push_back(entry.id);
        }
        let is_ready = self.may_start(&entry, None);
        if is_ready {
            self.ready.push_back(entry);
        } else {
            self.blocked.insert(entry.id, entry);
        }
        is_ready
    }

    fn may_start(&self, entry: &Entry, worker: Option<usize>) -> bool {
        entry
            .keys()
            .map(|key| &self.key_queues[&key])
            .all(|key_queue| {
                key_queue.waiting.front() == Some(&entry.id)
                    && (key_queue.holder.is_none() || key_queue.holder == worker)
            })
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    fn count_leading_fast_reads(&self) -> usize {
        let first = self.ready.iter().take(FAST_READ_BATCH_SIZE);
        first.take_while(|entry| entry.is_fast_read).count()
    }

    /// If the ready jobs are all fast reads and less than a full batch, when the first was
    /// accepted.
    pub fn get_partial_fast_batch_start(&self) -> Option<Instant> {
        let count = self.ready.len();
        let first = self.ready.front()?;
        (count < FAST_READ_BATCH_SIZE && self.count_leading_fast_reads() == count)
            .then_some(first.accepted)
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.blocked.is_empty()
    }

    pub fn has_job_before(&self, id: u64) -> bool {
        // Only a job that was blocked by a key can be ready behind a later one.
        let unsorted_count = if self.key_queues.is_empty() {
            1
        } else {
            usize::MAX
        };
        let ready = self.ready.iter().take(unsorted_count);
        (self.blocked.values().take(1).chain(ready)).any(|entry| entry.id < id)
    }

    /// The oldest waiting job, approximately.
    pub fn oldest(&self) -> Option<&Entry> {
        let heads = self
            .ready
            .front()
            .into_iter()
            .chain(self.blocked.values().next());
        heads.min_by_key(|entry| entry.id).map(|entry| &**entry)
    }

    /// Takes `1 / worker_count` of the ready jobs, and the jobs blocked only by those. Their keys
    /// are held until [`Self::release`].
    pub fn take(&mut self, worker: usize, worker_count: usize) -> Vec<BoxedEntry> {
        let Some((class, deadlines)) = self
            .ready
            .front()
            .map(|first| (first.class, first.get_compatible_deadlines()))
        else {
            return Vec::new();
        };
        let share = self
            .ready
            .len()
            .div_ceil(worker_count)
            .max(self.count_leading_fast_reads());
        let mut batch = Vec::new();
        let (mut statement_count, mut bytes) = (0, 0);
        let mut admit = |entry: &Entry| {
            let has_capacity = statement_count == 0
                || (class != QueueClass::Other
                    && statement_count < MAX_GROUP_STATEMENTS
                    && bytes < MAX_BATCH_BYTES);
            // Among several workers, a read that may be slow must not delay writes with other keys.
            let is_compatible = match (class, entry.class) {
                (QueueClass::Writes, QueueClass::Reads) => worker_count == 1 || entry.is_fast_read,
                _ => entry.class == class,
            };
            let is_admitted =
                has_capacity && is_compatible && deadlines.contains(&entry.deadline());
            if is_admitted {
                (statement_count, bytes) = (statement_count + entry.job.len(), bytes + entry.size);
            }
            is_admitted
        };
        // With several workers, ready jobs have no order, so one of another class need not end the batch.
        let mut skipped = Vec::new();
        while batch.len() + skipped.len() < share
            && skipped.len() <= batch.len() * MAX_SKIPPED_PER_JOB * usize::from(worker_count > 1)
            && let Some(entry) = self.ready.pop_front()
        {
            if admit(&entry) {
                self.acquire_keys(&entry, worker);
                batch.push(entry);
            } else {
                skipped.push(entry);
            }
        }
        for entry in skipped.into_iter().rev() {
            self.ready.push_front(entry);
        }
        let mut next = 0;
        while !self.blocked.is_empty()
            && let Some(keys) = batch.get(next).map(|taken| taken.keys())
        {
            next += 1;
            for key in keys {
                let follower = self
                    .first_blocked(key)
                    .filter(|entry| self.may_start(entry, Some(worker)) && admit(entry));
                if let Some(entry) = follower
                    .map(|entry| entry.id)
                    .and_then(|id| self.blocked.remove(&id))
                {
                    self.acquire_keys(&entry, worker);
                    batch.push(entry);
                }
            }
        }
        batch
    }

    fn acquire_keys(&mut self, entry: &Entry, worker: usize) {
        for key in entry.keys() {
            let key_queue = self.key_queues.entry(key).or_default();
            key_queue.waiting.pop_front();
            key_queue.holder = Some(worker);
        }
    }

    fn first_blocked(&self, key: u64) -> Option<&BoxedEntry> {
        self.blocked
            .get(self.key_queues.get(&key)?.waiting.front()?)
    }

    /// Releases the keys of a finished batch.
    pub fn release(&mut self, keys: &[u64]) {
        for key in keys {
            if let Some(key_queue) = self.key_queues.get_mut(key) {
                key_queue.holder = None;
            }
        }
        keys.iter().for_each(|key| self.unblock_next(*key));
    }

    fn unblock_next(&mut self, key: u64) {
        if let Some(id) = self
            .first_blocked(key)
            .filter(|entry| self.may_start(entry, None))
            .map(|entry| entry.id)
        {
            self.ready.extend(self.blocked.remove(&id));
        } else if self
            .key_queues
            .get(&key)
            .is_some_and(|key_queue| key_queue.holder.is_none() && key_queue.waiting.is_empty())
        {
            self.key_queues.remove(&key);
        }
    }

    fn find_ready_index(&self, id: u64) -> Option<usize> {
        // Ready jobs are sorted by id, except for those that were blocked by a key.
        let sorted_index = self.ready.binary_search_by_key(&id, |entry| entry.id).ok();
        let is_sorted = self.key_queues.is_empty();
        sorted_index.or_else(|| {
            self.ready
                .iter()
                .take_while(|_| !is_sorted)
                .position(|entry| entry.id == id)
        })
    }

    pub fn find(&self, id: u64) -> Option<&BoxedEntry> {
        (self.blocked.get(&id)).or_else(|| self.ready.get(self.find_ready_index(id)?))
    }

    pub fn remove(&mut self, id: u64) -> Option<BoxedEntry> {
        let entry =
            (self.blocked.remove(&id)).or_else(|| self.ready.remove(self.find_ready_index(id)?))?;
        for key in entry.keys() {
            let waiting = &mut self.key_queues.entry(key).or_default().waiting;
            if let Ok(index) = waiting.binary_search(&id) {
                waiting.remove(index);
            }
        }
        entry.keys().for_each(|key| self.unblock_next(key));
        Some(entry)
    }

    /// Removes all jobs, and returns them in submission order.
    pub fn drain(&mut self) -> Vec<BoxedEntry> {
        let Self { ready, blocked, .. } = std::mem::take(self);
        let mut all: Vec<_> = ready.into_iter().chain(blocked.into_values()).collect();
        all.sort_by_key(|entry| entry.id);
        all
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::job::Param;

    fn create_entry(id: u64, keys: [u64; 2], class: QueueClass) -> BoxedEntry {
        let mut job = Job::default();
        job.add(b"q", &[], |()| Ok(Param::Null), false).unwrap();
        Box::new(Entry {
            id,
            job,
            sink: Sink::Discard,
            position: None,
            accepted: Instant::now(),
            size: 1,
            reservation: Reservation::default(),
            class,
            keys,
            read_id: None,
            is_fast_read: false,
        })
    }

    #[test]
    fn each_worker_takes_only_its_share() {
        let mut scheduler = KeyScheduler::default();
        (1..=4).for_each(|id| assert!(scheduler.push(create_entry(id, [0, 0], QueueClass::Reads))));
        assert!((0..4).all(|worker| scheduler.take(worker, 4).len() == 1));
    }

    #[test]
    fn only_one_of_several_workers_skips_jobs_of_another_class() {
        for (worker_count, expected_ids) in [(1, &[1][..]), (2, &[1, 3])] {
            let mut scheduler = KeyScheduler::default();
            for (id, class) in (1..).zip([QueueClass::Reads, QueueClass::Writes].repeat(4)) {
                scheduler.push(create_entry(id, [0, 0], class));
            }
            let batch = scheduler.take(0, worker_count);
            assert_eq!(
                Vec::from_iter(batch.iter().map(|entry| entry.id)),
                expected_ids
            );
            assert_eq!(scheduler.oldest().unwrap().id, 2);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn jobs_of_one_key_start_in_order_and_never_on_two_workers(
            jobs in prop::collection::vec((0..5u64, 0..5u64, 0..3usize, 0..3usize, 0..8u8), 1..60)
        ) {
            let mut scheduler = KeyScheduler::default();
            let mut held: [Vec<u64>; 3] = Default::default();
            let (mut latest, mut finished_count) = (HashMap::<u64, u64>::default(), 0);
            let mut run_batch = |scheduler: &mut KeyScheduler, worker: usize| {
                scheduler.release(&std::mem::take(&mut held[worker]));
                let batch = scheduler.take(worker, 3);
                for (key, id) in batch.iter().flat_map(|entry| entry.keys().map(|key| (key, entry.id))) {
                    assert!((0..3).all(|other| other == worker || !held[other].contains(&key)));
                    assert!(latest.insert(key, id) < Some(id));
                    held[worker].push(key);
                }
                batch.len()
            };
            for (id, &(a, b, class, worker, action)) in (1..).zip(&jobs) {
                scheduler.push(create_entry(id, [a, if a == b { 0 } else { b }], [QueueClass::Reads, QueueClass::Writes, QueueClass::Other][class]));
                match action {
                    0 => finished_count += usize::from(scheduler.remove(id / 2).is_some()),
                    1 | 2 => finished_count += run_batch(&mut scheduler, worker),
                    _ => {}
                }
            }
            finished_count += (0..3 * jobs.len() + 6).map(|round| run_batch(&mut scheduler, round % 3)).sum::<usize>();
            prop_assert_eq!(finished_count, jobs.len());
            prop_assert!(scheduler.key_queues.is_empty());
        }
    }
}
