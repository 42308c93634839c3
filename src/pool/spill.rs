//! Reads back the jobs that a long queue keeps only in the journal.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{Shared, Sink, overflow::SpilledJobs};
use crate::{
    error::{Error, ErrorKind},
    job::{Job, Param},
    journal::{JobReader, Journal, Record},
    os::{file::is_resource_shortage, memory::can_grow},
    result::Outcome,
};

const MAX_REFILL_JOBS: usize = 256;
const READ_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Reads spilled jobs back into the queue, if it has room for them.
pub fn refill_queue(shared: &Shared) {
    let (Some(journal), queue) = (&shared.journal, &shared.queue) else {
        return;
    };
    if !queue.needs_refill() {
        return;
    }
    let mut reader = shared.spill_reader.lock();
    while let Some((mut jobs, free_bytes)) = queue.start_refill() {
        let (mut entries, mut bytes, mut failure) = (Vec::new(), 0, None);
        // In parts, since each is queued under the lock that a submit needs.
        while !jobs.ids.is_empty() && bytes < free_bytes && entries.len() < MAX_REFILL_JOBS {
            match journal.read_job(jobs.units.start, &mut reader) {
                Ok(job) => entries.push(queue.restore_entry(&mut jobs, job)),
                Err(error) if is_resource_shortage(&error) => {
                    *reader = JobReader::default();
                    queue.finish_refill(entries, &jobs);
                    return drop(
                        shared
                            .context
                            .shutdown
                            .sleep_interruptibly(READ_RETRY_DELAY, None),
                    );
                }
                Err(error) => {
                    failure = Some((jobs.clone(), make_read_error(&jobs, &error)));
                    (jobs.ids.start, jobs.units.start) = (jobs.ids.end, jobs.units.end);
                    break;
                }
            }
            bytes += entries.last().map_or(0, |entry| entry.size);
        }
        if queue.finish_refill(entries, &jobs)
            && let Some((jobs, error)) = failure
        {
            fail_unloaded_jobs(shared, journal, jobs, error);
        }
    }
    if !queue.has_overflow() {
        *reader = JobReader::default();
    }
}

fn make_read_error(jobs: &SpilledJobs, cause: &io::Error) -> Error {
    let message = format!(
        "{} queued job(s) cannot be read from the journal: {cause}",
        jobs.ids.end - jobs.ids.start
    );
    Error::new(ErrorKind::Internal, message)
}

/// Reports one failure for all of `jobs`, with a placeholder as its job.
fn fail_unloaded_jobs(shared: &Shared, journal: &Journal, jobs: SpilledJobs, error: Error) {
    let mut placeholder = Job::default();
    let _ = placeholder.add(
        b"/* not loaded from the journal */",
        &[],
        |()| Ok(Param::Null),
        false,
    );
    journal.append_record(Record::Reported(jobs.units));
    jobs.ids.for_each(|_| shared.queue.decrement_depth());
    let outcome = Outcome::failed(&placeholder, None, error);
    shared
        .completions
        .complete(&placeholder, &jobs.sink, outcome, None);
}

pub fn is_awaited(jobs: &SpilledJobs) -> bool {
    match &jobs.sink {
        Sink::Future(state) => Arc::strong_count(state) > 1,
        sink => !matches!(sink, Sink::Discard),
    }
}

/// Completes spilled jobs when the pool closes. Those that nobody waits for stay in the journal,
/// even if there is a failure sink, since they may not fit into memory.
pub fn fail_spilled_jobs(
    shared: &Shared,
    mut jobs: SpilledJobs,
    error: &Error,
    reader: &mut JobReader,
) {
    let Some(journal) = shared.journal.as_ref().filter(|_| is_awaited(&jobs)) else {
        return jobs.ids.for_each(|_| shared.queue.decrement_depth());
    };
    let (config, undelivered_bytes) = (
        &shared.context.config,
        shared.context.undelivered_bytes.load(Relaxed),
    );
    let is_within_limit = undelivered_bytes
        < config
            .max_undelivered_bytes
            .saturating_add(config.max_queue_bytes);
    let error = match journal.read_job(jobs.units.start, reader) {
        Ok(job) if is_within_limit && can_grow(undelivered_bytes, 2 * job.heap_size()) => {
            return shared.fail(&shared.queue.restore_entry(&mut jobs, job), error.clone());
        }
        Ok(_) => error.clone(),
        Err(cause) => make_read_error(&jobs, &cause),
    };
    fail_unloaded_jobs(shared, journal, jobs, error);
}
