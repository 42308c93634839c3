//! Blocking calls and checkouts, which run on the caller's thread.

use std::{
    cell::{OnceCell, RefCell},
    ptr,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use super::{Pool, Shared, connections::Purpose};
use crate::{
    client::{make_connection_lost_error, make_not_sent_error},
    error::{Error, ErrorKind, Result},
    executor::{Executor, PartialRowMode, RowStream, SessionChanges, Task},
    job::Job,
    observe::{Counter, Event, Level, reject_in_log_hook},
    os,
    result::{Outcome, RowSet, check_bit_values},
    time::{is_expired, min_deadline, to_optional_timeout},
};

const POLL_THREAD_WARNING_INTERVAL: Duration = Duration::from_secs(60);

fn create_task<'a>(job: &'a Job, partial_row_mode: PartialRowMode<'a>) -> Task<'a> {
    Task {
        job,
        number: 0,
        accepted: Instant::now(),
        observed: true,
        partial_row_mode,
    }
}

fn check_blocking_job(job: &Job, max_statement_bytes: usize) -> Result<()> {
    if job.open_transaction_id != 0 {
        let message =
            "a job of an interactive transaction must be submitted; to block, wait for its future";
        return Err(Error::new(ErrorKind::Misuse, message));
    }
    job.check(max_statement_bytes)
}

pub(super) fn check_stream_job(job: &Job, max_statement_bytes: usize) -> Result<()> {
    if job.len() > 1 || job.transaction {
        return Err(Error::argument(
            "only a job of one statement that is not a transaction can be streamed",
        ));
    }
    check_blocking_job(job, max_statement_bytes)
}

/// A blocking call in progress, which closing waits for.
pub(super) struct BlockingCall(Arc<Shared>);

impl BlockingCall {
    /// For a call that runs on a thread of the pool.
    pub(super) fn register(shared: &Arc<Shared>) -> Result<Self> {
        shared.context.process.check()?;
        reject_in_log_hook("a blocking call")?;
        shared.active_call_count.fetch_add(1, Ordering::SeqCst);
        let call = Self(shared.clone());
        if shared.rejects_calls.load(Ordering::SeqCst) {
            return Err(Error::closed());
        }
        Ok(call)
    }

    fn begin(shared: &Arc<Shared>) -> Result<Self> {
        let call = Self::register(shared)?;
        let warned = &shared.has_warned_of_blocking;
        if shared.polling_thread.load(Ordering::Relaxed) == os::get_thread_id() && !warned.is_set()
        {
            warned.set_for(POLL_THREAD_WARNING_INTERVAL);
            let message = "blocking call on the polling thread, which stalls the main loop";
            shared
                .context
                .log
                .write_entry(Level::Warning, Event::BlockingOnPollThread, message);
        }
        Ok(call)
    }

    fn get_checkout_deadline(&self, start: Instant) -> Option<Instant> {
        to_optional_timeout(self.0.context.config.checkout_timeout).map(|limit| start + limit)
    }

    /// `checkout_timeout` starts again for as long as a journal's recovery makes progress.
    fn acquire_connection(
        &self,
        purpose: Purpose,
        mut start: Instant,
        job_deadline: Option<Instant>,
    ) -> Result<Box<Executor>> {
        loop {
            let deadline = min_deadline(self.get_checkout_deadline(start), job_deadline);
            match self.0.connections.acquire(purpose, deadline) {
                Err(error)
                    if error.kind() == ErrorKind::Timeout
                        && !is_expired(job_deadline)
                        && self.0.recovery.has_progressed_since(start) =>
                {
                    start = Instant::now()
                }
                result => return result,
            }
        }
    }

    /// Runs an accepted job, which can be interrupted meanwhile.
    fn run(
        &self,
        executor: &mut Executor,
        task: Task,
        run: impl FnOnce(&mut Executor) -> Option<Outcome>,
    ) -> Outcome {
        executor
            .connection
            .monitor
            .set_job_address(ptr::from_ref(task.job).addr());
        let outcome = os::catch_panic(|| run(executor).expect("the executor completes every job"));
        executor.connection.monitor.set_job_address(0);
        let mut outcome = outcome.unwrap_or_else(|panic| {
            executor.connection.discard();
            Outcome::failed(
                task.job,
                None,
                panic.with_context(ErrorKind::Unknown, "the outcome is unknown"),
            )
        });
        self.0.completions.record_completion(task.job, &mut outcome);
        outcome
    }

    pub(super) fn stream(
        &self,
        job: &mut Job,
        stream: &RowStream,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let mut outcome = self.stream_partial_rows(job, stream, |job, mode| {
            self.run_on_free_connection(job, mode, is_cancelled)
        })?;
        let remaining_sets = std::mem::take(&mut outcome.replies[0].sets);
        // The statement has finished, so a callback that stops now does not change its outcome.
        let _ = remaining_sets
            .into_iter()
            .try_for_each(|rows| stream.deliver_rows(rows));
        Ok(outcome)
    }

    /// Calls `run` with a mode that sends rows to `stream` while they arrive. The outcome has the rest.
    fn stream_partial_rows(
        &self,
        job: &mut Job,
        stream: &RowStream,
        run: impl FnOnce(&mut Job, PartialRowMode) -> Result<Outcome>,
    ) -> Result<Outcome> {
        // The parts bypass `record_completion`, so they are validated here.
        let (sql, part_error) = (
            job.statements().next().map(|first| first.sql.to_vec()),
            OnceCell::new(),
        );
        let give_valid_part = |rows: Arc<RowSet>| {
            let may_be_mysql = self.0.context.has_seen_mysql.load(Ordering::Relaxed);
            check_bit_values(&rows, sql.as_deref().unwrap_or_default(), may_be_mysql)
                .map_err(|error| part_error.set(error))
                .is_ok()
                && stream.deliver_rows(rows).is_ok()
        };
        let mode = PartialRowMode::Stream(&RowStream::new(&give_valid_part));
        let mut outcome = run(job, mode)?;
        if let Some(error) = part_error.get() {
            (outcome.error, outcome.replies[0].error) = (None, None);
            outcome.discard_rows(0, error.clone());
        }
        Ok(outcome)
    }

    /// Runs the job on any free connection, and leaves `job` empty if it was accepted.
    fn run_on_free_connection(
        &self,
        job: &mut Job,
        partial_row_mode: PartialRowMode,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let context = &self.0.context;
        let task = create_task(job, partial_row_mode);
        let mut executor = check_blocking_job(job, context.config.max_statement_bytes)
            .and_then(|()| {
                let purpose = Purpose::Job(ptr::from_ref(task.job).addr());
                self.acquire_connection(purpose, task.accepted, task.get_deadline())
            })
            .inspect_err(|_| context.stats.increment(Counter::JobsRejected))?;
        let outcome = self.run(&mut executor, task, |executor| {
            // An earlier interrupt may have found no connection to abort.
            if is_cancelled() {
                self.0.interrupt(ptr::from_ref(task.job).addr());
            }
            let mut delivered = None;
            executor.execute_batch(&[task], &mut (), &mut |_, outcome| {
                delivered = Some(outcome)
            });
            delivered
        });
        self.0.connections.release(executor);
        job.clear();
        Ok(outcome)
    }
}

impl Drop for BlockingCall {
    fn drop(&mut self) {
        self.0.active_call_count.fetch_sub(1, Ordering::SeqCst);
    }
}

thread_local! {
    /// The pools with a `pool_stream` call in progress on this thread.
    static STREAMING: RefCell<Vec<*const Shared>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a pool in [`STREAMING`] until dropped.
struct StreamGuard;

impl StreamGuard {
    fn begin(shared: &Shared) -> Self {
        STREAMING.with_borrow_mut(|pools| pools.push(shared));
        Self
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        STREAMING.with_borrow_mut(Vec::pop);
    }
}

impl Pool {
    /// Runs the job, and leaves it empty if it was accepted.
    pub fn run(&self, job: &mut Job) -> Result<Outcome> {
        BlockingCall::begin(&self.shared)?.run_on_free_connection(
            job,
            PartialRowMode::Preview(0),
            &|| false,
        )
    }

    /// [`Self::run`] for one statement, whose rows go to `stream` and not to the outcome.
    pub fn stream(&self, job: &mut Job, stream: &RowStream) -> Result<Outcome> {
        check_stream_job(job, self.max_statement_bytes())?;
        let call = BlockingCall::begin(&self.shared)?;
        let _streaming = StreamGuard::begin(&self.shared);
        call.stream(job, stream, &|| false)
    }

    /// Closing from the stream callback would deadlock, as it waits for the streaming call.
    pub fn reject_in_stream_callback(&self, caller: &str) -> Result<()> {
        // A host may close a pool after this thread's thread-locals are destroyed.
        let pool = Arc::as_ptr(&self.shared);
        if STREAMING.try_with(|pools| pools.borrow().contains(&pool)) == Ok(true) {
            let message = format!("{caller} was called inside the callback of pool_stream");
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        Ok(())
    }

    /// Has the server validate `sql`, and returns its placeholder count.
    pub fn check_statement(&self, sql: &[u8]) -> Result<usize> {
        let call = BlockingCall::begin(&self.shared)?;
        let mut executor = call.acquire_connection(Purpose::Validation, Instant::now(), None)?;
        let checked = executor.validate_statement(sql);
        call.0.connections.release(executor);
        checked
    }

    pub fn checkout(&self) -> Result<Checkout> {
        self.checkout_with_autocommit(true)
    }

    /// The session keeps the mode after the checkout, so the next one in that mode sends no statement.
    pub fn checkout_with_autocommit(&self, autocommit: bool) -> Result<Checkout> {
        let call = BlockingCall::begin(&self.shared)?;
        let mut start = Instant::now();
        loop {
            let mut executor = call.acquire_connection(Purpose::Checkout, start, None)?;
            if call.0.recovery.has_progressed_since(start) {
                start = Instant::now();
            }
            let deadline = call.get_checkout_deadline(start);
            executor
                .connection
                .disconnect_if_demoted(Duration::ZERO, deadline);
            if executor
                .connection
                .get_session()
                .and_then(|session| session.ensure_ready_in_mode(autocommit, deadline))
                .is_ok()
            {
                call.0
                    .checkouts
                    .lock()
                    .insert(ptr::from_ref(&*executor).addr(), Instant::now());
                return Ok(Checkout {
                    shared: call.0.clone(),
                    executor: Some(executor),
                    session_changes: SessionChanges::default(),
                    last_error: None,
                });
            }
            executor.connection.discard();
            call.0.connections.release(executor);
        }
    }

    pub fn interrupt(&self, job_address: usize) -> bool {
        self.shared.interrupt(job_address)
    }
}

impl Shared {
    pub(super) fn interrupt(&self, job_address: usize) -> bool {
        self.connections.interrupt(job_address) || self.context.monitors.interrupt(job_address)
    }
}

/// A connection reserved for the caller until dropped.
pub struct Checkout {
    shared: Arc<Shared>,
    /// `None` once the connection is lost.
    executor: Option<Box<Executor>>,
    session_changes: SessionChanges,
    /// The error of the call in which the session ended.
    last_error: Option<Error>,
}

impl Checkout {
    pub fn max_statement_bytes(&self) -> usize {
        self.shared.context.config.max_statement_bytes
    }

    pub fn run(&mut self, job: &mut Job) -> Result<Outcome> {
        self.run_in_mode(job, PartialRowMode::Preview(0))
    }

    /// Like [`Pool::stream`], but the outcome has the last rows and any further result sets. A stream
    /// that stops early ends the session.
    pub fn stream(&mut self, job: &mut Job, stream: &RowStream) -> Result<Outcome> {
        check_stream_job(job, self.max_statement_bytes())?;
        let call = BlockingCall::begin(&self.shared)?;
        let _streaming = StreamGuard::begin(&self.shared);
        call.stream_partial_rows(job, stream, |job, mode| self.run_in_mode(job, mode))
    }

    fn run_in_mode(&mut self, job: &mut Job, mode: PartialRowMode) -> Result<Outcome> {
        let call = BlockingCall::begin(&self.shared)?;
        let context = &call.0.context;
        check_blocking_job(job, context.config.max_statement_bytes)?;
        let task = create_task(job, mode);
        let outcome = if let Some(executor) = &mut self.executor {
            // Nothing has been sent yet, so the job need not end as unknown.
            executor.connection.discard_if_ended();
            call.run(executor, task, |executor| {
                Some(executor.execute_checked_out(&task, &mut self.session_changes))
            })
        } else {
            let error = self.last_error.as_ref().map_or_else(make_not_sent_error, |cause| {
                make_connection_lost_error(format_args!(
                    "the statement was not sent, because the session and its transaction ended in an earlier call: {cause}"
                ))
            });
            let mut outcome = Outcome::failed(job, None, error);
            call.0.completions.record_completion(job, &mut outcome);
            outcome
        };
        // A broken connection is released immediately, so that the pool fences its session.
        if self
            .executor
            .as_ref()
            .is_some_and(|executor| executor.connection.session.is_none())
        {
            let errors = outcome
                .replies
                .iter()
                .filter_map(|reply| reply.error.as_ref());
            self.last_error = errors
                .rev()
                .find(|error| error.kind() != ErrorKind::Sql)
                .cloned();
            self.release();
        }
        job.clear();
        Ok(outcome)
    }

    fn release(&mut self) {
        let Some(mut executor) = self.executor.take() else {
            return;
        };
        if !self.shared.context.process.is_current() {
            // Closing it would end the parent's session.
            return std::mem::forget((executor, self.shared.clone()));
        }
        self.shared
            .checkouts
            .lock()
            .remove(&ptr::from_ref(&*executor).addr());
        executor.restore_session(&mut self.session_changes);
        self.shared.connections.release(executor);
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        self.release();
    }
}
