//! Executes the jobs in the journals of pools that have ended, before the pool's own.

use std::{
    io,
    ops::Range,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    CompletionQueue, Shared,
    journaling::{JournalObserver, copy_units, record_outcome},
    recovery_queries::{are_all_tables_newer, collect_evidence, delete_marker_rows},
    scheduler::MAX_BATCH_BYTES,
};
use crate::{
    context::Context,
    error::{CommandError, Error, ErrorKind, Result},
    executor::{Executor, PartialRowMode, Task},
    job::Job,
    journal::{
        Contents, JobReader, Journal, JournalPath, Receipt, WriterState, get_identity,
        get_unix_time, list_journals, read_contents,
    },
    observe::{Counter, Event, Level, PoolState},
    os::{
        self,
        file::{FileLock, get_boot_id},
    },
    plan::cost::MAX_GROUP_STATEMENTS,
    result::Outcome,
    server_error::{ErrorClass, classify_error},
    session::{Connection, ConnectionRole, marker::get_position},
    time::{ReconnectBackoff, to_optional_timeout},
};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long the failures of recovered jobs stay in their journal for a host that has not set a
/// failure callback yet.
const FAILURE_CALLBACK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Recovery {
    orphans: Mutex<Vec<JournalPath>>,
    /// An operator has asked for the replay, so the journal is not set aside.
    is_forced: bool,
    is_active: AtomicBool,
    last_progress_time: Mutex<Option<Instant>>,
    /// The journal that is being replayed, and those with failures that the host has not received.
    /// Each has the time at which its replay ended.
    journals: Mutex<Vec<(Arc<Journal>, Option<Instant>)>>,
}

impl Recovery {
    pub fn new(orphans: Vec<JournalPath>, is_forced: bool) -> Self {
        Self {
            is_active: AtomicBool::new(!orphans.is_empty()),
            orphans: Mutex::new(orphans),
            is_forced,
            ..Self::default()
        }
    }

    pub fn is_active(&self) -> bool {
        self.is_active.load(Ordering::Acquire)
    }

    fn record_progress(&self) {
        *self.last_progress_time.lock() = Some(Instant::now());
    }

    pub fn has_progressed_since(&self, time: Instant) -> bool {
        self.last_progress_time
            .lock()
            .is_some_and(|last| last > time)
    }

    pub fn maintain_journals(&self, completions: &CompletionQueue) {
        let journals = self.journals.lock().clone();
        for (journal, end_time) in journals {
            if end_time.is_some_and(|time| time.elapsed() > FAILURE_CALLBACK_TIMEOUT)
                && !self.is_active()
            {
                completions.release_held_receipts();
            }
            if end_time.is_some() && journal.inspect_state(|state| state.failures.is_empty()) {
                journal.close();
                self.journals
                    .lock()
                    .retain(|(other, _)| !Arc::ptr_eq(other, &journal));
            } else {
                journal.maintain();
            }
        }
    }

    pub fn close_journals(&self) {
        let journals = std::mem::take(&mut *self.journals.lock());
        journals
            .iter()
            .for_each(|(journal, _)| drop(journal.close()));
    }
}

/// The journals that this pool must replay, oldest first.
pub fn find_orphans(context: &Context, directory: &Path) -> Vec<JournalPath> {
    let identity = get_identity(&context.config);
    let mut journals = list_journals(directory).unwrap_or_else(|error| {
        let message = format!(
            "cannot list the journals in {}: {error}",
            directory.display()
        );
        context
            .log
            .write_entry(Level::Error, Event::Notice, message);
        Vec::new()
    });
    journals.retain(|journal| {
        journal.remove_if_incomplete();
        journal.identity == identity
            && journal.is_orphan()
            && (journal.get_set_aside_reason())
                .inspect(|reason| log_set_aside(context, Level::Warning, journal, reason))
                .is_none()
    });
    journals
}

fn log_set_aside(context: &Context, level: Level, journal: &JournalPath, reason: &str) {
    let path = journal.path.display();
    let message = format!(
        "the journal {path} is set aside and its remaining jobs are not executed, because {reason}; \
         inspect them with \"asyncpool-journal show {path}\", then use its command replay or discard"
    );
    context.log.write_entry(level, Event::Notice, message);
}

/// Why a replay ends early.
enum Stop {
    Closed,
    DatabaseChanged(String),
    SetAside(String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::SetAside(format!("it cannot be read or written: {error}"))
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Closed => Self::Closed,
            _ => Self::SetAside(format!("its recovery failed: {error}")),
        }
    }
}

/// Replays the orphaned journals, and then lets the queue and the blocking calls start.
pub fn recover_journals(shared: &Shared) {
    let (context, recovery) = (&shared.context, &shared.recovery);
    let mut has_database_changed = false;
    for path in std::mem::take(&mut *recovery.orphans.lock()) {
        let mut replay = Replay {
            shared,
            path: &path,
            has_database_changed,
            counts: Counts::default(),
        };
        let reason =
            match os::catch_panic(|| replay.run()).unwrap_or_else(|panic| Err(panic.into())) {
                Ok(()) => continue,
                Err(_) if context.shutdown.check().is_err() => return,
                Err(Stop::Closed) => return,
                Err(Stop::DatabaseChanged(reason)) => {
                    has_database_changed = true;
                    reason
                }
                Err(Stop::SetAside(reason)) => reason,
            };
        if !path.has_unwritten_records() {
            let _ = path.set_aside(&reason);
        }
        log_set_aside(context, Level::Error, &path, &reason);
    }
    recovery.record_progress();
    recovery.is_active.store(false, Ordering::Release);
    shared.queue.set_suspended(false);
    shared.connections.set_suspended(false);
}

#[derive(Default)]
struct Counts {
    executed: usize,
    failed: usize,
    unknown: usize,
}

struct Replay<'a> {
    shared: &'a Shared,
    path: &'a JournalPath,
    /// An older journal was set aside for that reason.
    has_database_changed: bool,
    counts: Counts,
}

impl Replay<'_> {
    fn run(&mut self) -> Result<(), Stop> {
        let Shared {
            context, recovery, ..
        } = self.shared;
        let Some(lock) = self.wait_for_lock()? else {
            return Ok(());
        };
        let mut contents = read_contents(self.path)?;
        let mut executor = Executor::new(context.clone(), ConnectionRole::Worker)?;
        executor.mark_insert_id_unknown();
        let previous_ids: Vec<_> = contents
            .state
            .writers
            .iter()
            .map(|writer| writer.connection_id.clone())
            .collect();
        let has_unresolved = !contents
            .state
            .resolved
            .contains(&(0..contents.end_position));
        if has_unresolved {
            self.check_age(&contents)?;
            self.resolve_state(&mut executor.connection, &mut contents)?;
        }
        if recovery.is_forced {
            contents.skip_damage();
        }
        let stop_position = contents.state.stop_position;
        let writer_index = contents.state.writers.len();
        contents
            .state
            .writers
            .push(WriterState::new(&executor.connection.id, true));
        let (mut reader, is_finished) = (
            JobReader::new(&contents),
            contents.state.is_finished(&(0..contents.end_position)),
        );
        let journal = match Journal::resume(self.path.clone(), lock, contents) {
            Err(_) if is_finished && stop_position.is_none() => {
                return Ok(self.path.remove(None)?);
            }
            journal => Arc::new(journal?),
        };
        recovery.journals.lock().push((journal.clone(), None));

        self.replay_jobs(&journal, &mut reader, &mut executor, writer_index)?;
        self.log_counts();
        if stop_position.is_none() && journal.sync().is_ok() {
            delete_marker_rows(&mut executor.connection, &previous_ids);
        }
        if stop_position.is_some() {
            // Before the lock is released.
            self.path.set_aside("it is damaged")?;
        }
        if journal.inspect_state(|state| state.failures.is_empty()) {
            journal.close();
        } else {
            self.path.mark_replayed();
        }
        if let Some((_, end_time)) = recovery.journals.lock().last_mut() {
            *end_time = Some(Instant::now());
        }
        stop_position.map_or(Ok(()), |position| {
            Err(Stop::SetAside(format!(
                "it is damaged at position {position}"
            )))
        })
    }

    /// Returns `None` if another pool has dealt with the journal.
    fn wait_for_lock(&self) -> Result<Option<FileLock>, Stop> {
        let Shared {
            context, recovery, ..
        } = self.shared;
        loop {
            let lock = match self.path.try_lock_for_recovery() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                lock => lock?,
            };
            let is_set_aside = !recovery.is_forced && self.path.get_set_aside_reason().is_some();
            if is_set_aside || (lock.is_none() && self.path.is_replayed()) {
                return Ok(None);
            }
            if context.health.state() == PoolState::Up {
                recovery.record_progress();
            }
            if lock.is_some() {
                return Ok(lock);
            }
            context
                .shutdown
                .sleep_interruptibly(LOCK_POLL_INTERVAL, None)?;
        }
    }

    fn check_age(&self, contents: &Contents) -> Result<(), Stop> {
        let age = get_unix_time().saturating_sub(contents.last_accepted);
        match to_optional_timeout(self.shared.context.config.journal_max_age) {
            Some(max_age) if age > max_age && !self.shared.recovery.is_forced => {
                Err(Stop::SetAside(format!(
                    "its last job is older than journal_max_age ({})",
                    humantime::format_duration(max_age)
                )))
            }
            _ => Ok(()),
        }
    }

    /// Ends the sessions of the journal's writers, and learns what they had committed.
    fn resolve_state(
        &self,
        connection: &mut Connection,
        contents: &mut Contents,
    ) -> Result<(), Stop> {
        let mut backoff = ReconnectBackoff::default();
        let evidence = loop {
            connection.connect(None)?;
            match collect_evidence(connection, &contents.state) {
                Ok(evidence) => break evidence,
                Err(CommandError::Connection(_)) => connection.discard(),
                Err(CommandError::Statement(error)) => match classify_error(&error) {
                    ErrorClass::Final => return Err(error.into()),
                    ErrorClass::ReadOnly => connection.disconnect_from_read_only_host(&error),
                    _ => {}
                },
            }
            self.shared
                .context
                .shutdown
                .sleep_interruptibly(backoff.record_failure(), None)?;
        };
        self.shared.recovery.record_progress();
        let state = &mut contents.state;
        let has_row = state.writers.iter().any(|writer| writer.row.is_some());
        let has_changed = state.has_database_changed(&evidence, get_position)
            || (self.has_database_changed && !has_row);
        if has_changed && !self.shared.recovery.is_forced {
            let reason = "the database was restored, dropped or replaced: its marker table lacks a commit that the journal knows of";
            return Err(Stop::DatabaseChanged(reason.to_owned()));
        }
        // Before the first commit there is no row to compare. A started job may have created the tables.
        let age = get_unix_time().saturating_sub(contents.last_accepted);
        if !state.has_started()
            && !self.shared.recovery.is_forced
            && are_all_tables_newer(connection, age)
        {
            let reason = "the database was restored, dropped or replaced: all its tables were created after the journal's last job";
            return Err(Stop::DatabaseChanged(reason.to_owned()));
        }
        if self.path.has_unwritten_records() {
            // Any job that leaves no trace in the marker table may have run.
            contents.has_lost_records = true;
            state.lease.sequential_end = contents.end_position;
            if state.lease.unmarked_end > 0 || !self.shared.context.config.marker {
                state.lease.unmarked_end = contents.end_position;
            }
        }
        let has_rebooted = state.lease.boot_id != get_boot_id() || get_boot_id() == 0;
        state.apply_evidence(
            &evidence,
            get_position,
            contents.has_lost_records || has_rebooted,
            contents.end_position,
        );
        Ok(())
    }

    fn replay_jobs(
        &mut self,
        journal: &Arc<Journal>,
        reader: &mut JobReader,
        executor: &mut Executor,
        writer_index: usize,
    ) -> Result<(), Stop> {
        let end_position = journal
            .inspect_state(|state| state.stop_position)
            .unwrap_or(u64::MAX);
        let mut numbering = Numbering::default();
        let (mut jobs, mut statement_count, mut bytes) = (Vec::new(), 0, 0);
        loop {
            let record = reader
                .read_job()?
                .filter(|record| record.position < end_position);
            if record.is_none()
                || statement_count >= MAX_GROUP_STATEMENTS
                || bytes >= MAX_BATCH_BYTES
            {
                self.execute_jobs(journal, executor, writer_index, &std::mem::take(&mut jobs))?;
                (statement_count, bytes) = (0, 0);
            }
            let Some(mut record) = record else {
                return Ok(());
            };
            let (units, start) = (record.get_units(), record.position);
            let to_indexes = |part: &Range<u64>| part.start - start..part.end - start;
            let (failures, pending) = journal.inspect_state(|state| {
                (
                    state.get_failures(&units),
                    state.resolved.get_gaps(units.clone()),
                )
            });
            for failure in failures {
                let job = copy_units(&record.job, to_indexes(&failure.units))?;
                let receipt = Receipt::new(journal.clone(), failure.units, false);
                self.complete_job(
                    &job,
                    Outcome::failed(&job, None, failure.error),
                    Some(receipt),
                );
            }
            // The executor fails a job whose timeout has expired.
            let age = get_unix_time().saturating_sub(record.accepted);
            record.job.timeout = record
                .job
                .timeout
                .map(|timeout| timeout.saturating_sub(age));
            for part in pending {
                let job = match part == units {
                    true => std::mem::take(&mut record.job),
                    false => copy_units(&record.job, to_indexes(&part))?,
                };
                (statement_count, bytes) = (statement_count + job.len(), bytes + job.heap_size());
                jobs.push(RecoveredJob {
                    number: numbering.allocate_number(&part),
                    position: part.start,
                    job,
                });
            }
        }
    }

    fn execute_jobs(
        &mut self,
        journal: &Arc<Journal>,
        executor: &mut Executor,
        writer_index: usize,
        jobs: &[RecoveredJob],
    ) -> Result<()> {
        let (context, accepted) = (&self.shared.context, Instant::now());
        let tasks = jobs.iter().map(|recovered| Task {
            job: &recovered.job,
            number: recovered.number,
            accepted,
            observed: false,
            partial_row_mode: PartialRowMode::Wait,
        });
        let positions = jobs
            .iter()
            .map(|recovered| (Some(recovered.position), &recovered.job));
        let mut observer = JournalObserver::new(context, journal, writer_index, positions);
        executor.execute_batch(
            &tasks.collect::<Vec<_>>(),
            &mut observer,
            &mut |index, outcome| {
                let RecoveredJob { position, job, .. } = &jobs[index];
                let receipt = record_outcome(context, journal, *position, job, &outcome);
                if !receipt.as_ref().is_some_and(|receipt| receipt.is_resumable) {
                    self.complete_job(job, outcome, receipt);
                }
            },
        );
        match context.monitors.is_aborted() {
            true => Err(Error::closed()),
            false => Ok(()),
        }
    }

    fn complete_job(&mut self, job: &Job, outcome: Outcome, receipt: Option<Arc<Receipt>>) {
        *match outcome.error.as_ref().map(Error::kind) {
            None => &mut self.counts.executed,
            Some(ErrorKind::Unknown) => &mut self.counts.unknown,
            Some(_) => &mut self.counts.failed,
        } += 1;
        self.shared.context.stats.increment(Counter::JobsRecovered);
        self.shared.recovery.record_progress();
        self.shared
            .completions
            .complete_recovered(job, outcome, receipt);
    }

    fn log_counts(&self) {
        let Counts {
            executed,
            failed,
            unknown,
        } = self.counts;
        if executed + failed + unknown > 0 {
            let message = format!(
                "recovered the journal {}: {executed} job(s) executed, {failed} failed, {unknown} with an unknown outcome",
                self.path.path.display()
            );
            self.shared
                .context
                .log
                .write_entry(Level::Warning, Event::Notice, message);
        }
    }
}

struct RecoveredJob {
    number: u64,
    position: u64,
    job: Job,
}

/// Numbers the jobs with a gap wherever one is skipped, as LAST_INSERT_ID() is unknown after that.
#[derive(Default)]
struct Numbering {
    last_number: u64,
    end_position: u64,
}

impl Numbering {
    fn allocate_number(&mut self, units: &Range<u64>) -> u64 {
        self.last_number +=
            1 + u64::from(std::mem::replace(&mut self.end_position, units.end) != units.start);
        self.last_number
    }
}
