//! Connects the journal to the pool: which jobs are recorded, and what is recorded about their execution.

use std::{
    hash::BuildHasher,
    ops::Range,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use crossbeam_channel::{at, select};
use etcetera::BaseStrategy;

use super::{Shared, spill::refill_queue};
use crate::{
    config::{Config, JournalLocation},
    context::Context,
    error::{Error, ErrorKind, Result},
    executor::{Executor, WriteObserver},
    job::Job,
    journal::{
        Intent, Journal, MarkerRow, Progress, Receipt, Record, State, WriterState, check_directory,
        count_units, describe_target, get_identity,
    },
    observe::{Event, Level},
    os::{self, file::create_private_directory},
    plan::batch::{Batch, StatementId},
    result::Outcome,
    session::marker::MarkerUpdate,
    sql::{
        analysis::{QueueClass, StatementInfo, StatementKind},
        lexer::Dialect,
    },
};

/// Half of the second that a power failure may lose, which leaves the other half for the flush.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);
/// A failure that was pulled, or taken from a future, counts as handled after this time.
const FAILURE_HANDLING_TIME: Duration = Duration::from_millis(500);

pub fn get_default_directory() -> Option<PathBuf> {
    let strategy = etcetera::choose_base_strategy().ok()?;
    // Windows has no state directory. Its cache directory is the local application data.
    let base = strategy.state_dir().unwrap_or_else(|| strategy.cache_dir());
    Some(base.join("asyncpool"))
}

/// Returns `None` if the pool runs without a journal.
pub fn select_directory(context: &Context) -> Result<Option<PathBuf>> {
    let message = match &context.config.journal {
        JournalLocation::Off => return Ok(None),
        JournalLocation::Directory(path) => {
            let create = || {
                create_private_directory(path)?;
                check_directory(path)?;
                std::path::absolute(path).map(Some)
            };
            return create().map_err(|error| {
                let message = format!(
                    "journal: cannot use the directory {}: {error}",
                    path.display()
                );
                Error::new(ErrorKind::Option, message)
            });
        }
        JournalLocation::Default => match get_default_directory() {
            None => "the user has no home directory".to_owned(),
            Some(path) => match check_directory(&path) {
                Ok(()) => return Ok(Some(path)),
                Err(error) => format!("cannot use {}: {error}", path.display()),
            },
        },
    };
    let message = format!(
        "there is no journal, so a crash loses the queued writes: {message}; set the option journal to a directory, or to off"
    );
    context
        .log
        .write_entry(Level::Warning, Event::Notice, message);
    Ok(None)
}

pub fn create_journal(
    config: &Config,
    directory: PathBuf,
    executors: &mut [Executor],
) -> Arc<Journal> {
    // Recovery reads every number of these rows as a position, even if no job was recorded yet.
    for executor in &mut *executors {
        executor.connection.marker.set_next_position(Some(0));
    }
    let create_writer =
        |executor: &Executor| WriterState::new(&executor.connection.id, executors.len() == 1);
    let state = State {
        target: describe_target(config),
        writers: executors.iter().map(create_writer).collect(),
        ..State::default()
    };
    Arc::new(Journal::new(
        directory,
        get_identity(config),
        config.max_journal_bytes,
        state,
    ))
}

/// Runs on the host's thread, so it analyzes only what the first keyword leaves in doubt.
pub fn may_write(job: &Job) -> bool {
    /// Hashes of SQL texts that were analyzed and only read.
    static KNOWN_READS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];
    static HASHER: std::sync::LazyLock<foldhash::quality::RandomState> =
        std::sync::LazyLock::new(Default::default);
    job.statements().any(|statement| {
        let sql = statement.sql;
        match QueueClass::from_sql(sql) {
            QueueClass::Writes => return true,
            // A SELECT can write only by calling a function.
            QueueClass::Reads if memchr::memchr(b'(', sql).is_none() => return false,
            _ => {}
        }
        let hash = HASHER.hash_one(sql);
        let slot = &KNOWN_READS[hash as usize % KNOWN_READS.len()];
        if slot.load(Relaxed) == hash {
            return false;
        }
        let info = StatementInfo::from_sql(sql, Dialect::default());
        let is_read = matches!(info.kind, StatementKind::Select | StatementKind::Show)
            && !info.has_unknown_effects;
        if is_read {
            slot.store(hash, Relaxed);
        }
        !is_read
    })
}

/// Whether closing caused the error, so that the next pool can still execute or resolve the unit.
fn is_interruption(context: &Context, error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Closed | ErrorKind::Unknown) && context.monitors.is_aborted()
}

/// Records the outcome of the job at `position`. Returns a receipt if it failed.
pub fn record_outcome(
    context: &Context,
    journal: &Arc<Journal>,
    position: u64,
    job: &Job,
    outcome: &Outcome,
) -> Option<Arc<Receipt>> {
    let units = position..position + count_units(job);
    let is_resolved = journal.inspect_state(|state| state.resolved.contains(&units));
    match outcome.error.as_ref().map(Error::kind) {
        None if is_resolved => return None,
        Some(ErrorKind::Cancelled) => {
            journal.append_record(Record::Reported(units));
            return None;
        }
        _ => {}
    }
    let (mut progress, mut is_resumable) = (Progress::default(), false);
    for (position, reply) in units.clone().zip(&outcome.replies).filter(|_| !is_resolved) {
        let error = if job.transaction {
            &outcome.error
        } else {
            &reply.error
        };
        if error
            .as_ref()
            .is_some_and(|error| is_interruption(context, error))
        {
            is_resumable = true;
        } else {
            progress.add_units(position..position + 1, error.as_ref());
        }
    }
    if !progress.units.is_empty() {
        journal.append_record(Record::Progress(progress));
    }
    (outcome.error.is_some()).then(|| Receipt::new(journal.clone(), units, is_resumable))
}

/// Records what one connection does with one batch.
pub struct JournalObserver<'a> {
    context: &'a Context,
    journal: &'a Journal,
    writer_index: usize,
    /// By job index. `None` for a job that is not in the journal.
    positions: Vec<Option<u64>>,
    jobs: Vec<&'a Job>,
    /// The outcomes of the statements before it are recorded.
    next: StatementId,
    /// The last statement of the open intent.
    intent_end: Option<StatementId>,
}

impl<'a> JournalObserver<'a> {
    pub fn new(
        context: &'a Context,
        journal: &'a Journal,
        writer_index: usize,
        jobs: impl Iterator<Item = (Option<u64>, &'a Job)>,
    ) -> Self {
        let (positions, jobs) = jobs.unzip();
        Self {
            context,
            journal,
            writer_index,
            positions,
            jobs,
            next: StatementId::default(),
            intent_end: None,
        }
    }

    fn get_position(&self, id: StatementId) -> Option<u64> {
        let offset = if self.jobs[id.job_index].transaction {
            0
        } else {
            id.statement_index
        };
        Some(self.positions[id.job_index]? + offset as u64)
    }

    /// The first statement and the position of each journaled unit from `next` through `last`.
    fn get_units(&self, last: StatementId) -> impl Iterator<Item = (StatementId, u64)> {
        let job_indexes =
            (self.next.job_index..=last.job_index).filter(|index| self.positions[*index].is_some());
        let ids = job_indexes.flat_map(|job_index| {
            let start = if job_index == self.next.job_index {
                self.next.statement_index
            } else {
                0
            };
            (start..count_units(self.jobs[job_index]) as usize).map(move |statement_index| {
                StatementId {
                    job_index,
                    statement_index,
                }
            })
        });
        ids.take_while(move |id| *id <= last)
            .filter_map(|id| Some((id, self.get_position(id)?)))
    }

    fn collect_progress(
        &self,
        batch: &Batch,
        last: StatementId,
        includes_incomplete: bool,
    ) -> Progress {
        let mut progress = Progress::default();
        for (id, position) in self
            .get_units(last)
            .filter(|(id, _)| includes_incomplete || batch.is_complete(*id))
        {
            // The other statements of a failed transaction only refer to the cause.
            let errors = batch.get_unit(id).filter_map(|id| batch.get_error(id));
            let error = errors.min_by_key(|error| error.kind() == ErrorKind::RolledBack);
            progress.add_units(position..position + 1, error);
        }
        progress
    }

    fn append_intent(&mut self, intent: Intent, last: StatementId, is_sequential: bool) {
        let Some(end) = intent.progress.units.iter().map(|units| units.end).max() else {
            return;
        };
        if intent.marker.is_none() {
            self.journal.extend_lease(end, is_sequential);
        }
        let is_new_row = (intent.marker.as_ref())
            .is_some_and(|(row, _)| !self.journal.has_marker_row(self.writer_index, &row.id));
        self.intent_end = Some(last);
        self.journal.append_record(Record::Intent {
            writer_index: self.writer_index,
            intent,
        });
        // A journal that lost its row in a power failure would take a purged row for no commit.
        if is_new_row {
            let _ = self.journal.sync();
        }
    }
}

impl WriteObserver for JournalObserver<'_> {
    fn get_marker_position(&mut self, last: StatementId) -> Option<u64> {
        self.get_units(last).map(|(_, position)| position + 1).max()
    }

    fn prepare_commit(
        &mut self,
        batch: &Batch,
        last: StatementId,
        failures: &[(StatementId, Error)],
        marker_update: Option<&MarkerUpdate>,
    ) {
        let mut progress = self.collect_progress(batch, last, true);
        for (id, error) in failures {
            if let Some(position) = self.get_position(*id) {
                progress.add_units(position..position + 1, Some(error));
            }
        }
        let marker = marker_update.map(|update| {
            let row = MarkerRow {
                id: update.row_id.clone(),
                number: update.previous_number,
                commit_domain_id: update.commit_domain_id.clone(),
            };
            (row, update.number)
        });
        self.append_intent(Intent { progress, marker }, last, false);
    }

    fn prepare_sequential_job(&mut self, batch: &Batch, first: StatementId) -> Result<()> {
        let Some(position) = self.get_position(first) else {
            return Ok(());
        };
        if self
            .journal
            .inspect_state(|state| position < state.uncertain_end)
        {
            let message = "the outcome is unknown: the job cannot be repeated, and the journal's last records may have been lost";
            return Err(Error::new(ErrorKind::Unknown, message));
        }
        self.next = self.next.max(first);
        let last = StatementId {
            statement_index: self.jobs[first.job_index].len() - 1,
            ..first
        };
        let progress = self.collect_progress(batch, last, true);
        self.append_intent(
            Intent {
                progress,
                marker: None,
            },
            last,
            true,
        );
        Ok(())
    }

    fn finish_segment(&mut self, batch: &Batch, has_succeeded: bool) {
        let Some(last) = self.intent_end.take() else {
            return;
        };
        let progress = self.collect_progress(batch, last, has_succeeded);
        // The intent stays open, so that the next pool asks the marker table.
        if progress
            .failures
            .iter()
            .any(|failure| is_interruption(self.context, &failure.error))
        {
            return;
        }
        if has_succeeded {
            self.next = StatementId {
                statement_index: last.statement_index + 1,
                ..last
            };
        }
        let (writer_index, has_committed) = (self.writer_index, has_succeeded);
        self.journal.append_record(Record::Outcome {
            writer_index,
            has_committed,
            progress,
        });
    }
}

/// Copies the statements of `job` that are the units `indexes`.
pub fn copy_units(job: &Job, indexes: Range<u64>) -> Result<Job> {
    if indexes == (0..count_units(job)) {
        return Ok(job.clone());
    }
    let mut copy = Job::default();
    (copy.binary, copy.keys, copy.timeout) = (job.binary, job.keys, job.timeout);
    copy.set_label(job.get_label().as_bytes());
    for statement in indexes.map(|index| job.statement(index as usize)) {
        let params: Vec<_> = statement.params.iter().collect();
        copy.add(
            statement.sql,
            &params,
            |param| Ok(*param),
            statement.prepared,
        )?;
    }
    Ok(copy)
}

/// Flushes the journal and deletes its finished segments.
fn run_flusher(shared: &Shared, journal: &Journal) {
    let shutdown = &shared.context.shutdown.signal;
    let mut flush_time = Instant::now();
    loop {
        select! {
            recv(shutdown) -> _ => return,
            recv(at(flush_time + FLUSH_INTERVAL)) -> _ => flush_time = Instant::now(),
        }
        shared
            .completions
            .confirm_taken_failures(FAILURE_HANDLING_TIME);
        journal.maintain();
        // For `outage_timeout`, while the workers wait for a server.
        refill_queue(shared);
        shared.recovery.maintain_journals(&shared.completions);
    }
}

/// Preallocates segments, and logs errors. A flush can take seconds, so it has another thread, which
/// starts only once there is a file.
pub fn run_allocator(shared: &Arc<Shared>, journal: &Arc<Journal>) {
    let context = &shared.context;
    let start_flusher = || {
        let (shared, journal) = (shared.clone(), journal.clone());
        let log_error = |error: &Error| {
            let message = format!("the journal is not being flushed: {error}");
            context
                .log
                .write_entry(Level::Error, Event::Notice, message);
        };
        os::spawn("asyncpool-flush", move || run_flusher(&shared, &journal))
            .inspect_err(log_error)
            .ok()
    };
    let mut flusher = shared.recovery.is_active().then(start_flusher).flatten();
    let mut had_error = false;
    loop {
        select! {
            recv(context.shutdown.signal) -> _ => return drop(flusher.map(JoinHandle::join)),
            recv(journal.get_wakeups()) -> _ => drop(journal.prepare_spare_segment()),
        }
        flusher = flusher.or_else(start_flusher);
        let error = journal.get_error();
        let (level, message) = match (std::mem::replace(&mut had_error, error.is_some()), error) {
            (false, Some(error)) => (
                Level::Error,
                format!(
                    "cannot write to the journal in {}, so a crash loses the writes that are queued from now on: {error}",
                    journal.directory.display()
                ),
            ),
            (true, None) => (
                Level::Info,
                "the journal records queued writes again".to_owned(),
            ),
            _ => continue,
        };
        context.log.write_entry(level, Event::Notice, message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Param;

    #[test]
    fn only_jobs_that_may_write_are_recorded() {
        for (sql, expected) in [
            ("SELECT a FROM t WHERE id = 1", false),
            ("SELECT COUNT(*) FROM t", false),
            ("WITH c AS (SELECT 1) SELECT * FROM c", false),
            ("DO SLEEP(1)", false),
            ("SELECT stored_function(1)", true),
            ("WITH c AS (SELECT 1) DELETE FROM t", true),
            ("/* comment */ insert INTO t VALUES (1)", true),
            ("CALL p", true),
        ] {
            let mut job = Job::default();
            for sql in ["SELECT 1", sql] {
                job.add(sql.as_bytes(), &[], |()| Ok(Param::Null), false)
                    .unwrap();
            }
            assert_eq!([may_write(&job), may_write(&job)], [expected; 2], "{sql}");
        }
    }
}
