//! The pool: the job queue and its workers, connections for blocking calls, and result delivery.

mod blocking;
mod bulk;
mod cancel;
mod close;
mod completion;
mod connections;
mod fast_reads;
mod future;
mod journaling;
mod maintenance;
mod overflow;
mod queue;
mod recovery;
mod recovery_queries;
mod scheduler;
mod spill;
mod stream;
mod transaction;
mod worker;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::JoinHandle,
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::Mutex;

pub use crate::executor::RowStream;
use crate::{
    client::check_tls_files,
    config::Options,
    context::{Context, Escaping},
    error::{Error, ErrorKind, Result},
    executor::Executor,
    job::Job,
    journal::{JobReader, Journal, JournalPath, Receipt},
    observe::{
        Counter, Event, Gauges, Level, PoolState, Ranking, Snapshot, StatementStats,
        format_prometheus,
    },
    os::{self, Process},
    result::{Outcome, Part},
    server_error::is_connection_limit_error,
    session::ConnectionRole,
    sql::text,
    time::ExpiringFlag,
};
pub use blocking::Checkout;
pub use completion::{CallbackTag, CompletionQueue, Delivery, Sink};
use connections::ConnectionPool;
pub use future::Future;
pub use journaling::{copy_units, get_default_directory};
use queue::Queue;
use recovery::Recovery;
use scheduler::Entry;
pub use stream::Stream;
pub use transaction::Transaction;
use transaction::TransactionScheduler;

/// The number of statements in the metrics, by total time and again by execution count.
const STATEMENTS_IN_METRICS: usize = 20;

pub struct Pool {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    last_close_progress_time: Mutex<Option<Instant>>,
}

/// State shared by the pool's threads and handles.
struct Shared {
    context: Arc<Context>,
    queue: Queue,
    completions: Arc<CompletionQueue>,
    connections: ConnectionPool,
    transactions: TransactionScheduler,
    journal: Option<Arc<Journal>>,
    recovery: Recovery,
    /// Held while the queue is refilled.
    spill_reader: Mutex<JobReader>,
    /// Tells the watchdog that a read in a worker's batch was cancelled.
    has_cancelled_reads: AtomicBool,
    /// The number of blocking calls in progress.
    active_call_count: AtomicUsize,
    rejects_calls: AtomicBool,
    /// The start time of each checkout for which no warning has been logged.
    checkouts: Mutex<HashMap<usize, Instant>>,
    polling_thread: AtomicUsize,
    has_warned_of_blocking: ExpiringFlag,
}

impl Shared {
    fn finish(&self, entry: &Entry, outcome: Outcome) {
        if !entry.job.cancellation.try_finish() {
            self.queue.release_bytes(entry.size);
            return self.queue.decrement_depth();
        }
        let receipt = self
            .journal
            .as_ref()
            .zip(entry.position)
            .and_then(|(journal, position)| {
                journaling::record_outcome(&self.context, journal, position, &entry.job, &outcome)
            });
        self.deliver_outcome(&entry.job, &entry.sink, entry.size, outcome, receipt);
    }

    /// `size` is what the job counted against `max_queue_bytes`.
    fn deliver_outcome(
        &self,
        job: &Job,
        sink: &Sink,
        size: usize,
        outcome: Outcome,
        receipt: Option<Arc<Receipt>>,
    ) {
        self.queue.release_bytes(size);
        // A host that receives an outcome must see the queue depth already decremented. For a job
        // without a sink the depth is the only signal, so its failure is reported first.
        let is_observed = !matches!(sink, Sink::Discard);
        if is_observed {
            self.queue.decrement_depth();
        }
        self.completions.complete(job, sink, outcome, receipt);
        if !is_observed {
            self.queue.decrement_depth();
        }
    }

    fn fail(&self, entry: &Entry, error: Error) {
        self.finish(entry, Outcome::failed(&entry.job, None, error));
    }
}

impl Pool {
    pub fn open(options: &Options) -> Result<Self> {
        Self::open_with_replay(options, None)
    }

    /// With `forced_journal`, replays only that journal, even if it is excluded from automatic replay.
    pub fn open_with_replay(
        options: &Options,
        forced_journal: Option<JournalPath>,
    ) -> Result<Self> {
        let memory_cap = os::memory::detect_memory_cap().unwrap_or(usize::MAX);
        let config = options.with_memory_cap(memory_cap).build()?;
        check_tls_files(&config)?;
        let context = Arc::new(Context::new(config));
        let executors = (0..context.config.workers)
            .map(|_| Executor::new(context.clone(), ConnectionRole::Worker));
        let mut executors = executors.collect::<Result<Vec<_>>>()?;
        let directory = journaling::select_directory(&context)?;
        let recovery = match (forced_journal, &directory) {
            (Some(journal), _) => Recovery::new(vec![journal], true),
            (None, Some(directory)) => {
                Recovery::new(recovery::find_orphans(&context, directory), false)
            }
            (None, None) => Recovery::default(),
        };
        let journal = directory.map(|directory| {
            journaling::create_journal(&context.config, directory, &mut executors)
        });
        let shared = Arc::new(Shared {
            queue: Queue::new(&context.config),
            completions: CompletionQueue::new(context.clone(), journal.clone()),
            journal,
            recovery,
            spill_reader: Mutex::default(),
            connections: ConnectionPool::new(context.clone()),
            transactions: TransactionScheduler::default(),
            has_cancelled_reads: AtomicBool::new(false),
            context,
            active_call_count: AtomicUsize::new(0),
            rejects_calls: AtomicBool::new(false),
            checkouts: Mutex::default(),
            polling_thread: AtomicUsize::new(0),
            has_warned_of_blocking: ExpiringFlag::default(),
        });
        shared.queue.set_suspended(shared.recovery.is_active());
        shared
            .connections
            .set_suspended(shared.recovery.is_active());
        let pool = Self {
            shared,
            threads: Mutex::default(),
            last_close_progress_time: Mutex::default(),
        };
        pool.start(executors).inspect_err(|_| {
            pool.stop(None, true);
        })?;
        Ok(pool)
    }

    fn start(&self, executors: Vec<Executor>) -> Result<()> {
        let context = &self.shared.context;
        self.spawn("asyncpool-watch", |shared| {
            maintenance::run_watchdog(&shared)
        })?;
        // After the first connection, a connection limit error is retried in the background.
        let ignore_connection_limit = |error: Error| {
            if is_connection_limit_error(&error) {
                Ok(())
            } else {
                Err(error)
            }
        };
        if let Some(journal) = self.shared.journal.clone() {
            self.spawn("asyncpool-alloc", move |shared| {
                journaling::run_allocator(&shared, &journal)
            })?;
        }
        for (index, mut executor) in executors.into_iter().enumerate() {
            if !context.config.start_offline {
                let connected = executor.connection.connect_once(None);
                if index == 0 {
                    connected
                } else {
                    connected.or_else(ignore_connection_limit)
                }?;
            }
            self.spawn("asyncpool-work", move |shared| {
                worker::run_worker(&shared, index, executor)
            })?;
        }
        let replenished = if context.config.start_offline {
            Ok(())
        } else {
            self.shared
                .connections
                .replenish()
                .or_else(ignore_connection_limit)
        };
        // Started last, since it could otherwise open the initial connections and discard their errors.
        self.spawn("asyncpool-maint", |shared| {
            maintenance::run_maintenance(&shared)
        })?;
        replenished
    }

    fn spawn(
        &self,
        name: &str,
        run_thread: impl FnOnce(Arc<Shared>) + Send + 'static,
    ) -> Result<()> {
        let shared = self.shared.clone();
        self.threads
            .lock()
            .push(os::spawn(name, || run_thread(shared))?);
        Ok(())
    }

    pub fn set_password(&self, password: &str) -> Result<()> {
        self.shared.context.credentials.set_password(password)
    }

    /// Moves the job into the queue and leaves `job` empty. A rejected job is unchanged.
    pub fn submit(&self, job: &mut Job, sink: Sink) -> Result<u64> {
        if job.open_transaction_id != 0 {
            return self.shared.submit_to_transaction(job, sink);
        }
        let Shared {
            context,
            queue,
            journal,
            ..
        } = &*self.shared;
        let timeout = job.timeout;
        let accepted = job
            .check(context.config.max_statement_bytes)
            .and_then(|()| {
                let journal = journal.as_deref().filter(|_| journaling::may_write(job));
                queue.push(
                    job,
                    sink,
                    journal,
                    context.undelivered_bytes.load(Ordering::Relaxed),
                )
            })
            .inspect_err(|_| context.stats.increment(Counter::JobsRejected))?;
        if let Some(timeout) = timeout {
            context
                .monitors
                .wake_watchdog(Some(Instant::now() + timeout));
        }
        if let Some(bytes) = accepted.warning_bytes {
            let limit_description = match context.config.max_queue_bytes {
                usize::MAX => "and max_queue_bytes is unlimited".to_owned(),
                limit => format!("close to max_queue_bytes ({limit})"),
            };
            let message = format!(
                "the queue contains {} jobs in {bytes} bytes, {limit_description}",
                queue.depth()
            );
            context
                .log
                .write_entry(Level::Warning, Event::QueueHigh, message);
        }
        Ok(accepted.id)
    }

    /// The partial rows received so far: for the blocking call whose job is at `job_address`, or
    /// for queued jobs if that is 0.
    pub fn previews(&self, job_address: usize) -> Vec<Part> {
        self.shared.context.monitors.take_previews(job_address)
    }

    pub fn escape(&self, input: &[u8]) -> Result<Vec<u8>> {
        match self.shared.context.escaping.load(Ordering::Relaxed) {
            mode if mode == Escaping::Backslashes as u8 => Ok(text::escape(input, false)),
            mode if mode == Escaping::DoubledQuotes as u8 => Ok(text::escape(input, true)),
            mode if mode == Escaping::Unsafe as u8 => Err(Error::new(
                ErrorKind::Misuse,
                "escaping is unsafe in the character set selected by init_sql; use parameters",
            )),
            _ => Err(Error::new(
                ErrorKind::Connection,
                "the pool has not connected yet, so NO_BACKSLASH_ESCAPES in sql_mode is unknown",
            )),
        }
    }

    #[inline]
    pub fn process(&self) -> Process {
        self.shared.context.process
    }

    #[inline]
    pub fn completions(&self) -> &Arc<CompletionQueue> {
        &self.shared.completions
    }

    #[inline]
    pub fn record_polling_thread(&self) {
        self.shared
            .polling_thread
            .store(os::get_thread_id(), Ordering::Relaxed);
    }

    pub fn max_statement_bytes(&self) -> usize {
        self.shared.context.config.max_statement_bytes
    }

    pub fn state(&self) -> PoolState {
        self.shared.context.health.state()
    }

    pub fn queue_depth(&self) -> usize {
        self.shared.queue.depth()
    }

    pub fn snapshot(&self) -> Snapshot {
        let context = &self.shared.context;
        let journal = self.shared.journal.as_deref();
        let mut gauges = Gauges {
            undelivered_bytes: context.undelivered_bytes.load(Ordering::Relaxed) as u64,
            connections_pipelined: context.pipelined_connections.load(Ordering::Relaxed) as u64,
            is_journal_recording: journal.is_some_and(|journal| journal.get_error().is_none()),
            journal_bytes: journal.map_or(0, Journal::get_size) as u64,
            ..Gauges::default()
        };
        self.shared.queue.fill_gauges(&mut gauges);
        self.shared.connections.fill_gauges(&mut gauges);
        context.stats.snapshot(gauges)
    }

    pub fn top_statements(&self, ranking: Ranking, limit: usize) -> Vec<StatementStats> {
        self.shared.context.statement_stats.top(ranking, limit)
    }

    pub fn metrics(&self) -> String {
        let mut statement_stats = self.top_statements(Ranking::Time, STATEMENTS_IN_METRICS);
        let mut most_frequent = self.top_statements(Ranking::Count, STATEMENTS_IN_METRICS);
        most_frequent.retain(|stats| statement_stats.iter().all(|listed| listed.sql != stats.sql));
        statement_stats.append(&mut most_frequent);
        format_prometheus(
            &self.shared.context.config.name,
            self.state(),
            &self.snapshot(),
            &statement_stats,
        )
    }
}
