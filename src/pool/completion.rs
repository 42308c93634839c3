//! Delivers the outcome of a finished job to the host: by callback, by pull or by future.

use std::{
    collections::VecDeque,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;

use super::future::FutureState;
use crate::{
    context::{Context, Escaping},
    error::{Error, ErrorKind, Result},
    executor::{format_label_for_log, format_sql_for_log},
    job::Job,
    journal::{Journal, Receipt},
    observe::{Counter, Event, Level, Log, LogEntry},
    os::memory::{Reservation, can_grow},
    result::{Outcome, check_bit_values},
    sql::{analysis::QueueClass, lexer::Dialect, text},
};

/// The destination of a job's outcome.
#[derive(Clone, Default)]
pub enum Sink {
    #[default]
    Discard,
    Poll(CallbackTag),
    Pull(u64),
    Future(Arc<FutureState>),
}

/// Identifies a callback. Opaque to the pool; `ffi` interprets it.
#[derive(Clone, Copy)]
pub struct CallbackTag {
    pub owner: u64,
    pub handler: usize,
    pub data: usize,
}

/// An undelivered outcome. If it is dropped, a failure in it is logged and sent to the failure
/// sink.
pub struct Delivery {
    outcome: Option<Outcome>,
    size: usize,
    /// For a binding's copy of the rows.
    _reservation: Reservation,
    completions: Arc<CompletionQueue>,
    /// It is addressed to the failure sink, and has already been logged.
    is_failure_report: bool,
    receipt: Option<Arc<Receipt>>,
    is_resumable: bool,
}

impl Delivery {
    /// For a host that takes the outcome itself, and so does not tell when it has handled it.
    pub fn into_outcome(mut self) -> Outcome {
        if let Some(receipt) = self.receipt.take() {
            receipt.start_delivery();
            let mut taken_receipts = self.completions.taken_receipts.lock();
            taken_receipts.push_back((Instant::now(), receipt));
        }
        self.outcome.take().expect("set until taken or dropped")
    }

    pub fn pass_to_callback(mut self, callback: impl FnOnce(Outcome)) {
        let receipt = self
            .receipt
            .take()
            .inspect(|receipt| receipt.start_delivery());
        let outcome = self.outcome.take().expect("set until taken or dropped");
        drop(self);
        callback(outcome);
        receipt.inspect(|receipt| receipt.confirm());
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.completions
            .context
            .undelivered_bytes
            .fetch_sub(self.size, Ordering::Relaxed);
        if let Some(outcome) = self.outcome.take().filter(|_| !self.is_failure_report) {
            self.completions
                .report_unobserved(outcome, self.receipt.take());
        }
        if self.is_resumable {
            self.completions
                .resumable_delivery_count
                .fetch_sub(1, Ordering::Release);
        }
    }
}

/// Fails a statement that succeeded but whose rows cannot be delivered. Unless it is a read outside
/// a transaction, the error must not look like one after which the job can be submitted again.
fn discard_rows(job: &Job, outcome: &mut Outcome, index: usize, mut error: Error) {
    if job.transaction || QueueClass::from_sql(job.statement(index).sql) != QueueClass::Reads {
        error = error.with_context(ErrorKind::Partial, "the job took effect");
    }
    outcome.discard_rows(index, error);
}

type Channel<T> = (Sender<(T, Delivery)>, Receiver<(T, Delivery)>);

const MAX_HELD_FAILURE_BYTES: usize = 16 << 20;

#[derive(Default)]
struct HeldFailures {
    failures: Vec<(Outcome, Option<Arc<Receipt>>)>,
    bytes: usize,
}

pub struct CompletionQueue {
    context: Arc<Context>,
    callbacks: Channel<CallbackTag>,
    pullable: Channel<u64>,
    failure_sink: Mutex<Sink>,
    logs_all_failures: AtomicBool,
    /// Failures of recovered jobs, which may occur before the host can set a failure sink.
    held_failures: Mutex<HeldFailures>,
    /// Of the failures that the host has taken without a callback, with the time of that.
    taken_receipts: Mutex<VecDeque<(Instant, Arc<Receipt>)>>,
    journal: Option<Arc<Journal>>,
    is_shut_down: AtomicBool,
    keeps_interrupted_jobs: AtomicBool,
    /// The deliveries of interrupted jobs, including those that a polling thread has just dequeued.
    resumable_delivery_count: AtomicUsize,
}

impl CompletionQueue {
    pub fn new(context: Arc<Context>, journal: Option<Arc<Journal>>) -> Arc<Self> {
        let (failure_sink, logs_all_failures, held_failures, is_shut_down) = Default::default();
        Arc::new(Self {
            context,
            callbacks: unbounded(),
            pullable: unbounded(),
            failure_sink,
            logs_all_failures,
            held_failures,
            taken_receipts: Mutex::default(),
            journal,
            is_shut_down,
            keeps_interrupted_jobs: AtomicBool::new(false),
            resumable_delivery_count: AtomicUsize::new(0),
        })
    }

    /// Validates the rows of a finished job, queued or blocking, updates the statistics, and
    /// attaches the job to a failure.
    pub fn record_completion(&self, job: &Job, outcome: &mut Outcome) {
        let may_be_mysql = self.context.has_seen_mysql.load(Ordering::Relaxed);
        for index in 0..outcome.replies.len() {
            let checked = outcome.replies[index]
                .sets
                .iter()
                .try_for_each(|set| check_bit_values(set, job.statement(index).sql, may_be_mysql));
            if let Err(error) = checked {
                discard_rows(job, outcome, index, error);
            }
        }
        let stats = &self.context.stats;
        stats.increment(Counter::JobsCompleted);
        let Some(error) = &outcome.error else { return };
        stats.increment(Counter::JobsFailed);
        stats.add(
            Counter::JobsUnknown,
            (error.kind() == ErrorKind::Unknown).into(),
        );
        stats.add(
            Counter::Timeouts,
            (error.kind() == ErrorKind::Timeout).into(),
        );
        outcome.failed_job = Some(Box::new(job.clone()));
        if self.logs_all_failures.load(Ordering::Relaxed) {
            self.log_failure(outcome, None);
        }
    }

    /// Delivers the outcome of a queued job. Never blocks on the host.
    pub fn complete(
        self: &Arc<Self>,
        job: &Job,
        sink: &Sink,
        mut outcome: Outcome,
        receipt: Option<Arc<Receipt>>,
    ) {
        if matches!(sink, Sink::Discard) && self.stays_in_journal(&receipt) {
            return;
        }
        if !matches!(sink, Sink::Discard) {
            self.discard_rows_if_memory_is_low(job, &mut outcome);
        }
        self.record_completion(job, &mut outcome);
        match sink {
            Sink::Discard => self.report_unobserved(outcome, receipt),
            sink => {
                if !self.can_keep_failed_job(&outcome) {
                    self.log_unless_logged(&outcome, None);
                    outcome.failed_job = None;
                }
                // The host can take the result of a future after the journal is closed.
                if let (Sink::Future(state), Some(receipt)) = (sink, &receipt)
                    && receipt.is_resumable
                    && Arc::strong_count(state) > 1
                {
                    receipt.confirm();
                }
                self.send(sink, outcome, false, receipt)
            }
        }
    }

    /// Like [`Self::complete`], for a job from the journal of an earlier pool.
    pub fn complete_recovered(
        self: &Arc<Self>,
        job: &Job,
        mut outcome: Outcome,
        receipt: Option<Arc<Receipt>>,
    ) {
        self.record_completion(job, &mut outcome);
        if outcome.error.is_none() {
            return;
        }
        self.log_unless_logged(&outcome, receipt.clone());
        let sink = self.failure_sink.lock();
        let mut held = self.held_failures.lock();
        if !matches!(*sink, Sink::Discard) {
            if self.can_keep_failed_job(&outcome) {
                self.send(&sink, outcome, true, receipt);
            }
        } else if held.bytes < MAX_HELD_FAILURE_BYTES {
            held.bytes += outcome.heap_size();
            held.failures.push((outcome, receipt));
        }
    }

    /// Lets the log entries of the held failures count as their report.
    pub fn release_held_receipts(&self) {
        let failures = &mut self.held_failures.lock().failures;
        failures.iter_mut().for_each(|(_, receipt)| *receipt = None);
    }

    /// Counts the failures that the host took at least `min_age` ago as handled.
    pub fn confirm_taken_failures(&self, min_age: Duration) {
        let is_due = |(time, _): &mut (Instant, _)| time.elapsed() >= min_age;
        let take_receipt = || self.taken_receipts.lock().pop_front_if(is_due);
        std::iter::from_fn(take_receipt).for_each(|(_, receipt)| receipt.confirm());
    }

    /// Call when no more jobs complete. A job that closing interrupted must leave the journal if the
    /// host receives it, so the journal stays open until then.
    pub fn close_journal_when_delivered(&self) {
        self.is_shut_down.store(true, Ordering::Relaxed);
        self.reset_notifier();
    }

    pub fn close_journal(&self) {
        let Some(journal) = &self.journal else { return };
        journal.discard_failures();
        if let Some(path) = journal.close() {
            let message = format!(
                "unfinished writes remain in the journal {}, and the next pool executes them",
                path.display()
            );
            self.log()
                .write_entry(Level::Warning, Event::Notice, message);
        }
    }

    fn discard_rows_if_memory_is_low(&self, job: &Job, outcome: &mut Outcome) {
        // Shared, since it may be needed many times when there is little memory.
        static ERROR: LazyLock<Error> = LazyLock::new(|| {
            Error::new(
                ErrorKind::Full,
                "the rows were dropped: the process is close to its memory cap; poll more often",
            )
        });
        for index in 0..outcome.replies.len() {
            let row_bytes = outcome.replies[index].row_bytes();
            if row_bytes > 0
                && !can_grow(
                    self.context.undelivered_bytes.load(Ordering::Relaxed),
                    row_bytes,
                )
            {
                discard_rows(job, outcome, index, ERROR.clone());
            }
        }
    }

    /// Whether an undelivered failure may keep its job. The bound leaves capacity for a full queue
    /// of failed jobs even when rows fill `max_undelivered_bytes`.
    fn can_keep_failed_job(&self, outcome: &Outcome) -> bool {
        let config = &self.context.config;
        let limit = config
            .max_undelivered_bytes
            .saturating_add(config.max_queue_bytes);
        // Jobs failed by closing were within `max_queue_bytes`, and a final poll follows
        // immediately.
        outcome
            .error
            .as_ref()
            .is_none_or(|error| error.kind() == ErrorKind::Closed)
            || self.context.undelivered_bytes.load(Ordering::Relaxed) < limit
    }

    fn log_unless_logged(&self, outcome: &Outcome, receipt: Option<Arc<Receipt>>) {
        if !self.logs_all_failures.load(Ordering::Relaxed) {
            self.log_failure(outcome, receipt);
        }
    }

    pub(super) fn send(
        self: &Arc<Self>,
        sink: &Sink,
        outcome: Outcome,
        is_failure_report: bool,
        receipt: Option<Arc<Receipt>>,
    ) {
        let is_resumable = receipt
            .as_ref()
            .is_some_and(|receipt| receipt.is_pending_resumption());
        if is_resumable {
            self.resumable_delivery_count
                .fetch_add(1, Ordering::Relaxed);
        }
        let size = outcome.heap_size();
        self.context
            .undelivered_bytes
            .fetch_add(size, Ordering::Relaxed);
        let delivery = Delivery {
            outcome: Some(outcome),
            size,
            _reservation: Reservation::new(size),
            completions: self.clone(),
            is_failure_report,
            receipt,
            is_resumable,
        };
        // `self` owns the receivers, so a send cannot fail.
        match sink {
            Sink::Discard => return,
            Sink::Future(state) => return state.complete(delivery),
            Sink::Poll(tag) => drop(self.callbacks.0.send((*tag, delivery))),
            Sink::Pull(user_data) => drop(self.pullable.0.send((*user_data, delivery))),
        }
        self.context.notifier.notify();
    }

    /// A job that closing interrupted has not failed, unless the host receives it.
    fn stays_in_journal(&self, receipt: &Option<Arc<Receipt>>) -> bool {
        receipt
            .as_ref()
            .is_some_and(|receipt| receipt.is_pending_resumption())
            && (self.keeps_interrupted_jobs.load(Ordering::Relaxed)
                || matches!(*self.failure_sink.lock(), Sink::Discard))
    }

    /// Call if later jobs stay in the journal. The next pool would execute those before any that
    /// the failure sink received and submitted again.
    pub fn keep_interrupted_jobs(&self) {
        self.keeps_interrupted_jobs.store(true, Ordering::Relaxed);
    }

    fn report_unobserved(self: &Arc<Self>, outcome: Outcome, receipt: Option<Arc<Receipt>>) {
        if self.stays_in_journal(&receipt) {
            return;
        }
        self.log_unless_logged(&outcome, receipt.clone());
        if outcome.failed_job.is_some() && self.can_keep_failed_job(&outcome) {
            let sink = self.failure_sink.lock().clone();
            self.send(&sink, outcome, true, receipt);
        }
    }

    fn log_failure(&self, outcome: &Outcome, receipt: Option<Arc<Receipt>>) {
        let (Some(error), Some(job)) = (&outcome.error, &outcome.failed_job) else {
            return;
        };
        let context = &self.context;
        let index = outcome.failed_statement().unwrap_or(0);
        let job_description = match (job.len(), job.transaction) {
            (1, _) => "a statement".to_owned(),
            (count, true) => format!("a transaction of {count} statements"),
            (count, false) => format!("a batch of {count} statements"),
        };
        let cause = match context.config.log_values {
            true => error.to_string(),
            false => text::redact_error_message(error),
        };
        let no_backslash_escapes =
            context.escaping.load(Ordering::Relaxed) == Escaping::DoubledQuotes as u8;
        let sql = format_sql_for_log(
            context,
            job.statement(index).sql,
            Dialect {
                no_backslash_escapes,
                ansi_quotes: false,
            },
        );
        let message = format!(
            "{job_description}{} failed ({}, error {}): {cause}; SQL: {sql}",
            format_label_for_log(job),
            error.kind().name().to_string_lossy(),
            error.errno()
        );
        let level = if error.kind() == ErrorKind::Cancelled {
            Level::Info
        } else {
            Level::Error
        };
        let prepared = job.statement(index).prepared;
        context.log.write(LogEntry {
            error: Some(error.clone()),
            prepared,
            receipt: receipt.map(|receipt| receipt as _),
            ..LogEntry::new(level, Event::JobFailed, message)
        });
    }

    pub fn set_failure_sink(self: &Arc<Self>, sink: Sink) {
        let mut current = self.failure_sink.lock();
        *current = sink;
        if !matches!(*current, Sink::Discard) {
            for (outcome, receipt) in std::mem::take(&mut *self.held_failures.lock()).failures {
                self.send(&current, outcome, true, receipt);
            }
        }
    }

    pub fn set_log_all_failures(&self, is_enabled: bool) {
        self.logs_all_failures.store(is_enabled, Ordering::Relaxed);
    }

    /// Removes the callback deliveries that are ready now, but not later ones.
    pub fn take_callbacks(&self) -> impl Iterator<Item = (CallbackTag, Delivery)> {
        let ready = self.callbacks.1.try_iter().take(self.callbacks.1.len());
        // The host may have removed its failure callback since, and freed that callback's data.
        ready.filter_map(|(tag, delivery)| {
            match delivery
                .is_failure_report
                .then(|| self.failure_sink.lock().clone())
            {
                None => Some((tag, delivery)),
                Some(Sink::Poll(current)) => Some((current, delivery)),
                Some(_) => None,
            }
        })
    }

    pub fn has_pending_callbacks(&self) -> bool {
        !self.callbacks.1.is_empty()
    }

    pub fn has_pending_pulls(&self) -> bool {
        !self.pullable.1.is_empty()
    }

    pub fn take_pulled(&self) -> impl Iterator<Item = (u64, Delivery)> {
        self.pullable.1.try_iter()
    }

    pub fn log(&self) -> &Log {
        &self.context.log
    }

    #[inline]
    pub fn is_signaled(&self) -> bool {
        self.context.notifier.is_signaled()
    }

    /// Call after taking deliveries or log entries.
    pub fn reset_notifier(&self) {
        if self.is_shut_down.load(Ordering::Relaxed)
            && !self.has_pending_callbacks()
            && !self.has_pending_pulls()
            && self.resumable_delivery_count.load(Ordering::Acquire) == 0
        {
            self.close_journal();
        }
        self.context.notifier.reset(|| {
            self.has_pending_callbacks() || self.has_pending_pulls() || self.log().has_pending()
        });
    }

    pub fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        self.context.notifier.wait(timeout)
    }

    pub fn descriptor(&self) -> Result<i32> {
        self.context.notifier.descriptor()
    }
}
